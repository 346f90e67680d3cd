"""The figures of a set of results. Their names are the keys of `mimoagent stats --json`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter

import msgspec

from mimoagent.analysis import groups, usage
from mimoagent.analysis.intervals import Interval
from mimoagent.analysis.runs import Manifest, cause_of
from mimoagent.store.result import Result, many_timeouts, mean_parts


class Figures(msgspec.Struct, kw_only=True):
    name: str
    """The run, or the part of it, that the figures are of."""
    models: list[str]
    """The names of its policies."""
    tasks: int
    """Tasks that have a result."""
    rollouts: int
    """Rollouts that have a result: the sum of `graded`, `errors` and `ungraded`."""
    graded: int
    """Rollouts that have a reward."""
    errors: int
    """Rollouts that ended in an error."""
    ungraded: int
    """Rollouts with no reward and no error, as with `--skip-reward`."""
    unrun: int
    """Rollouts that `run.json` expects and that have no result."""
    passed: int
    """Rollouts that passed."""
    score: float | None
    """Passed over all rollouts, with errors and unrun ones as failures."""
    score_interval: Interval | None
    """`[low, high]` at 95%, as are the other intervals. An unfinished run has none."""
    pass_rate: float | None
    """Passed over graded rollouts. It differs from pass@1 only when tasks have unequal numbers of those."""
    pass_rate_interval: Interval | None
    """Its interval."""
    mean_reward: float | None
    """The mean over graded rollouts."""
    mean_reward_interval: Interval | None
    """Its interval."""
    reward_parts: dict[str, float]
    """The mean of each part before its weight, over the graded rollouts that have it."""
    pass_at_k: dict[int, float]
    """For each k, the mean over tasks of 1 - C(failed, k) / C(graded, k)."""
    pass_at_k_interval: dict[int, Interval | None]
    """Its intervals."""
    pass_at_k_left_out: dict[int, int]
    """For each k, the tasks that have fewer graded rollouts and so do not count."""
    groups: dict[str, int]
    """Tasks whose graded rollouts are `all_pass`, `mixed` or `all_fail`."""
    group_shares: dict[str, float]
    """The same as shares."""
    errors_by_cause: dict[str, int]
    """Rollouts by `error_cause`."""
    stop_reasons: dict[str, int]
    """Rollouts by `stop_reason`."""
    flags: dict[str, int]
    """Rollouts by flag."""
    steps: usage.Spread | None
    """The policy's `total`, and per rollout its `mean`, `median`, `p90` and `max`."""
    tokens: usage.Spread | None
    """The same for tokens."""
    tokens_by_role: dict[str, dict[str, int]]
    """Tokens by kind, for the policy, the judge and the simulated user."""
    cost: usage.Cost | None
    """`total`, `per_rollout`, `per_pass`, `by_role`, and the `unpriced_tokens` of models without prices. It
    covers each rollout's last attempt only."""
    seconds: usage.Spread | None
    """As `steps`, for time."""
    seconds_by_phase: dict[str, float]
    """The sums of `start`, `setup`, `model`, `waited` (on the endpoint's failures), `tools` (the rest of the
    agent's time) and `grade`."""
    warnings: list[str]
    """Reasons to doubt the figures, such as many timeouts."""


def figures(name: str, results: Sequence[Result], manifest: Manifest, unrun: int = 0) -> Figures:
    tasks = groups.tally(results).values()
    shapes = Counter(map(attrgetter("graded", "passed"), tasks))
    graded, passed = (sum(shape[part] * count for shape, count in shapes.items()) for part in (0, 1))
    causes = _counted(cause_of(result) for result in results if result.error)
    errors = sum(causes.values())
    ungraded = len(results) - graded - errors

    score, score_interval = groups.rate(map(attrgetter("passed", "rollouts"), tasks))
    if unrun:  # which tasks they belong to is not known, and nor are they a sample
        score, score_interval = passed / (len(results) + unrun), None
    if not graded and (ungraded or not errors):
        score = score_interval = None
    pass_rate, pass_rate_interval = groups.rate(map(attrgetter("passed", "graded"), tasks))
    mean_reward, mean_reward_interval = groups.mean_reward(tasks)

    at_k = groups.pass_at_k(shapes)
    kinds = Counter(task.kind for task in tasks if task.graded)
    group_counts: dict[str, int] = {kind: kinds[kind] for kind in ("all_pass", "mixed", "all_fail")}
    return Figures(
        name=name,
        models=list(_counted(result.model_name_or_path for result in results)),
        tasks=len(tasks),
        rollouts=len(results),
        graded=graded,
        errors=errors,
        ungraded=ungraded,
        unrun=unrun,
        passed=passed,
        score=score,
        score_interval=score_interval,
        pass_rate=pass_rate,
        pass_rate_interval=pass_rate_interval,
        mean_reward=mean_reward,
        mean_reward_interval=mean_reward_interval,
        reward_parts=mean_parts(results),
        pass_at_k={k: value for k, (value, _) in at_k.items() if value is not None},
        pass_at_k_interval={k: interval for k, (_, interval) in at_k.items()},
        pass_at_k_left_out={k: sum(n for (size, _), n in shapes.items() if size < k) for k in at_k},
        groups=group_counts,
        group_shares={kind: count / kinds.total() for kind, count in group_counts.items() if kinds},
        errors_by_cause=causes,
        stop_reasons=_counted(result.stop_reason for result in results),
        flags=_counted(flag for result in results for flag in result.flags),
        steps=usage.spread(result.steps for result in results),
        tokens=usage.spread(result.tokens.get("total_tokens", 0) for result in results),
        tokens_by_role=usage.token_totals(results),
        cost=usage.cost(results, manifest),
        seconds=usage.spread(result.seconds.get("total", 0) for result in results),
        seconds_by_phase=usage.time_by_phase(results),
        warnings=list(filter(None, [many_timeouts(results)])),
    )


def _counted(names: Iterable[str | None]) -> dict[str, int]:
    """The most common first. Ties go by name, so that the order in which rollouts ended does not show."""
    return dict(sorted(Counter(filter(None, names)).items(), key=lambda item: (-item[1], item[0])))
