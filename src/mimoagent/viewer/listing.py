"""The table of rollouts and the grid of tasks, a page at a time, however large a run is."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from mimoagent.analysis import groups
from mimoagent.analysis.report import natural_order
from mimoagent.analysis.runs import cause_of
from mimoagent.errors import InputError
from mimoagent.runner.result import Result
from mimoagent.viewer.plots import MEASURES
from mimoagent.viewer.shelf import Entry, Shelf

T = TypeVar("T")
Query = Mapping[str, str]
_ROWS_PER_PAGE = 100
_TASKS_PER_PAGE = 120
_ERROR_CHARS = 200

_task_order = lru_cache(maxsize=1 << 18)(natural_order)
_FACETS: dict[str, Callable[[Entry], Iterable[str | None]]] = {
    "outcome": lambda entry: (entry.outcome,),
    "config": lambda entry: (entry.result.config,),
    "stop": lambda entry: (entry.result.stop_reason,),
    "cause": lambda entry: (cause_of(entry.result),),
    "flag": lambda entry: entry.result.flags,
}
_SORT_KEYS: dict[str, Callable[[Entry], Any]] = {
    "task": lambda entry: _task_order(entry.result.instance_id),
    "run": lambda entry: entry.run.name,
    "config": lambda entry: entry.result.config,
    "outcome": lambda entry: entry.outcome,
    "stop": lambda entry: entry.result.stop_reason,
}


def table(shelf: Shelf, query: Query) -> dict[str, Any]:
    everything = list(shelf.entries(query.get("run", "")))
    entries = everything
    for keep in _filters(query):
        entries = list(filter(keep, entries))
    shown, paging = _page(_sorted(entries, query.get("sort") or "task"), query, _ROWS_PER_PAGE)
    facets = {
        name: Counter([value for entry in everything for value in values(entry) if value])
        for name, values in _FACETS.items()
    }
    counts = {"all": len(everything), "runs": 1 if query.get("run") else len(shelf.runs)}
    return {"rows": [_row(entry) for entry in shown], "facets": facets, **counts, **paging}


def grid(shelf: Shelf, query: Query) -> dict[str, Any]:
    """Each task's rollouts in every run. The chosen run's grades filter and order the tasks."""
    chosen = shelf.run(query.get("run") or shelf.runs[0].name)
    by_run = [_by_task(shelf.results(run).values()) for run in shelf.runs]
    tasks = sorted({task for results in by_run for task in results}, key=_task_order)
    kind, order = query.get("kind"), query.get("order")
    if kind or order:
        tallies = {name: task for name, task in groups.tally(chosen.results.values()).items() if task.graded}
        rates = {name: task.passed / task.graded for name, task in tallies.items()}
        if kind:
            tasks = [task for task in tasks if task in tallies and tallies[task].kind == kind]
        if order:
            sign = -1 if order == "easiest" else 1
            tasks.sort(key=lambda task: sign * rates[task] if task in rates else math.inf)
    shown, paging = _page(tasks, query, _TASKS_PER_PAGE)

    def cells(task: str) -> list[list[dict[str, Any]]]:
        return [
            [Entry(run, result).brief() for result in sorted(results.get(task, ()), key=lambda r: r.rollout)]
            for run, results in zip(shelf.runs, by_run, strict=True)
        ]

    rows = [{"task": task, "runs": cells(task)} for task in shown]
    return {"tasks": rows, "runs": [run.name for run in shelf.runs], **paging}


def _by_task(results: Iterable[Result]) -> dict[str, list[Result]]:
    tasks = defaultdict[str, list[Result]](list)
    for result in results:
        tasks[result.instance_id].append(result)
    return tasks


def _filters(query: Query) -> list[Callable[[Entry], bool]]:
    def facet(name: str) -> Callable[[Entry], bool]:
        return lambda entry: query[name] in _FACETS[name](entry)

    def within(name: str) -> Callable[[Entry], bool]:
        low, high = _bounds(name, query[name])
        return lambda entry: (value := MEASURES[name](entry.result)) is not None and low <= value < high

    def mentions(word: str) -> Callable[[Entry], bool]:
        return lambda entry: word in _searched_text(entry.result)

    return [
        *([lambda entry: entry.result.instance_id == query["task"]] if query.get("task") else []),
        *(facet(name) for name in _FACETS if query.get(name)),
        *(within(name) for name in MEASURES if query.get(name)),
        *map(mentions, query.get("q", "").casefold().split()),
    ]


def _bounds(name: str, text: str) -> tuple[float, float]:
    try:
        low, high = text.split("..")
        return float(low or "-inf"), float(high or "inf")
    except ValueError:
        raise InputError(f"{name} must be a range such as 10..20, not {text!r}.") from None


def _searched_text(result: Result) -> str:
    texts = (result.unit_id, result.exit_status, result.config, result.stop_reason, result.error_cause)
    return " ".join(filter(None, (*texts, result.error, result.model_name_or_path, *result.flags))).casefold()


def _sorted(entries: list[Entry], sort: str) -> list[Entry]:
    """Rollouts that lack the value come last, in either direction."""
    name = sort.removeprefix("-")
    if name not in _SORT_KEYS and name not in MEASURES:
        raise InputError(f"The table cannot be sorted by {name!r}.")
    key: Callable[[Entry], Any] = _SORT_KEYS.get(name) or (lambda entry: MEASURES[name](entry.result))
    entries = sorted(entries, key=lambda entry: (_task_order(entry.result.instance_id), entry.result.rollout))
    if sort == "task":
        return entries
    valued = sorted((entry for entry in entries if key(entry) is not None), key=key, reverse=sort != name)
    return valued + [entry for entry in entries if key(entry) is None]


def _page(items: Sequence[T], query: Query, size: int) -> tuple[Sequence[T], dict[str, int]]:
    pages = max(1, math.ceil(len(items) / size))
    try:
        page = min(max(1, int(query.get("page") or 1)), pages)
    except ValueError:
        raise InputError(f"page must be a number, not {query['page']!r}.") from None
    start = (page - 1) * size
    return items[start : start + size], {"page": page, "pages": pages, "start": start, "total": len(items)}


def _row(entry: Entry) -> dict[str, Any]:
    result = entry.result
    return entry.brief() | {
        **{name: measure(result) for name, measure in MEASURES.items()},
        "stop": result.stop_reason,
        "cause": cause_of(result),
        "error": result.error and result.error[:_ERROR_CHARS],
        "flags": result.flags,
    }
