import codecs
import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mimoagent.config.text import read_text
from mimoagent.errors import InputError

ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
LINE = st.text(st.characters(codec="utf-8", exclude_characters="\r\n\0"), max_size=12)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("text") / "naïve file.txt"


@given(
    lines=st.lists(LINE, max_size=4),
    encoding=st.sampled_from(ENCODINGS),
    mark=st.sampled_from(["", "\ufeff"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    zipped=st.booleans(),
)
def test_every_way_of_saving_gives_the_same_text(file, lines, encoding, mark, ending, zipped):
    lines = ['{"instance_id": "a", "problem_statement": "b"}', *lines]
    data = (mark + ending.join(lines)).encode(encoding)
    file.write_bytes(gzip.compress(data) if zipped else data)
    assert read_text(file) == "\n".join(lines)


@given(data=st.binary(max_size=40), start=st.sampled_from([b"", b"\x1f\x8b", codecs.BOM_UTF16_LE, b"a\0b\0"]))
def test_any_bytes_give_text_or_an_error_that_names_the_file(file, data, start):
    file.write_bytes(start + data)
    try:
        assert "\r" not in read_text(file)
    except InputError as error:
        assert str(error).startswith(str(file))


@pytest.mark.parametrize("good_lines", [0, 2, 50_000])
def test_a_bad_byte_is_reported_with_its_line(file, good_lines):
    file.write_bytes(b"fine\r\n" * good_lines + "café\n".encode("latin-1") + b"more\n")
    with pytest.raises(InputError, match=f":{good_lines + 1}: byte 0xe9 is not valid UTF-8"):
        read_text(file)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gzip.compress(b"line\n" * 100)[:-12], "damaged or cut short"),
        (b"\x28\xb5\x2f\xfdzstd", "give UTF-8 text, plain or gzipped"),
        (gzip.compress(b"x\n" * 10_000), "limit of 1,000 characters"),
    ],
    ids=["cut gzip", "zstd", "too long"],
)
def test_what_cannot_be_read_is_named(file, data, message):
    file.write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_text(file, max_length=1000)


def test_a_missing_file_and_a_directory(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read_text(tmp_path / "absent")
    with pytest.raises(InputError, match="Is a directory"):
        read_text(tmp_path)


def test_only_line_feeds_and_returns_end_a_line_wherever_a_block_ends(file):
    file.write_bytes(("a\u2028b\x0c\r\n☕" * 150_000).encode())
    assert read_text(file) == "a\u2028b\x0c\n☕" * 150_000
