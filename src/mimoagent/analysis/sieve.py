"""Picks the lines of a record that may hold a text, without parsing any JSON.

A search spends its time here. A line may be picked in vain, but none that holds the text may be missed.
"""

import re

_ESCAPED = re.compile(r'["\\/\x00-\x1f\ud800-\udfff]')
"""What JSON may write with a backslash. A call's arguments are JSON in JSON, by any model's habits."""
_DISGUISE = re.compile(rb"\\(?:u|b|r(?!\\n))")
"""After a colour, a move of the cursor or a character given by its number, the bytes are not the text."""
_TELLING_BYTES = 4


class Sieve:
    def __init__(self, text: str) -> None:
        """With no text, every line is picked."""
        cased = [letter for letter in text if not letter.isascii() and letter.lower() != letter.upper()]
        runs = _ESCAPED.split(text.translate(dict.fromkeys(map(ord, cased), "/")))
        longest = max((run.encode().lower() for run in runs), key=len)
        # `bytes.lower` knows only ASCII. So in Greek, say, both cases of one letter are looked for.
        if cased and len(longest) < _TELLING_BYTES:
            letter = next((letter for letter in cased if letter.lower() not in "σς"), "")
            self._signs = {form.encode() for form in (letter, letter.lower(), letter.upper())}
        else:
            self._signs = {longest}

    def lines(self, record: bytes) -> list[tuple[int, int]]:
        """Where each starts and ends, in order. A last line that is still being written is left out."""
        lowered = record.lower()
        picked: set[tuple[int, int]] = set()

        def pick(position: int) -> int:
            end = record.find(b"\n", position) + 1
            if end:
                picked.add((record.rfind(b"\n", 0, position) + 1, end))
            return end or len(record) + 1

        for sign in self._signs:
            position = 0
            while (position := lowered.find(sign, position)) >= 0:
                position = pick(position)
        position = 0
        while found := _DISGUISE.search(record, position):
            position = pick(found.start())
        return sorted(picked)
