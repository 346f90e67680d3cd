"""Text to ids and back, such that only the chat template and the policy can write a control marker.

A marker is an added token such as `<|im_end|>`. Where a message spells one, `escape` puts a break inside it.
Encoding splits the text at each break, so the tokenizer never sees that marker whole.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

# These are noncharacters, which Unicode keeps for a program's own use.
_ESCAPE = "\ufdd0"
_BREAK = _ESCAPE + "\ufdd1"
_LITERAL_ESCAPE = _ESCAPE + "\ufdd2"
_LOOKS_LIKE_MARKUP = re.compile(r"[^\w\s].+")
"""Other added tokens, such as words and runs of spaces, are ordinary vocabulary."""


class Vocabulary:
    """Stands in for the tokenizer that it wraps, also for `renderers`."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder
        self.special = {number for number, token in added.items() if token.special}
        self.markers: dict[int, str] = {
            number: token.content
            for number, token in added.items()
            if len(token.content) > 1 and (token.special or _LOOKS_LIKE_MARKUP.fullmatch(token.content))
        }
        if not self.markers:
            raise ValueError("it has no control tokens, so it is not the tokenizer of a chat model")
        self._first_characters = {marker[0] for marker in self.markers.values()}
        self._anchor = next(iter(self.markers.values()))

    def __getattr__(self, name: str) -> Any:
        # Given `__call__`, `renderers` would encode with the tokenizer itself.
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.tokenizer, name)

    def escape(self, value: Any) -> Any:
        """`value` with every marker in its strings, at any depth, made plain text."""
        if isinstance(value, dict):
            return {self.escape(key): self.escape(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.escape(item) for item in value]
        if not isinstance(value, str):
            return value
        value = value.replace(_ESCAPE, _LITERAL_ESCAPE)
        if any(character in value for character in self._first_characters):
            for marker in self.markers.values():
                while marker in value:  # A marker may overlap itself.
                    value = value.replace(marker, marker[0] + _BREAK + marker[1:])
        return value

    def encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        first, *others = (piece.replace(_LITERAL_ESCAPE, _ESCAPE) for piece in text.split(_BREAK))
        ids: list[int] = self.tokenizer.encode(first, add_special_tokens=add_special_tokens, verbose=False)
        for piece in others:
            # Some tokenizers put a space before a text. After a marker, a piece is not the start of one.
            ids += self.tokenizer.encode(self._anchor + piece, add_special_tokens=False, verbose=False)[1:]
        return ids

    def escaped_text(self, ids: Sequence[int]) -> str:
        """The text of `ids`, in which a marker is whole only where it is that very id."""
        starts = [0, *(index for index, token in enumerate(ids) if index and token in self.markers)]
        runs = (ids[start:end] for start, end in zip(starts, [*starts[1:], len(ids)], strict=True))
        return "".join(self._escaped_run(run) for run in runs if run)

    def _escaped_run(self, run: Sequence[int]) -> str:
        marker = self.markers.get(run[0], "")
        return marker + str(self.escape(self.text(run).removeprefix(marker)))

    def text(self, ids: Iterable[int]) -> str:
        return str(
            self.tokenizer.decode(list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False)
        )


def unescape(text: str) -> str:
    return text.replace(_BREAK, "").replace(_LITERAL_ESCAPE, _ESCAPE)
