"""Picks the lines of a record that may hold a text, without parsing any JSON.

A search spends its time here, so it uses stringzilla, which scans several times as fast as `bytes.find` and
ignores case in any script. A line may be picked in vain, but none that holds the text may be missed.
"""

import re
from collections.abc import Callable, Iterator

import stringzilla

Span = tuple[int, int]
_ESCAPED = re.compile(r'["\\/\x00-\x1f\ud800-\udfff]')
"""What JSON may write with a backslash. A call's arguments are JSON in JSON, by any model's habits."""
_DISGUISES = (b"\\u", b"\\r", b"\\b")
"""After a colour, a move of the cursor or a character given by its number, the bytes are not the text."""


class Sieve:
    def __init__(self, text: str) -> None:
        """With no text, every line is picked."""
        self._text = max((run.encode() for run in _ESCAPED.split(text)), key=len) or b"{"

    def lines(self, record: bytes) -> list[Span]:
        """Where each starts and ends, in order. A last line that is still being written is left out."""
        picked = set(_lines_with(self._text, record, stringzilla.utf8_uncased_search))
        for sign in _DISGUISES:
            picked.update(_lines_with(sign, record, stringzilla.find))
        return sorted(picked)


def _lines_with(sign: bytes, record: bytes, find: Callable[[bytes, bytes, int, int], int]) -> Iterator[Span]:
    end, whole = 0, record.rfind(b"\n") + 1
    while end < whole and (position := find(record, sign, end, whole)) >= 0:
        end = record.index(b"\n", position) + 1
        yield record.rfind(b"\n", 0, position) + 1, end
