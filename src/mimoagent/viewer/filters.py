"""Which rollouts a query asks for, and how many each further choice would leave."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from mimoagent.analysis.runs import cause_of
from mimoagent.errors import InputError
from mimoagent.store.result import Result
from mimoagent.viewer import fields
from mimoagent.viewer.plots import MEASURES
from mimoagent.viewer.shelf import Entry

Query = Mapping[str, str]
Facet = Callable[[Entry], Iterable[str | None]]

_FACETS: dict[str, Facet] = {
    "outcome": lambda entry: (entry.outcome,),
    "config": lambda entry: (entry.result.config,),
    "dataset": lambda entry: (entry.result.dataset,),
    "stop": lambda entry: (entry.result.stop_reason,),
    "cause": lambda entry: (cause_of(entry.result),),
    "flag": lambda entry: entry.result.flags,
    "age": lambda entry: (("old" if entry.is_outdated else "new") if entry.run.outdated else None,),
}


def within_bounds(entries: Iterable[Entry], query: Query) -> list[Entry]:
    """Applies the filters that are no facets: a task, and ranges of numbers."""
    kept = (
        [entry for entry in entries if entry.result.instance_id == query["task"]]
        if query.get("task")
        else list(entries)
    )
    measures = MEASURES | {"between": lambda result: fields.number_of(result, query.get("x", ""))}
    for name in filter(query.get, measures):
        kept = _within(kept, measures[name], *_bounds(name, query[name]))
    return kept


def with_facets(entries: list[Entry], query: Query) -> list[Entry]:
    return _chosen(entries, query, _chosen_names(query))


def facet_counts(
    everything: Sequence[Entry], entries: list[Entry], query: Query
) -> dict[str, dict[str, int]]:
    """For each value in `everything`, how many of `entries` choosing it would give with the other choices."""
    chosen, counts = _chosen_names(query), {}
    categories = fields.categories([entry.result for entry in everything if entry.has_result])
    with_all = with_facets(entries, query)
    for name in dict.fromkeys([*_FACETS, *categories, *chosen]):
        left = _chosen(entries, query, set(chosen) - {name}) if name in chosen else with_all
        found = _count(left, name)
        values = found if len(left) == len(everything) else _count(everything, name)
        counts[name] = {value: found[value] for value in values}
    return counts


def _facet(name: str) -> Facet:
    return _FACETS.get(name) or (lambda entry: fields.labels_of(entry.result, name))


def _count(entries: Iterable[Entry], name: str) -> Counter[str]:
    if (facet := _FACETS.get(name)) is None:
        return fields.tally((entry.result for entry in entries), name)
    return Counter([value for entry in entries for value in facet(entry) if value])


def _chosen_names(query: Query) -> list[str]:
    return [name for name, value in query.items() if value and (name in _FACETS or fields.is_field(name))]


def _chosen(entries: list[Entry], query: Query, names: Iterable[str]) -> list[Entry]:
    for name in names:
        facet = _facet(name)
        entries = [entry for entry in entries if query[name] in facet(entry)]
    return entries


def _within(
    entries: list[Entry], measure: Callable[[Result], float | None], low: float, high: float
) -> list[Entry]:
    return [
        entry for entry in entries if (value := measure(entry.result)) is not None and low <= value < high
    ]


def _bounds(name: str, text: str) -> tuple[float, float]:
    try:
        low, high = text.split("..")
        return float(low or "-inf"), float(high or "inf")
    except ValueError:
        raise InputError(f"{name} must be a range such as 10..20, not {text!r}.") from None
