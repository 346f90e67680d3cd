"""Whether one set of results is really better than another."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, Literal, NamedTuple

import msgspec

from mimoagent.analysis import groups, intervals
from mimoagent.analysis.groups import Tally
from mimoagent.analysis.intervals import Interval
from mimoagent.analysis.runs import Manifest
from mimoagent.store.result import Result

Verdict = Literal["better", "worse", "within_noise", "too_few_tasks"]
Sums = Mapping[str, tuple[float, int]]
"""Each task's sum of values, and their number."""


class Side(NamedTuple):
    name: str
    results: Sequence[Result]
    manifest: Manifest


class Difference(msgspec.Struct):
    """Every task weighs the same. If `paired`, only the shared ones count."""

    baseline: float
    candidate: float
    difference: float
    interval: Interval | None
    paired: bool
    verdict: Verdict


class Flip(msgspec.Struct):
    instance_id: str
    baseline: tuple[int, int]
    """Passed, of graded."""
    candidate: tuple[int, int]


class Comparison(msgspec.Struct, kw_only=True):
    baseline: str
    candidate: str
    shared_tasks: int
    unshared_tasks: int
    changed_tasks: int
    """Shared ones whose rows differ between the two."""
    pass_at_1: Difference | None
    mean_reward: Difference | None
    gained: list[Flip]
    lost: list[Flip]
    settings: dict[str, tuple[Any, Any]]
    """The config keys that differ, where each side has one config."""


def compare(baseline: Side, candidate: Side) -> Comparison:
    before, after = (
        {name: task for name, task in groups.tally(side.results).items() if task.graded}
        for side in (baseline, candidate)
    )
    shared = before.keys() & after.keys()
    partial = any(task.partial for tasks in (before, after) for task in tasks.values())
    moves = sorted((move, name) for name in shared if abs(move := _move(before[name], after[name])) >= 0.5)

    def flip(name: str) -> Flip:
        return Flip(
            name, (before[name].passed, before[name].graded), (after[name].passed, after[name].graded)
        )

    return Comparison(
        baseline=baseline.name,
        candidate=candidate.name,
        shared_tasks=len(shared),
        unshared_tasks=len(before.keys() ^ after.keys()),
        changed_tasks=len(shared & _changed_rows(baseline, candidate)),
        pass_at_1=_difference(_passes(before), _passes(after), is_rate=True),
        mean_reward=_difference(_rewards(before), _rewards(after), is_rate=not partial),
        gained=[flip(name) for move, name in sorted(moves, key=lambda item: -item[0]) if move > 0],
        lost=[flip(name) for move, name in moves if move < 0],
        settings=_differing_settings(baseline, candidate),
    )


def _move(before: Tally, after: Tally) -> float:
    """With one division, so that a move of exactly a half is not lost to rounding."""
    return (after.passed * before.graded - before.passed * after.graded) / (before.graded * after.graded)


def _passes(tasks: Mapping[str, Tally]) -> Sums:
    return {name: (task.passed, task.graded) for name, task in tasks.items()}


def _rewards(tasks: Mapping[str, Tally]) -> Sums:
    return {name: (task.reward, task.rewarded) for name, task in tasks.items() if task.rewarded}


def _difference(before: Sums, after: Sums, *, is_rate: bool) -> Difference | None:
    if not before or not after:
        return None
    shared = before.keys() & after.keys()
    paired = len(shared) > 1
    old, new = (
        [sums[name][0] / sums[name][1] for name in (shared if paired else sums)] for sums in (before, after)
    )
    interval = None
    if paired:
        # Rounded, or the order in which rewards were added up would pass for a move.
        interval = intervals.paired_interval([round(b - a, 12) for a, b in zip(old, new, strict=True)])
    elif (first := _around(before, is_rate)) and (second := _around(after, is_rate)):
        interval = intervals.unpaired_interval(fmean(old), first, fmean(new), second)
    if interval and is_rate:
        interval = max(-1.0, interval[0]), min(1.0, interval[1])
    return Difference(fmean(old), fmean(new), fmean(new) - fmean(old), interval, paired, _verdict(interval))


def _around(sums: Sums, is_rate: bool) -> Interval | None:
    means = Counter((total / size, 1) for total, size in sums.values())
    rollouts = sum(size for _, size in sums.values())
    return intervals.rate_interval(means, rollouts) if is_rate else intervals.mean_interval(means)


def _verdict(interval: Interval | None) -> Verdict:
    if interval is None:
        return "too_few_tasks"
    return "better" if interval[0] > 0 else "worse" if interval[1] < 0 else "within_noise"


def _changed_rows(baseline: Side, candidate: Side) -> set[str]:
    digests = {result.instance_id: result.task_digest for result in baseline.results if result.task_digest}
    return {
        result.instance_id
        for result in candidate.results
        if result.task_digest and digests.get(result.instance_id, result.task_digest) != result.task_digest
    }


def _differing_settings(baseline: Side, candidate: Side) -> dict[str, tuple[Any, Any]]:
    old, new = _settings(baseline), _settings(candidate)
    if old is None or new is None:
        return {}
    pairs = {key: (old.get(key), new.get(key)) for key in sorted(old.keys() | new.keys())}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _settings(side: Side) -> dict[str, Any] | None:
    digests = {result.config_digest for result in side.results}
    used = side.manifest.configs.get(digests.pop()) if len(digests) == 1 else None
    return used.settings if used else None
