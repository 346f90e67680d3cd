"""Reads text however it was saved: gzipped or not, UTF-8, -16 or -32, with any line ending."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from mimoagent.errors import InputError

MAX_TEXT = 64 << 20

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = [
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
]
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
}


def read_text(path: str | Path, *, max_length: int = MAX_TEXT) -> str:
    """The whole file, with `\\n` for every line ending. Raises `InputError`."""
    return join_lines(read_lines(path), path, max_length)


def join_lines(lines: Iterable[str], path: str | Path, max_length: int) -> str:
    """Stops as soon as there is too much, since a small gzip file can hold gigabytes."""
    text = io.StringIO()
    for line in lines:
        text.write(line)
        if text.tell() > max_length:
            raise InputError(f"{path}: is longer than the limit of {max_length:,} characters")
    return text.getvalue()


def read_lines(path: str | Path, *, piece: int = MAX_TEXT) -> Iterator[str]:
    """Each line with its `\\n`; one longer than `piece` characters comes in pieces. Raises `InputError`."""
    number = 1
    encoding = "utf-8"
    try:
        with ExitStack() as files:
            stream = files.enter_context(Path(path).open("rb"))
            if stream.peek(2).startswith(b"\x1f\x8b"):
                stream = io.BufferedReader(files.enter_context(gzip.GzipFile(fileobj=stream)))
            encoding = _take_encoding(stream, path)
            text = files.enter_context(io.TextIOWrapper(stream, encoding))
            while line := text.readline(piece):
                yield line
                number += line[-1] == "\n"
    except UnicodeDecodeError as error:
        # The text is decoded in blocks, so the bad byte may lie some lines ahead.
        number += error.object[: error.start].decode(encoding, "replace").count("\n")
        problem = f"byte 0x{error.object[error.start]:02x} is not valid {encoding.upper()}"
        raise InputError(f"{path}:{number}: {problem}; save the file as UTF-8") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}:{number}: the gzip data is damaged or cut short ({error})") from None
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from None


def _take_encoding(stream: io.BufferedReader, path: str | Path) -> str:
    """Tells the encoding from the first bytes, and consumes a byte-order mark."""
    head = stream.peek(256)[:256]
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            stream.read(len(mark))
            return encoding
    for magic, name in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise InputError(f"{path}: is {name}, not plain or gzipped text")
    if b"\0" not in head:
        return "utf-8"
    # Without a mark, the zero bytes of ASCII characters give the wider encodings away.
    if head[1:4] == b"\0\0\0" and head[0]:
        return "utf-32-le"
    if head[:3] == b"\0\0\0" and head[3:4].strip(b"\0"):
        return "utf-32-be"
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) <= 4 * min(even, odd) or max(even, odd) < len(head) // 16:
        raise InputError(f"{path}: is not text (it holds zero bytes)")
    return "utf-16-le" if odd > even else "utf-16-be"
