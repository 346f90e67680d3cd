"""Rows from JSON text: one per line, one array, or indented objects one after another."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from mimoagent.config.text import join_lines, read_lines
from mimoagent.datasets.coercion import TOO_DEEP
from mimoagent.datasets.reading.entry import MAX_ROW, TOO_BIG, Entry, entry_of
from mimoagent.errors import InputError

MAX_DOCUMENT = 1 << 30
"""Characters in a file that is not one row per line, and so has to be held whole."""

_SPACE = re.compile(r"\s*")
_FAST = msgspec.json.Decoder()
_LENIENT = json.JSONDecoder()


def read_json(path: Path) -> Iterator[Entry]:
    """Goes by content, since both forms are found under both extensions."""
    lines = read_lines(path, piece=MAX_ROW + 1)
    for number, line in enumerate(lines, 1):
        if start := line.strip():
            rest = itertools.chain([line], lines)
            if start[0] == "[" or start == "{":
                yield from _document(join_lines(rest, path, MAX_DOCUMENT), str(path), number)
            else:
                yield from _lines(rest, str(path), number)
            return


def _lines(lines: Iterable[str], name: str, first: int) -> Iterator[Entry]:
    for number, line in enumerate(lines, first):
        place = f"{name}:{number}"
        if len(line) > MAX_ROW and line[-1] != "\n":
            raise InputError(f"{place}: {TOO_BIG}")
        try:
            row = _FAST.decode(line)
        except (ValueError, RecursionError):
            # Files joined with `cat` keep their byte-order marks, and DOS ends a file with Ctrl-Z.
            line = line.lstrip("\ufeff").rstrip().removesuffix("\x1a")
            if not line:
                continue
            # The standard parser takes the NaN that Python writes, and says where an error is.
            row, end = _value(line, _skip(line, 0), name, number)
            if end < len(line):
                raise _syntax_error("Expecting one row per line", line, end, name, number) from None
        yield entry_of(row, place)


def _document(text: str, name: str, first: int) -> Iterator[Entry]:
    position = _skip(text, 0)
    in_array = text[position] == "["
    position = _skip(text, position + in_array)
    number, counted = first, 0
    for index in itertools.count(1):
        if text.startswith("]", position) if in_array else position == len(text):
            break
        number, counted = number + text.count("\n", counted, position), position
        place = f"{name}:{number}, row {index}"
        row, end = _value(text, position, name, first)
        if end - position > MAX_ROW:
            raise InputError(f"{place}: {TOO_BIG}")
        yield entry_of(row, place)
        position = _skip(text, end)
        if in_array and not text.startswith("]", position):
            if not text.startswith(",", position):
                raise _syntax_error("Expecting ',' or ']'", text, position, name, first)
            position = _skip(text, position + 1)
    if (end := _skip(text, position + in_array)) < len(text):
        raise _syntax_error("Expecting nothing after the array", text, end, name, first)


def _value(text: str, position: int, name: str, first: int) -> tuple[Any, int]:
    try:
        return _LENIENT.raw_decode(text, position)
    except json.JSONDecodeError as error:
        raise _syntax_error(error.msg.removesuffix(" at"), text, error.pos, name, first) from None
    except (RecursionError, ValueError) as error:
        number = first + text.count("\n", 0, position)
        problem = TOO_DEEP if isinstance(error, RecursionError) else "a number has too many digits"
        raise InputError(f"{name}:{number}: {problem}") from None


def _skip(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _syntax_error(problem: str, text: str, position: int, name: str, first: int) -> InputError:
    number = first + text.count("\n", 0, position)
    column = position - text.rfind("\n", 0, position)
    found = repr(text[position : position + 20]) if text[position : position + 20].strip() else "the end"
    return InputError(f"{name}:{number}: not valid JSON: {problem} at column {column} (found {found})")
