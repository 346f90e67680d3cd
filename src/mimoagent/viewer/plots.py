"""Histograms of a run, split by outcome. Each bar's bounds are a filter that the table understands."""

import bisect
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from mimoagent.analysis.runs import outcome_of
from mimoagent.runner.result import Result

_BARS = 20
MEASURES: dict[str, Callable[[Result], float | None]] = {
    "reward": lambda result: result.reward,
    "steps": lambda result: result.steps if result.tokens or result.steps else None,
    "tokens": lambda result: result.tokens.get("total_tokens"),
    "seconds": lambda result: result.seconds.get("total"),
}


def histograms(results: Sequence[Result]) -> dict[str, list[dict[str, Any]]]:
    outcomes = [outcome_of(result) for result in results]
    return {
        name: _histogram(Counter(zip(map(MEASURES[name], results), outcomes, strict=True)), name)
        for name in ("reward", "steps", "seconds")
    }


def _histogram(counts: Counter[tuple[float | None, Any]], measure: str) -> list[dict[str, Any]]:
    values = [value for value, _ in counts if value is not None and math.isfinite(value)]
    if not values:
        return []
    low, high = min(0, *values), max(values)
    if measure == "reward":
        high, width = max(high, 1), _round_width(2 * (max(high, 1) - low) / _BARS)
    else:
        width = _round_width(max((high - low) / _BARS, 1 if measure == "steps" else 0.001))
    edges = [round(n * width, 9) for n in range(math.floor(low / width), math.floor(high / width) + 3)]
    bars = [Counter[str]() for _ in range(bisect.bisect_right(edges, high))]
    for (value, outcome), count in counts.items():
        if value is not None and math.isfinite(value):
            bars[max(0, bisect.bisect_right(edges, value) - 1)][outcome] += count
    return [{"from": edges[n], "to": edges[n + 1], "counts": bar} for n, bar in enumerate(bars)]


def _round_width(least: float) -> float:
    scale = 10.0 ** math.floor(math.log10(least))
    return next(step * scale for step in (1, 2, 5, 10) if step * scale >= least)
