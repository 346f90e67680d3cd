"""Histograms of a run, split by outcome. Each bar's bounds are a filter that the table understands."""

import itertools
import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mimoagent.analysis.runs import outcome_of
from mimoagent.store.result import Result

_BARS = 20
MEASURES: dict[str, Callable[[Result], float | None]] = {
    "reward": lambda result: result.reward,
    "steps": lambda result: result.steps if result.tokens or result.steps else None,
    "tokens": lambda result: result.tokens.get("total_tokens"),
    "seconds": lambda result: result.seconds.get("total"),
}


def histograms(results: Sequence[Result]) -> dict[str, list[dict[str, Any]]]:
    by_outcome = defaultdict[str, list[Result]](list)
    for result in results:
        by_outcome[outcome_of(result)].append(result)
    return {name: _histogram(name, by_outcome) for name in ("reward", "steps", "seconds")}


def _histogram(measure: str, by_outcome: Mapping[str, Sequence[Result]]) -> list[dict[str, Any]]:
    values = {
        outcome: sorted(v for v in map(MEASURES[measure], results) if v is not None and math.isfinite(v))
        for outcome, results in by_outcome.items()
    }
    everything = sorted(itertools.chain(*values.values()))
    if not everything:
        return []

    def bar(low: float, high: float) -> dict[str, Any]:
        counts = {name: bisect_left(own, high) - bisect_left(own, low) for name, own in values.items()}
        return {"from": low, "to": high if high < math.inf else None, "counts": counts}

    return [bar(*bounds) for bounds in itertools.pairwise(_edges(measure, everything))]


def _edges(measure: str, ordered: Sequence[float]) -> list[float]:
    """Stragglers share an open last bar, or one of them would squeeze all others into the first."""
    low = min(0, ordered[0])
    if measure == "reward":
        high = max(1, ordered[-1])
        width = round_width(2 * (high - low) / _BARS)
    else:
        high = min(ordered[-1], 2 * ordered[(len(ordered) - 1) * 98 // 100])
        least = max((high - low) / _BARS, 1 if measure == "steps" else 0.001)
        unit = 60 if measure == "seconds" and least > 10 else 1
        width = unit * round_width(least / unit)
    edges = [round(n * width, 9) for n in range(math.floor(low / width), math.floor(high / width) + 3)]
    edges = edges[: bisect_right(edges, high) + 1]
    return [*edges, math.inf] if ordered[-1] >= edges[-1] else edges


def round_width(least: float) -> float:
    scale = 10.0 ** math.floor(math.log10(least))
    return next(step * scale for step in (1, 2, 5, 10) if step * scale >= least)
