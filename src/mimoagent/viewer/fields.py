"""What a run can be split and plotted by: the short fields of its rows and of its requests' metadata."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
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
    return labels(_reader(name)(result))


def number_of(result: Result, name: str) -> float | None:
    value = _reader(name)(result)
    return value if type(value) in (int, float) and abs(value) < 2**53 else None


def tally(results: Iterable[Result], name: str) -> Counter[str]:
    """How many results have each label. Labelling equal values only once keeps a large run quick."""
    values = list(map(_reader(name), results))
    spellings = list(map(repr, values))
    by_spelling, counts = dict(zip(spellings, values, strict=True)), Counter[str]()
    for spelling, count in Counter(spellings).items():
        for label in labels(by_spelling[spelling]):
            counts[label] += count
    return counts


def categories(results: Sequence[Result]) -> list[str]:
    """The fields that have several values, but few enough to choose from."""
    names = {f"{part}.{key}" for part in _PARTS for key in set[str]().union(*map(attrgetter(part), results))}
    return [name for name in sorted(names) if _is_category(tally(results, name))]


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


@lru_cache
def _reader(name: str) -> Callable[[Result], Any]:
    part, _, key = name.partition(".")
    if part in _PARTS:
        return lambda result: getattr(result, part).get(key)
    return lambda result: result.policy_version if name == _VERSION else None


def _is_category(values: Collection[str]) -> bool:
    return 1 < len(values) <= _MOST_VALUES and max(map(len, values)) <= _LONGEST_VALUE
