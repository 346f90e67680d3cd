"""How a run's rollouts change as training goes on, and which tasks teach nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from mimoagent.analysis.report import natural_order
from mimoagent.errors import InputError
from mimoagent.store.demands import peers_key
from mimoagent.store.result import Result, mean_parts
from mimoagent.viewer import fields, filters
from mimoagent.viewer.filters import Query
from mimoagent.viewer.listing import paged
from mimoagent.viewer.plots import round_width
from mimoagent.viewer.shelf import Entry, Shelf

_MOST_POINTS = 100
_TASKS_PER_PAGE = 50
_OUTCOME_FACETS = ("outcome", "stop", "cause", "flag", "age")
"""These are not offered, since a curve of the passes alone says nothing of training."""


def training(shelf: Shelf, query: Query) -> dict[str, Any]:
    run = shelf.run(query.get("run") or shelf.runs[0].name)
    everything = [Entry(run, result) for result in run.results.values()]
    axes = fields.axes(run.results.values())
    axis = query.get("x") or next(iter(axes), "")
    if axis and axis not in axes:
        raise InputError(f"No rollout of {run.name} has a number under {axis!r}.")
    results = [entry.result for entry in filters.with_facets(everything, query)]
    facets = filters.facet_counts(everything, everything, query)
    points, compared = _points(results, axis), _compared_groups(results)
    silent, paging = paged(_without_signal(compared), query, _TASKS_PER_PAGE)
    return {
        "run": run.name,
        "axes": axes,
        "x": axis,
        "facets": {name: counts for name, counts in facets.items() if name not in (*_OUTCOME_FACETS, *axes)},
        "points": points,
        "unplaced": len(results) - sum(point["rollouts"] for point in points),
        "compared_tasks": len({group[0].instance_id for group in compared}),
        "silent": {"tasks": silent, **paging},
    }


def _points(results: Iterable[Result], axis: str) -> list[dict[str, Any]]:
    """One for each value of the axis. If there are too many, neighbours share one."""
    by_value = defaultdict[float, list[Result]](list)
    for result in results:
        if (value := fields.number_of(result, axis)) is not None:
            by_value[value].append(result)
    values = sorted(by_value)
    width = round_width((values[-1] - values[0]) / _MOST_POINTS) if len(values) > _MOST_POINTS else None
    shared = defaultdict[float, list[float]](list)
    for value in values:
        shared[value // width if width else value].append(value)
    return [
        {
            "first": own[0],
            "last": own[-1],
            **_figures([result for value in own for result in by_value[value]]),
        }
        for own in shared.values()
    ]


def _figures(results: Sequence[Result]) -> dict[str, Any]:
    """A rollout with no reward is in no mean, as it is in no training step. It counts among the stops."""
    graded = [result for result in results if result.reward is not None]
    return {
        "rollouts": len(results),
        "graded": len(graded),
        "reward": _mean(result.reward for result in graded),
        "parts": mean_parts(graded),
        "pass_rate": _mean(result.passed for result in graded),
        "output_tokens": _mean(result.tokens.get("output_tokens") for result in graded),
        "steps": _mean(result.steps for result in graded),
        "no_signal": _mean(not _has_signal(group) for group in _compared_groups(graded)),
        "stops": Counter("error" if result.error else result.stop_reason or "unknown" for result in results),
    }


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _compared_groups(results: Iterable[Result]) -> list[list[Result]]:
    """The graded rollouts of each group that has at least two."""
    groups = defaultdict[object, list[Result]](list)
    for result in results:
        if result.reward is not None:
            groups[peers_key(result)].append(result)
    return [group for group in groups.values() if len(group) > 1]


def _has_signal(group: Sequence[Result]) -> bool:
    return len({result.reward for result in group}) > 1


def _without_signal(groups: Sequence[list[Result]]) -> list[dict[str, Any]]:
    """The tasks whose advantages have all been 0. Those that cost the most rollouts are first."""
    teaching = {group[0].instance_id for group in groups if _has_signal(group)}
    tasks = defaultdict[str, list[list[Result]]](list)
    for group in groups:
        if group[0].instance_id not in teaching:
            tasks[group[0].instance_id].append(group)
    rows = [_task(name, tasks[name]) for name in sorted(tasks, key=natural_order)]
    return sorted(rows, key=lambda row: -row["rollouts"])


def _task(name: str, groups: Sequence[list[Result]]) -> dict[str, Any]:
    results = [result for group in groups for result in group]
    rewards = [result.reward or 0 for result in results]
    return {
        "task": name,
        "groups": len(groups),
        "rollouts": len(results),
        "passed": sum(bool(result.passed) for result in results),
        "rewards": (min(rewards), max(rewards)),
        "tokens": sum(result.tokens.get("total_tokens", 0) for result in results),
    }
