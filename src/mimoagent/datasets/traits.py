"""A row's own short fields, such as a difficulty. Results carry them, so that figures can be split by one."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

from mimoagent.datasets.hidden import GIVEAWAYS
from mimoagent.datasets.task import Row

_MOST_FIELDS, _MOST_CHARS, _MOST_ITEMS = 24, 64, 8
_NOT_TRAITS = {*Row.model_fields, *Row.hidden_fields, *GIVEAWAYS, "dataset_type"} - {"language"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_TELLING_WORD = re.compile(
    # Those on the first line also count where words are run together, as in `groundtruth`.
    r".*(answer|(?<!re)solution|truth|expected|unittest|testcase|assert).*|"
    r"(ans|sol|soln|reference|ref|expect|gold|golden|gt|ideal|oracle|correct|target|label|output|stdout|"
    r"result|response|completion|explanation|rationale|test|check|checker|verifier|verify|reward|patch|hint|"
    r"hidden|flag|secret|password|key|token|env)s?",
    re.IGNORECASE,
)
"""A reward function may read its reference from any field, so the name is all that there is to go by."""


def traits(row: Row, withheld: Collection[str] = ()) -> dict[str, Any]:
    """`withheld` are fields that hold a reference. A field inside a map is named `map.field`."""
    return dict(islice(_short_fields(row.own_fields(), {*row.hidden_fields, *withheld}), _MOST_FIELDS))


def _short_fields(
    fields: Mapping[Any, Any], hidden: Collection[str], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if not (isinstance(name, str) and _is_harmless(name)) or name in hidden or prefix + name in hidden:
            continue
        if isinstance(value, Mapping) and not prefix:
            yield from _short_fields(value, hidden, f"{name}.")
        elif isinstance(value, list | tuple):
            if 0 < len(value) <= _MOST_ITEMS and all(map(_is_short, value)):
                yield prefix + name, list(value)
        elif _is_short(value):
            yield prefix + name, value


@lru_cache(maxsize=1024)
def _is_harmless(name: str) -> bool:
    if name in _NOT_TRAITS or len(name) > _MOST_CHARS:
        return False
    return not any(map(_TELLING_WORD.fullmatch, _WORD.findall(name)))


def _is_short(value: Any) -> bool:
    if isinstance(value, str):
        return 0 < len(value) <= _MOST_CHARS and value.isprintable()
    return abs(value) < 2**63 if isinstance(value, int) else isinstance(value, float) and math.isfinite(value)
