"""Rows from JSON text: one per line, one array, or indented objects one after another."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from mimoagent.config.text import read_blocks
from mimoagent.datasets.limits import MAX_ROW, TOO_BIG, TOO_DEEP, TOO_MANY, within_limits
from mimoagent.errors import InputError

MAX_BLANK = 1 << 20

# Files that were joined with `cat` keep their byte-order marks, and DOS ends a file with Ctrl-Z.
_BLANK = re.compile(r"[\s\ufeff\x1a]*")
_DECODER = json.JSONDecoder()


def read_json(path: Path) -> Iterator[tuple[Any, str]]:
    """Each row with its place. The content tells the layout, since all are found under any extension."""
    text = _Text(path)
    if text.take("["):
        number = 0
        while not text.take("]"):
            if number and not text.take(","):
                raise text.error("not valid JSON: Expecting ',' or ']'")
            number += 1
            text.peek()
            yield text.row(f", row {number}")
        if text.peek():
            raise text.error("not valid JSON: Expecting nothing after the array")
    while text.peek():
        yield text.row("")
        yield from text.whole_lines()


class _Text:
    """A window that moves over a file. The parser never sees more than one row may take."""

    def __init__(self, path: Path) -> None:
        self._path, self._blocks = str(path), read_blocks(path)
        self._window, self._beyond, self._position = "", "", 0
        self._counted, self._line, self._first_column = 0, 1, 1

    def peek(self) -> str:
        """Skips blank space, and gives the next character if there is one."""
        skipped = 0
        while blank := _BLANK.match(self._window, self._position):
            end = blank.end()
            if (skipped := skipped + end - self._position) > MAX_BLANK:
                raise self.error(f"more than the limit of {MAX_BLANK >> 20} MiB of blank space")
            self._position = end
            if end < len(self._window) or not self._widen():
                break
        return self._window[self._position : self._position + 1]

    def take(self, mark: str) -> bool:
        found = self.peek() == mark
        self._position += found
        return found

    def row(self, label: str) -> tuple[Any, str]:
        """Follows a `peek`."""
        place = f"{self._path}:{self._count_lines()}{label}"
        while True:
            try:
                row, self._position = _DECODER.raw_decode(self._window, self._position)
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or len(self._window) - error.pos < 16
                if is_cut and self._widen():
                    continue
                if is_cut and self._beyond:
                    raise InputError(
                        f"{place}: {TOO_BIG if len(error.doc) == MAX_ROW else TOO_MANY}"
                    ) from None
                found = repr(error.doc[error.pos : error.pos + 20]) if error.doc[error.pos :] else "the end"
                self._position = error.pos
                problem = f"{error.msg.removesuffix(' at')} at column {self._column()} (found {found})"
                raise self.error(f"not valid JSON: {problem}") from None
            except (RecursionError, ValueError) as error:
                raise self.error(TOO_DEEP if isinstance(error, RecursionError) else str(error)) from None
            return row, place

    def whole_lines(self) -> Iterator[tuple[Any, str]]:
        """The next rows, as long as each is a line of strict JSON. `row` is slower, and reads all others."""
        window, start, line = self._window, self._position, self._count_lines()
        while window.startswith("\n{", start) and (end := window.find("\n", start + 1)) > 0:
            try:
                row = msgspec.json.decode(window[start:end])
            except (ValueError, RecursionError):
                break
            start, line = end, line + 1
            yield row, f"{self._path}:{line}"
        self._position, self._counted, self._line = start, start, line

    def error(self, problem: str) -> InputError:
        return InputError(f"{self._path}:{self._count_lines()}: {problem}")

    def _count_lines(self) -> int:
        """The number of the present line."""
        self._line += self._window.count("\n", self._counted, self._position)
        self._counted = self._position
        return self._line

    def _column(self) -> int:
        newline = self._window.rfind("\n", 0, self._position)
        return self._position - newline if newline >= 0 else self._first_column + self._position

    def _widen(self) -> bool:
        """Doubles what lies ahead, so that a long row is parsed only a few times. False if it cannot."""
        ahead = self._window[self._position :]
        more, length = [self._beyond], len(self._beyond)
        while length <= len(ahead) and (block := next(self._blocks, None)) is not None:
            more.append(block)
            length += len(block)
        text = ahead + "".join(more)
        window = within_limits(text)
        if grew := len(window) > len(ahead):
            self._count_lines()
            self._first_column = self._column()
            self._window, self._position, self._counted = window, 0, 0
        self._beyond = text[len(window) :]
        return grew
