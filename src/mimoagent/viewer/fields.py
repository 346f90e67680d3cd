"""What a run can be split and plotted by: the short fields of its rows and of its requests' metadata."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

from mimoagent.analysis.report import labels
from mimoagent.store.result import Result

_PARTS = ("row", "metadata")
_MOST_VALUES = 50
_LONGEST_VALUE = 100
_VERSION = "policy_version"


def is_field(name: str) -> bool:
    return name.partition(".")[0] in _PARTS


def labels_of(result: Result, name: str) -> list[str]:
    """As `mimoagent stats --by` names them."""
    return labels(_value_of(result, name))


def number_of(result: Result, name: str) -> float | None:
    value = _value_of(result, name)
    return value if type(value) in (int, float) and abs(value) < 2**53 else None


def categories(results: Sequence[Result]) -> list[str]:
    """The fields that have several values, but few enough to choose from."""
    names = {f"{part}.{key}" for part in _PARTS for key in set[str]().union(*map(attrgetter(part), results))}
    return [name for name in sorted(names) if _is_category(results, name)]


def axes(results: Iterable[Result]) -> list[str]:
    """The numbers that may say how far training had come. A step is first, and then the policy's version."""
    first: dict[str, float] = {}
    varies: dict[str, bool] = {}
    for result in results:
        for name in (_VERSION, *(f"metadata.{key}" for key in result.metadata)):
            if (number := number_of(result, name)) is not None:
                varies[name] = varies.get(name, False) or first.setdefault(name, number) != number
    return sorted(
        varies, key=lambda name: (not varies[name], name != "metadata.step", name != _VERSION, name)
    )


def _value_of(result: Result, name: str) -> Any:
    part, _, key = name.partition(".")
    if part in _PARTS:
        return getattr(result, part).get(key)
    return result.policy_version if name == _VERSION else None


def _is_category(results: Iterable[Result], name: str) -> bool:
    seen = set[str]()
    for result in results:
        seen.update(labels_of(result, name))
        if len(seen) > _MOST_VALUES:
            return False
    return len(seen) > 1 and max(map(len, seen)) <= _LONGEST_VALUE
