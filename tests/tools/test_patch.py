"""The patch format and exact replacement, as pure functions."""

import difflib

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from mimoagent.errors import ToolError
from mimoagent.tools.patch import parse
from mimoagent.tools.text import replace, split_lines, window
from mimoagent.tools.transaction import File


def applied(body, **files):
    before = {name: File(data) for name, data in files.items()}
    after = parse(f"*** Begin Patch\n{body}\n*** End Patch\n").applied_to(before)
    return {name: file.data for name, file in after.items()}


@pytest.mark.parametrize(
    ("before", "hunks", "after"),
    [
        (b"x\nx\n", "@@\n-x\n+1\n@@\n-x\n+2", b"1\n2\n"),
        (b"A\nf\nx\nB\nf\nx\n", "@@ B\n@@ f\n-x\n+y", b"A\nf\nx\nB\nf\ny\n"),
        (b"f\nx\n", "@@ f\n f\n-x\n+y", b"f\ny\n"),
        (b"x\ny\nx\n", "-x\n+z\n*** End of File", b"x\ny\nz\n"),
        (b"a\nb\n", "@@\n+end\n@@\n-a\n+c", b"c\nb\nend\n"),
        (b"a", "+b", b"a\nb"),
        (b"", "+b", b"b\n"),
        (b" x\nx \nx\n", "-x\n+y", b" x\nx \ny\n"),
        (b" x\nx \n", "-x\n+y", b" x\ny\n"),
        (b"\tkeep \nx\n", " keep\n-x\n+y", b"\tkeep \ny\n"),
        (b"a\nb\na\n\nb\n", " a\n\n-b\n+c", b"a\nb\na\n\nc\n"),
        (b"a\nb\n", "-a\n+c\n\n", b"c\nb\n"),
        (b"a\r\nb\nc\r\n", " a\n b\n+d", b"a\r\nb\nd\r\nc\r\n"),
        (b"a\r\nb\r\n", "-a\r\n+c\r", b"c\r\nb\r\n"),
        (b"a\n*** End Patch\n", " *** End Patch\n+@@ x", b"a\n*** End Patch\n@@ x\n"),
    ],
)
def test_hunks(before, hunks, after):
    assert applied(f"*** Update File: f\n{hunks}", f=before) == {"f": after}


def test_operations_see_what_earlier_ones_did():
    body = "*** Add File: a\n+1\n\n*** Update File: a\n*** Move to: b\n-1\n+2\n"
    body += "*** Add File: c\n*** Delete File: d"
    assert applied(body, a=b"old", b=b"old", d=b"") == {"b": b"2\n", "c": b""}


def test_a_patch_may_have_crlf_itself():
    text = "*** Begin Patch\r\n*** Add File: f\r\n+a\r\n*** End Patch\r\n"
    assert parse(text).applied_to({})["f"].data == b"a\n"


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("", "is empty"),
        ("hello", "line 2 .* expected one of"),
        ("*** Add File:", "path is missing"),
        ("*** Add File: g\nbare", "starts with `\\+`"),
        ("*** Delete File: f\n-a", "nothing follows"),
        ("*** Update File: f", "no hunk"),
        ("*** Update File: f\n@@", "empty hunk"),
        ("*** Update File: f\n@@\nbare", "starts with a space"),
        ("*** Update File: f\n a", "changes nothing"),
        ("*** Update File: f\n@@ nowhere\n-a", "'nowhere' after `@@`"),
        ("*** Update File: f\n-a\n*** End of File", "at the end of f"),
        ("*** Update File: f\n-b\n@@\n-a", "after the previous hunk"),
        ("*** Update File: g\n-a", "g does not exist"),
        ("*** Delete File: f\n*** End Patch\nmore", "line 3"),
    ],
)
def test_a_bad_patch_is_explained(body, complaint):
    with pytest.raises(ToolError, match=complaint):
        applied(body, f=b"a\nb\n")


@pytest.mark.parametrize(
    "text", ["", "Here:\n*** Begin Patch\n*** End Patch", "*** Begin Patch\n*** Add File: f"]
)
def test_nothing_may_stand_outside_a_patch(text):
    with pytest.raises(ToolError, match="a patch must"):
        parse(text)


