"""Reads text however it was saved: gzipped or not, UTF-8, -16 or -32, with any line ending."""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path

from mimoagent.errors import InputError

_BLOCK = 1 << 17


def read_text(path: str | Path, *, max_length: int = 64 << 20, keep_endings: bool = False) -> str:
    """The whole file, with `\\n` for every line ending unless they are kept. Raises `InputError`."""
    blocks, length = [], 0
    for block in read_blocks(path, keep_endings=keep_endings):
        blocks.append(block)
        if (length := length + len(block)) > max_length:
            raise InputError(f"{path}: is longer than the limit of {max_length:,} characters")
    return "".join(blocks)


def read_blocks(path: str | Path, *, keep_endings: bool = False) -> Iterator[str]:
    """The text bit by bit, since a small gzip file can hold gigabytes. Raises `InputError`."""
    line = 1
    try:
        with Path(path).open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            data = stream.read(_BLOCK)
            characters = codecs.getincrementaldecoder(json.detect_encoding(data))()
            decoder = io.IncrementalNewlineDecoder(characters, translate=not keep_endings)
            while data:
                yield (block := decoder.decode(data))
                line += block.count("\n")
                data = stream.read(_BLOCK)
            yield decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        problem = f"byte 0x{error.object[error.start]:02x} is not valid {error.encoding.upper()}"
        raise InputError(f"{path}:{line}: {problem}; give UTF-8 text, plain or gzipped") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the gzip data is damaged or cut short ({error})") from None
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from None
