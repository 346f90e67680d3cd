"""Keeps secrets out of everything that is written: config fields by name, any text by value."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

MASK = "***"
# Shorter keys are placeholders such as vLLM's EMPTY, and masking those would mangle ordinary text.
MIN_SECRET_LENGTH = 16

_SECRET_NAME = re.compile(
    r"api[-_]?key|secret|passw(or)?d|authorization|credential|cookie|(^|[-_])(token|key|auth|pat)$", re.I
)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)([^/\s]+)(?=@)")
# It matches a variable in an argument, as in `run_args: [-e, TOKEN=x]`.
_ASSIGNMENT = re.compile(r"((?:--?[\w-]+=)?([\w-]+)=)(.+)", re.S)


def mask_fields(value: Any, found: set[str], name: str = "") -> Any:
    """A copy of `value` without the strings whose names mark them as secret. Those are added to `found`."""
    if isinstance(value, Mapping):
        return {key: mask_fields(item, found, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [mask_fields(item, found, name) for item in value]
    if not isinstance(value, str) or not value:
        return value
    if _SECRET_NAME.search(name):
        found.update((value, value.removeprefix("Bearer ")))
        return MASK
    if (assignment := _ASSIGNMENT.fullmatch(value)) and _SECRET_NAME.search(assignment[2]):
        found.add(assignment[3])
        return assignment[1] + MASK
    found.update(match[2] for match in _URL_PASSWORD.finditer(value))
    return _URL_PASSWORD.sub(rf"\g<1>{MASK}", value)


class Masker:
    """Replaces known secrets in text, also where JSON has escaped them."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        long_enough = [secret for secret in secrets if len(secret) >= MIN_SECRET_LENGTH]
        escaped = [json.dumps(s, ensure_ascii=only)[1:-1] for s in long_enough for only in (True, False)]
        # Longest first, in case one secret holds another.
        self._spellings = sorted({*long_enough, *escaped}, key=len, reverse=True)

    def __bool__(self) -> bool:
        return bool(self._spellings)

    def __call__(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, MASK)
        return text
