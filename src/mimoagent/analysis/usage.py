"""What rollouts used: steps, tokens, money and time."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from mimoagent.analysis.runs import Manifest
from mimoagent.store.result import Result

_KINDS = ("input", "output", "cache_read", "cache_creation")
_MODEL_BLOCKS = {
    "policy": ("model",),
    "judge": ("environment", "judge_agent", "model"),
    "user": ("user_agent", "model"),
}


class Spread(msgspec.Struct):
    """Of one number per rollout."""

    total: float
    mean: float
    median: float
    p90: float
    max: float


class Cost(msgspec.Struct):
    """In dollars."""

    total: float
    per_rollout: float
    per_pass: float | None
    by_role: dict[str, float]
    unpriced_tokens: int


def spread(values: Iterable[float]) -> Spread | None:
    ordered = sorted(values)
    if not ordered or not ordered[-1]:
        return None
    total = sum(ordered)
    return Spread(total, total / len(ordered), _quantile(ordered, 0.5), _quantile(ordered, 0.9), ordered[-1])


def token_totals(results: Sequence[Result]) -> dict[str, dict[str, int]]:
    """By role, then by kind."""
    roles = defaultdict[str, list[dict[str, int]]](list, policy=[result.tokens for result in results])
    for result in results:
        for role, tokens in result.other_tokens.items():
            roles[role].append(tokens)
    return {role: {kind: _sum(counts, f"{kind}_tokens") for kind in _KINDS} for role, counts in roles.items()}


def cost(results: Sequence[Result], manifest: Manifest) -> Cost | None:
    """None unless a config gives prices."""
    configs = {digest: used.config for digest, used in manifest.configs.items()}
    if not any(_prices(config, role) for config in configs.values() for role in _MODEL_BLOCKS):
        return None
    by_config = defaultdict[str, list[Result]](list)
    for result in results:
        by_config[result.config_digest].append(result)
    dollars, unpriced = defaultdict[str, float](float), 0
    for digest, own in by_config.items():
        for role, tokens in token_totals(own).items():
            if prices := _prices(configs.get(digest, {}), role):
                dollars[role] += sum(tokens[kind] * prices[kind] for kind in _KINDS) / 1e6
            else:
                unpriced += sum(tokens.values())
    if not dollars:
        return None
    total, passes = sum(dollars.values()), sum(result.passed is True for result in results)
    return Cost(total, total / len(results), total / passes if passes else None, dict(dollars), unpriced)


def time_by_phase(results: Sequence[Result]) -> dict[str, float]:
    """Seconds over all rollouts. Subagents' model calls can overlap, so they are cut to the agent's time."""
    timed = [result.seconds for result in results if result.seconds]
    model = sum([min(seconds.get("model", 0), seconds.get("agent", 0)) for seconds in timed])
    waited = min(model, _sum(timed, "waited"))
    phases = {
        "start": _sum(timed, "start"),
        "setup": _sum(timed, "setup"),
        "model": model - waited,
        "waited": waited,
        "tools": _sum(timed, "agent") - model,
        "grade": _sum(timed, "grade"),
    }
    return {phase: round(seconds, 3) for phase, seconds in phases.items()} if timed else {}


def _sum(mappings: Sequence[Mapping[str, Any]], key: str) -> Any:
    return sum([mapping.get(key, 0) for mapping in mappings])


def _prices(config: Any, role: str) -> dict[str, float] | None:
    try:
        for key in (*_MODEL_BLOCKS[role], "prices"):
            config = config[key]
        return {kind: float(config.get(kind, config["input"])) for kind in _KINDS}
    except (LookupError, TypeError, ValueError, AttributeError):
        return None


def _quantile(ordered: Sequence[float], share: float) -> float:
    position = share * (len(ordered) - 1)
    low, high = ordered[math.floor(position)], ordered[math.ceil(position)]
    return low + (high - low) * (position % 1)