TEXT = st.text("ab \t+-@*\\é\u2028\x0c", max_size=6)
RAW = st.binary(max_size=6).map(lambda data: data.translate(None, b"\r\n"))


@given(
    rows=st.lists(st.tuples(RAW, st.booleans(), st.lists(TEXT, max_size=2)), min_size=1, max_size=25),
    ending=st.sampled_from([b"\n", b"\r\n"]),
    terminated=st.booleans(),
    context=st.integers(1, 3),
)
def test_a_diff_of_any_two_files_turns_one_into_the_other(rows, ending, terminated, context):
    """The oracle is difflib, on the lines as a model would see them."""
    old, new = [b"first"], [b"first"]
    for number, (raw, kept, added) in enumerate(rows):
        old.append(b"%d:" % number + raw)
        new += [old[-1]] * kept + [line.encode() for line in added]
    assume(old != new)
    seen = [[line.decode(errors="replace") for line in lines] for lines in (old, new)]
    diff = list(difflib.unified_diff(*seen, n=context, lineterm=""))[2:]
    hunks = "\n".join("@@" if line.startswith("@@") else line for line in diff)
    before, after = (ending.join(lines) + ending * terminated for lines in (old, new))
    assert applied(f"*** Update File: f\n{hunks}", f=before) == {"f": after}


PIECES = ["*** Update File: f", "*** Add File: g", "*** Delete File: f", "*** Move to: g", "*** End of File"]


@given(st.lists(st.sampled_from([*PIECES, "@@", "@@ a", " a", "-a", "-b", "+c", "", " ", "\r"]), max_size=8))
def test_no_patch_raises_anything_but_a_tool_error(lines):
    try:
        after = applied("\n".join(["*** Update File: f", *lines]), f=b"a\n\nb", other=b"\xff")
    except ToolError as error:
        assert len(str(error)) < 300
    else:
        assert after["other"] == b"\xff"


@given(head=st.binary(), tail=st.binary(), old=st.text("ab\né"), new=st.text("ab\n\\1&"))
def test_an_edit_changes_no_other_byte(head, tail, old, new):
    old = f"<old{old}>"
    data = head + old.encode() + tail
    assume(not 0 < data.count(b"\r\n") == data.count(b"\n"))
    assert replace(data, old, new).after == head + new.encode() + tail


@given(lines=st.lists(RAW, min_size=1), at=st.integers(0), new=st.lists(st.text("ab"), min_size=1))
def test_an_edit_of_a_crlf_file_writes_crlf(lines, at, new):
    head, tail = lines[: at % len(lines)], lines[at % len(lines) :]
    edited = replace(b"\r\n".join([*head, b"<old one", b"two>", *tail]), "<old one\ntwo>", "\n".join(new))
    assert edited.after == b"\r\n".join([*head, *map(str.encode, new), *tail])


@given(text=st.text("ab\n", max_size=30), old=st.text("ab\n", min_size=1, max_size=3))
def test_an_edit_needs_exactly_one_occurrence(text, old):
    occurrences = sum(text.startswith(old, at) for at in range(len(text)))
    for every, allowed in [(False, occurrences == 1), (True, occurrences > 0)]:
        if allowed:
            assert replace(text.encode(), old, "X", every=every).after.decode() == text.replace(old, "X")
        else:
            with pytest.raises(ToolError):
                replace(text.encode(), old, "X", every=every)


@given(blank=st.integers(0, 5), above=st.integers(0, 9), below=st.integers(0, 9))
def test_the_diff_of_an_edit_is_that_of_the_whole_file(blank, above, below):
    text = "\n" * blank + "".join(f"a{n}\n" for n in range(above)) + "old\n" + "b\n" * below
    whole = difflib.unified_diff(text.splitlines(), text.replace("old", "new").splitlines(), lineterm="")
    assert replace(text.encode(), "old", "new").diff(50) == "\n".join(list(whole)[2:])


@given(data=st.text("a\n\r", min_size=1).map(str.encode), first=st.integers(1, 5), count=st.integers(1, 5))
def test_a_window_is_a_slice_of_the_lines(data, first, count):
    lines = split_lines(data)
    assume(first <= len(lines))
    assert window(data, first, count) == (lines[first - 1 : first - 1 + count], len(lines))
