"""The file tools of every catalogue, in a container that has only busybox."""

import dataclasses
from shlex import quote

import pytest

from tests.support.agents import PNG

pytestmark = pytest.mark.asyncio(loop_scope="module")

NAMES = ['it\'s "quoted"', "two  words", "$HOME `id` $(touch pwned)", "line\nfeed", "-n", "ünï*[c]ode\\"]


@dataclasses.dataclass
class Skin:
    agent: str
    tools: tuple
    fields: tuple

    def read(self, bench, path):
        return bench.call(self.tools[0], {self.fields[0]: path})

    def write(self, bench, path, text):
        return bench.call(self.tools[1], {self.fields[0]: path, self.fields[1]: text})

    def edit(self, bench, path, old, new):
        return bench.call(self.tools[2], {self.fields[0]: path, self.fields[2]: old, self.fields[3]: new})


CC_FIELDS = ("file_path", "content", "old_string", "new_string")
SKINS = [
    Skin("default", ("read", "write", "edit"), ("path", "file_text", "old_str", "new_str")),
    Skin("cc-agent", ("Read", "Write", "Edit"), CC_FIELDS),
    Skin("mimocode-agent", ("read", "write", "edit"), CC_FIELDS),
]
every_skin = pytest.mark.parametrize("skin", SKINS, ids=lambda skin: skin.agent)


