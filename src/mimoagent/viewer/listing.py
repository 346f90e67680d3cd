"""The table of rollouts and the grid of tasks, a page at a time, however large a run is."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from mimoagent.analysis import groups
from mimoagent.analysis.report import natural_order
from mimoagent.analysis.runs import Run, cause_of
from mimoagent.errors import InputError
from mimoagent.store.result import Result
from mimoagent.trajectory.terminal import plain
from mimoagent.viewer import filters
from mimoagent.viewer.filters import Query
from mimoagent.viewer.plots import MEASURES
from mimoagent.viewer.search import Searcher
from mimoagent.viewer.shelf import Entry, Shelf, in_group_order

T = TypeVar("T")
_ROWS_PER_PAGE = 100
_TASKS_PER_PAGE = 120
_CELLS_PER_PAGE = 4000
_ERROR_CHARS = 200

_task_order = lru_cache(maxsize=1 << 18)(natural_order)
_SORT_KEYS: dict[str, Callable[[Entry], Any]] = {
    "task": lambda entry: _task_order(entry.result.instance_id),
    "run": lambda entry: entry.run.name,
    "config": lambda entry: entry.result.config,
    "outcome": lambda entry: entry.outcome,
    "stop": lambda entry: entry.result.stop_reason,
}


def table(shelf: Shelf, query: Query, searcher: Searcher) -> dict[str, Any]:
    everything = list(shelf.entries(query.get("run", "")))
    found = searcher.find(filters.within_bounds(everything, query))
    entries = _sorted(filters.with_facets(found.entries, query), query.get("sort") or "task")
    shown, paging = paged(entries, query, _ROWS_PER_PAGE)
    return {
        "rows": [_row(entry) | {"hit": found.hits.get(entry.key)} for entry in shown],
        "facets": filters.facet_counts(everything, found.entries, query),
        "unsearched": found.unreadable,
        "all": len(everything),
        "runs": 1 if query.get("run") else len(shelf.runs),
        **paging,
    }


def grid(shelf: Shelf, query: Query) -> dict[str, Any]:
    """Each task's rollouts in every run. The chosen run's grades filter and order the tasks."""
    chosen = shelf.run(query.get("run") or shelf.runs[0].name)
    columns = [column for run in shelf.runs for column in _columns(shelf, run)]
    tasks = sorted({task: None for column in columns for task in column.tasks}, key=_task_order)
    kind, order = query.get("kind"), query.get("order")
    if kind or order:
        tallies = {name: task for name, task in groups.tally(chosen.results.values()).items() if task.graded}
        rates = {name: task.passed / task.graded for name, task in tallies.items()}
        if kind:
            tasks = [task for task in tasks if task in tallies and tallies[task].kind == kind]
        if order:
            sign = -1 if order == "easiest" else 1
            tasks.sort(key=lambda task: sign * rates[task] if task in rates else math.inf)
    widest = sum(max(map(len, column.tasks.values()), default=1) for column in columns)
    shown, paging = paged(tasks, query, max(1, min(_TASKS_PER_PAGE, _CELLS_PER_PAGE // widest)))

    rows = [{"task": task, "columns": [column.cells(task) for column in columns]} for task in shown]
    return {"tasks": rows, "columns": [column.name for column in columns], **paging}


class _Column(NamedTuple):
    name: str
    run: Run
    tasks: dict[str, list[Result]]

    def cells(self, task: str) -> list[dict[str, Any]]:
        return [Entry(self.run, result).brief() for result in in_group_order(self.tasks.get(task, ()))]


def _columns(shelf: Shelf, run: Run) -> list[_Column]:
    """One for the run, or one for each of its configs. A rollout in progress has not yet named its config."""
    is_split = len({result.config for result in run.results.values()}) > 1
    configs = defaultdict[str, dict[str, list[Result]]](dict)
    for result in shelf.results(run).values():
        configs[result.config if is_split else ""].setdefault(result.instance_id, []).append(result)
    if not is_split:
        return [_Column(run.name, run, configs[""])]
    labels = sorted(configs, key=lambda label: (not label, natural_order(label)))
    return [_Column(f"{run.name} ({label or 'others'})", run, configs[label]) for label in labels]


def _sorted(entries: list[Entry], sort: str) -> list[Entry]:
    """Rollouts that lack the value come last, in either direction."""
    name = sort.removeprefix("-")
    if name not in _SORT_KEYS and name not in MEASURES:
        raise InputError(f"The table cannot be sorted by {name!r}.")
    key: Callable[[Entry], Any] = _SORT_KEYS.get(name) or (lambda entry: MEASURES[name](entry.result))
    entries = sorted(entries, key=lambda entry: _usual_order(entry.result))
    if sort == "task":
        return entries
    valued = sorted((entry for entry in entries if key(entry) is not None), key=key, reverse=sort != name)
    return valued + [entry for entry in entries if key(entry) is None]


def _usual_order(result: Result) -> tuple[str, int, int]:
    return _task_order(result.instance_id), result.request or 0, result.rollout


def paged(items: Sequence[T], query: Query, size: int) -> tuple[Sequence[T], dict[str, int]]:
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
        "error": result.error and plain(result.error)[:_ERROR_CHARS],
        "flags": result.flags,
    }
