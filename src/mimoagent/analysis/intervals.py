"""95% intervals. The rollouts of a task are not independent, so tasks are what is taken to be sampled."""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist, fmean

Interval = tuple[float, float]
Clusters = Mapping[tuple[float, int], int]
"""How many tasks have each sum of values and number of values."""

_Z = NormalDist().inv_cdf(0.975)
# With so few degrees of freedom the series below is not exact enough.
_SMALL_T = (12.706205, 4.302653, 3.182446, 2.776445, 2.570582, 2.446912, 2.364624, 2.306004, 2.262157)


def t_quantile(freedom: int) -> float:
    """The 97.5th percentile of Student's t, by the Cornish-Fisher series."""
    if freedom <= len(_SMALL_T):
        return _SMALL_T[freedom - 1]
    z = _Z
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return math.fsum(term / freedom**power for power, term in enumerate(terms))


def mean(clusters: Clusters) -> float | None:
    total = math.fsum(total * tasks for (total, _), tasks in clusters.items())
    return total / _size(clusters) if clusters else None


def mean_interval(clusters: Clusters) -> Interval | None:
    """Student's interval with the cluster-robust standard error. One task gives none."""
    centre, tasks = mean(clusters), sum(clusters.values())
    if centre is None or tasks < 2:
        return None
    residuals = (math.sqrt(count) * (total - centre * size) for (total, size), count in clusters.items())
    error = math.sqrt(tasks / (tasks - 1)) * math.hypot(*residuals) / _size(clusters)
    margin = t_quantile(tasks - 1) * error
    return centre - margin, centre + margin


def rate_interval(clusters: Clusters, rollouts: int) -> Interval | None:
    """Wilson's interval, for as many independent trials as would be as precise as these tasks.

    Unlike Student's it stays within 0 and 1, and does not shrink to a point when everything passes. The
    trials are no fewer than if each task's rollouts always agreed, and no more than the rollouts.
    """
    rate, student = mean(clusters), mean_interval(clusters)
    if rate is None or student is None:
        return None
    trials = _size(clusters) ** 2 / sum(size**2 * tasks for (_, size), tasks in clusters.items())
    if 0 < rate < 1:
        variance = ((student[1] - rate) / _Z) ** 2
        # Room for one more all-or-nothing task, since a few tasks often miss the rare hard or easy one.
        variance += rate * (1 - rate) / sum(clusters.values()) ** 2
        trials = max(trials, min(rollouts, rate * (1 - rate) / variance))
    pull = _Z**2 / trials
    centre = (rate + pull / 2) / (1 + pull)
    half = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4) / (1 + pull)
    return centre - half if rate > 0 else 0.0, centre + half if rate < 1 else 1.0


def paired_interval(changes: Sequence[float]) -> Interval:
    """Student's interval for the mean change, after adding a task that rose and one that fell.

    Both move by the mean size of the real moves. Without them, four lucky tasks in a hundred would count as
    a real gain, and runs that happen to agree would seem certain to be equal.
    """
    move = fmean([abs(change) for change in changes if change] or [1.0])
    padded = [*changes, move, -move]
    centre, count = fmean(padded), len(padded)
    error = math.hypot(*(change - centre for change in padded)) / math.sqrt(count * (count - 1))
    margin = t_quantile(count - 1) * error
    return centre - margin, centre + margin


def unpaired_interval(
    before: float, around_before: Interval, after: float, around_after: Interval
) -> Interval:
    """Newcombe's interval for `after - before`, from the interval of each."""
    below = math.hypot(after - around_after[0], around_before[1] - before)
    above = math.hypot(around_after[1] - after, before - around_before[0])
    return after - before - below, after - before + above


def _size(clusters: Clusters) -> int:
    return sum(size * tasks for (_, size), tasks in clusters.items())
