"""Each task's rollouts, reduced to the sums that estimates are made of."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

import msgspec

from mimoagent.analysis import intervals
from mimoagent.analysis.intervals import Interval
from mimoagent.store.result import Result

Estimate = tuple[float | None, Interval | None]
GroupKind = Literal["all_pass", "mixed", "all_fail"]


class Tally(msgspec.Struct, gc=False):
    rollouts: int = 0
    graded: int = 0
    passed: int = 0
    rewarded: int = 0
    """Fewer than `graded` only in a run of the original whose trajectories are gone."""
    reward: float = 0
    partial: bool = False
    """Whether a reward is neither 0 nor 1."""

    @property
    def kind(self) -> GroupKind | None:
        if not self.graded:
            return None
        return "all_pass" if self.passed == self.graded else "mixed" if self.passed else "all_fail"


def tally(results: Iterable[Result]) -> dict[str, Tally]:
    tasks: dict[str, Tally] = {}
    for result in results:
        if (task := tasks.get(result.instance_id)) is None:
            task = tasks[result.instance_id] = Tally()
        task.rollouts += 1
        if result.passed is not None:
            task.graded += 1
            task.passed += result.passed
        if result.reward is not None:
            task.rewarded += 1
            task.reward += result.reward
            task.partial = task.partial or result.reward not in (0, 1)
    return tasks


def rate(counts: Iterable[tuple[float, int]]) -> Estimate:
    """From each task's successes and trials, or a `Counter` of them."""
    clusters = {count: tasks for count, tasks in Counter(counts).items() if count[1]}
    trials = sum(size * tasks for (_, size), tasks in clusters.items())
    return intervals.mean(clusters), intervals.rate_interval(clusters, trials)


def mean_reward(tasks: Iterable[Tally]) -> Estimate:
    rewarded = [task for task in tasks if task.rewarded]
    sums = Counter((task.reward, task.rewarded) for task in rewarded)
    if not any(task.partial for task in rewarded):
        return rate(sums)
    interval = intervals.mean_interval(sums)
    if interval and all(0 <= total <= size for total, size in sums):
        interval = max(0.0, interval[0]), min(1.0, interval[1])
    return intervals.mean(sums), interval


def pass_at_k(shapes: Counter[tuple[int, int]]) -> dict[int, Estimate]:
    """The chance that one of k rollouts passes, from how many tasks have each `(graded, passed)`."""
    estimates = {}
    all_fail = dict.fromkeys(shapes, 1.0)  # C(failed, k) / C(graded, k), a factor more for each k
    for k in range(1, max(shapes, default=(0, 0))[0] + 1):
        clusters, rollouts = Counter[tuple[float, int]](), 0
        for (graded, passed), tasks in shapes.items():
            if graded >= k:
                all_fail[graded, passed] *= max(0, graded - passed - k + 1) / (graded - k + 1)
                clusters[1 - all_fail[graded, passed], 1] += tasks
                rollouts += graded * tasks
        estimates[k] = intervals.mean(clusters), intervals.rate_interval(clusters, rollouts)
    return estimates