def patch(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


@every_skin
async def test_any_name_is_just_a_name(bench, skin):
    await bench.use(skin.agent, tools=list(skin.tools))
    for name in NAMES:
        path = f"{bench.cwd}/{name}/{name}"
        assert not (await skin.write(bench, path, "a $b `c`\n'd'")).startswith("Error") and bench.cost <= 2
        assert "a $b `c`" in await skin.read(bench, path) and bench.cost == 1
        assert not (await skin.edit(bench, path, "$b", "\\1 &")).startswith("Error") and bench.cost == 2
        assert await bench.get(path) == b"a \\1 & `c`\n'd'"
    assert await bench.sh("find / /work -maxdepth 2 -name pwned") == ""


@every_skin
async def test_an_edit_keeps_line_ends_encoding_mode_and_a_missing_final_newline(bench, skin):
    await bench.use(skin.agent, tools=list(skin.tools))
    path = f"{bench.cwd}/f"
    await bench.put(path, b"caf\xe9\r\none\r\ntwo\r\n\xff\xfeend", 0o751)
    assert "caf\ufffd" in await skin.read(bench, path)
    await skin.edit(bench, path, "one\ntwo", "1\n2\n3")
    assert await bench.get(path) == b"caf\xe9\r\n1\r\n2\r\n3\r\n\xff\xfeend"
    await skin.write(bench, path, "x\r\ny")
    assert (await bench.get(path), await bench.sh("stat -c %a f")) == (b"x\r\ny", "751\n")


@every_skin
async def test_a_file_of_50_mb(bench, skin):
    await bench.use(skin.agent, tools=list(skin.tools))
    path, filler = f"{bench.cwd}/big", (b"x" * 999 + b"\n") * 25_000
    await bench.put(path, filler + b"needle\n" + filler)
    assert len(await skin.read(bench, path)) < 60_000 and bench.cost == 1
    assert (await skin.edit(bench, path, "needle", "pin")).startswith("Edited") and bench.cost == 2
    assert await bench.get(path) == filler + b"pin\n" + filler
    await skin.write(bench, path, (filler * 2).decode())
    assert bench.cost == 1 and await bench.sh("wc -c <big; rm big") == "50000000\n"


@every_skin
async def test_failures_are_short_errors(bench, skin):
    await bench.use(skin.agent, tools=list(skin.tools))
    await bench.sh("printf 'a\\na\\n' >twice; printf 'a\\0b' >binary; mkfifo pipe; mkdir folder")
    at = f"{bench.cwd}/{{}}".format
    await skin.read(bench, at("twice"))
    for work, complaint in [
        (skin.read(bench, at("missing")), "does not exist"),
        (skin.read(bench, at("binary")), "binary"),
        (skin.read(bench, at("pipe")), "Not a regular file"),
        (skin.read(bench, at("nul\0")), "NUL"),
        (skin.edit(bench, at("missing"), "a", "b"), "does not exist"),
        (skin.edit(bench, at("twice"), "a", "b"), "2 times, first at lines 1 and 2"),
        (skin.edit(bench, at("twice"), "z", "b"), "not found"),
        (skin.edit(bench, at("twice"), "a", "a"), "the same"),
        (skin.write(bench, at("twice/below"), ""), "Not a directory"),
        (skin.write(bench, at("folder"), ""), at("folder")),
        (skin.write(bench, at("half"), "\ud800"), ""),
    ]:
        answer = await work
        assert answer.startswith("Error: ") and complaint in answer and len(answer) < 300
    assert await bench.get("twice") == b"a\na\n"
    answer = await skin.read(bench, at("x" * 100_000))
    assert answer.startswith("Error: ") and answer.endswith("does not exist.") and len(answer) < 4100


async def test_what_the_default_tools_show(bench):
    await bench.use("default", tools=["write", "edit", {"tool": "read", "config": {"enable_media": True}}])
    path = f"{bench.cwd}/f"
    written = await bench.call("write", path=path, file_text="".join(f"l{n}\n" for n in range(1, 21)))
    assert written.startswith(f"File created: {path} (20 lines)\n     1\tl1\n") and written.endswith(
        "    10\tl10"
    )
    assert await bench.call("read", path=path, view_range=[19, -1]) == "    19\tl19\n    20\tl20"
    assert "has 20 lines" in await bench.call("read", path=path, view_range=[21, 22])
    assert f"Did you mean {path}?" in await bench.call("read", path="f")
    diff = await bench.call("edit", path=path, old_str="l12\n")
    assert diff.splitlines()[1:] == ["@@ -9,7 +9,6 @@", " l9", " l10", " l11", "-l12", " l13", " l14", " l15"]
    await bench.put("mislabelled.jpg", PNG)
    await bench.call("read", path=f"{bench.cwd}/mislabelled.jpg")
    assert bench.answer.message["content"][1]["image_url"]["url"].startswith("data:image/png;base64,")


async def test_cc_reads_in_pages_and_shows_trees(bench):
    await bench.use("cc-agent")
    await bench.sh("seq 600 >f; mkdir -p a/b/c .git/x; touch a/b/deep a/.hidden")
    page = await bench.call("Read", file_path=f"{bench.cwd}/f")
    assert page.endswith("   500\t500\n<response clipped> The file has 600 lines. Go on with offset 501.")
    assert await bench.call("Read", file_path=f"{bench.cwd}/f", offset=7, limit=1) == "     7\t7"
    assert "past the end" in await bench.call("Read", file_path=f"{bench.cwd}/f", offset=601)
    tree = await bench.call("Read", file_path=bench.cwd)
    assert (
        tree.splitlines()[1:] == [f"{bench.cwd}/{name}" for name in ("a/", "a/b/", "f")] and bench.cost == 2
    )
    await bench.call("Edit", file_path=f"{bench.cwd}/f", old_string="59", new_string="x", replace_all=True)
    assert await bench.sh("grep -c x f") == "16\n"


async def test_mimocode_changes_only_files_that_it_has_read(bench):
    await bench.use("mimocode-agent", tools=["read", "write", "edit"])
    await bench.put("f", b"old\n")
    assert "before you edit" in await bench.call("edit", file_path="f", old_string="old", new_string="new")
    assert "before you overwrite" in await bench.call("write", file_path="f", content="")
    assert "cannot be empty" in await bench.call("edit", file_path="f", old_string="", new_string="x")
    shown = await bench.call("read", file_path="./f")
    assert (
        shown == f"<path>{bench.cwd}/f</path>\n<type>file</type>\n"
        "<content>\n1: old\n\n(end; 1 lines in total)\n</content>"
    )
    await bench.call("edit", file_path=f"{bench.cwd}/f", old_string="old", new_string="new")
    await bench.call("edit", file_path="d/g", old_string="", new_string="made")
    await bench.call("edit", file_path="d/g", old_string="made", new_string="changed")
    assert await bench.sh("cat f d/g") == "new\nchanged"
    assert "<type>directory</type>\n<entries>\nd/\nf\n" in await bench.call("read", file_path=".")


async def test_mimocode_caps_lines_and_bytes(bench):
    limits = {"max_line_length": 5, "max_output_bytes": 60}
    await bench.use("mimocode-agent", tools=[{"tool": "READ", "config": limits}])
    await bench.sh("echo 0123456789 >f; seq 100 >>f")
    shown = await bench.call("read", file_path="f")
    assert "1: 01234... (line cut at 5 characters)\n2: 1\n" in shown
    assert "5: 4\n\n(lines 1-5 of 101; go on with offset=6)" in shown


async def test_a_patch_of_many_files_takes_two_round_trips(bench):
    await bench.use("codex-agent", ptc=False)
    names = [name for name in NAMES if "\n" not in name]  # the format has a path on one line
    await bench.put("old", b"\xef\xbb\xbfcaf\xe9\r\na\r\nb", 0o751)
    await bench.put("gone", b"\0binary")
    await bench.sh("echo x >target; chmod 600 target; ln -s target link")
    answer = await bench.call(
        "apply_patch",
        input=patch(
            *(f"*** Add File: {name}/{name}\n+$x `y`" for name in names),
            "*** Update File: old\n*** Move to: new/place\n@@\n caf\ufffd\n-a\n+1\n+2",
            "*** Update File: link\n-x\n+y",
            "*** Delete File: gone",
        ),
    )
    assert bench.cost == 2
    assert answer.splitlines()[-3:] == [
        f"M {bench.cwd}/new/place",
        f"M {bench.cwd}/link",
        f"D {bench.cwd}/gone",
    ]
    assert await bench.get("new/place") == b"\xef\xbb\xbfcaf\xe9\r\n1\r\n2\r\nb"
    state = await bench.sh("stat -c %a new/place target; cat target; [ -L link -a ! -e old -a ! -e gone ]")
    assert state == "751\n600\ny\n"
    assert [await bench.get(f"{name}/{name}") for name in names] == [b"$x `y`\n"] * len(names)


async def test_a_patch_below_a_line_feed_and_of_50_mb(bench, monkeypatch):
    await bench.use("codex-agent", ptc=False)
    filler = (b"x" * 999 + b"\n") * 25_000
    await bench.put("line\nfeed/big", filler + b"needle\n" + filler)
    monkeypatch.setattr(bench.environment, "cwd", f"{bench.cwd}/line\nfeed")
    assert (await bench.call("apply_patch", patch("*** Update File: big\n-needle\n+pin"))).startswith(
        "Success"
    )
    assert bench.cost == 2 and await bench.get("big") == filler + b"pin\n" + filler
    await bench.sh("rm big")


@pytest.mark.parametrize(
    ("last", "complaint"),
    [
        ("*** Update File: keep\n-absent\n+x", "were not found"),
        ("*** Delete File: missing", "does not exist"),
        ("*** Delete File: folder", "is a directory"),
        ("*** Update File: alias\n-a\n+c", "are one file"),
        ("*** Add File: keep/below\n+x", "no file was changed"),  # fails only while it is written
    ],
)
async def test_a_patch_is_all_or_nothing(bench, last, complaint):
    await bench.use("codex-agent", ptc=False)
    await bench.sh(
        "echo a >f; echo k >keep; echo g >gone; chmod 700 gone; echo m >m; mkdir folder; ln -s f alias"
    )
    snapshot = "find . | sort | xargs stat -c '%n %a %F'; cat f keep gone m; ls -A /tmp"
    before = await bench.sh(snapshot)
    changes = [
        "*** Update File: f\n-a\n+b",
        "*** Delete File: gone",
        f"*** Add File: {quote('x y')}/y/z\n+new",
    ]
    answer = await bench.call(
        "apply_patch", patch=patch(*changes, "*** Update File: m\n*** Move to: n", last)
    )
    assert answer.startswith("Error: ") and complaint in answer
    assert await bench.sh(snapshot) == before


async def test_view_image_goes_by_content(bench):
    await bench.use("codex-agent", ptc=False, tools=["view_image"])
    await bench.put("picture", PNG)
    await bench.put("text.png", b"text")
    await bench.call("view_image", path="picture", detail="original")
    assert bench.answer.message["content"][1]["image_url"]["detail"] == "original"
    assert "is not a PNG" in await bench.call("view_image", path="text.png")
    await bench.put("half.png", PNG[:40])
    assert "incomplete" in await bench.call("view_image", path="half.png")
