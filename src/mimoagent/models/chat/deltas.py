"""Adds the pieces of a stream up to whole values, also for fields that we do not know."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from mimoagent.models.wire import Json

_TEXTS = {"content", "refusal", "reasoning", "reasoning_content", "text", "thinking", "summary"}
_SET_AT_THE_END = {"signature", "closed"}


class Pieces:
    """The pieces of one object."""

    def __init__(self) -> None:
        self._by_key: dict[str, list[Any]] = defaultdict(list)

    def add(self, piece: Json) -> None:
        for key, value in piece.items():
            if value is not None:
                self._by_key[key].append(value)

    def whole(self) -> Json:
        return {key: _joined(key, values) for key, values in self._by_key.items()}


def _joined(key: str, values: list[Any]) -> Any:
    values = [value for value in values if value != ""] or values
    if any(isinstance(value, list) for value in values):
        # Mistral goes from lists of parts to plain text within one stream.
        lists = (value if isinstance(value, list) else [{"type": "text", "text": value}] for value in values)
        runs = _runs(lists)
        return [_joined("", run) if len(run) > 1 else run[0] for run in runs]
    if isinstance(values[0], dict):
        pieces = Pieces()
        for value in values:
            pieces.add(value)
        return pieces.whole()
    # Text comes in pieces, but a label such as `type` comes whole each time.
    if isinstance(values[0], str) and (key in _TEXTS or len(set(values)) > 1):
        return "".join(values)
    return values[-1]


def _runs(lists: Iterable[list[Any]]) -> list[list[Any]]:
    """Groups the pieces of each item. Only the first of a list can go on with an earlier item."""
    runs: list[list[Any]] = []
    for items in lists:
        for place, item in enumerate(items):
            if place == 0 and runs and _continues(runs[-1][-1], item):
                runs[-1].append(item)
            else:
                runs.append([item])
    return runs


def _continues(last: Any, item: Any) -> bool:
    if not (isinstance(last, dict) and isinstance(item, dict) and last.keys() & _TEXTS):
        return False
    if last.get("signature") and last["signature"] != item.get("signature"):  # A signature ends its block.
        return False
    labels = (last.keys() & item.keys()) - _TEXTS - _SET_AT_THE_END
    return all(last[key] == item[key] or None in (last[key], item[key]) for key in labels)
