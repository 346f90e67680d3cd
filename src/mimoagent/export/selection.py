"""Which rollouts and segments an export takes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from mimoagent.store.demands import peers_key
from mimoagent.store.result import Result
from mimoagent.store.saved import SavedRollout
from mimoagent.trajectory.recorder import Segment
from mimoagent.trajectory.sequences import advantages


@dataclass(frozen=True, kw_only=True)
class Filters:
    """Flags, configs and agents are shell patterns."""

    min_reward: float | None = None
    best_of_group: bool = False
    rewards_differ: bool = False
    with_flags: Sequence[str] = ()
    without_flags: Sequence[str] = ()
    configs: Sequence[str] = ()
    agents: Sequence[str] = ()
    roles: Sequence[str] = ()
    """If empty, the format decides."""
    keep_ungraded: bool = False
    token_ids: bool = False

    def refuses(self, result: Result) -> str | None:
        if self.configs and not _matching([result.config], self.configs):
            return "another --config"
        if result.reward is None and (self.min_reward is not None or self.best_of_group):
            return "no reward"
        if self.min_reward is not None and (result.reward or 0) < self.min_reward:
            return "below --min-reward"
        if flag := _matching(result.flags, self.without_flags):
            return flag
        if self.with_flags and not _matching(result.flags, self.with_flags):
            return "no --with-flag"
        return None

    def refuses_segment(self, segment: Segment) -> str | None:
        if self.agents and not _matching([segment.agent], self.agents):
            return "another --agent"
        return None


def select(
    group: list[SavedRollout], filters: Filters, unfit: Callable[[Result], str | None]
) -> Iterator[tuple[SavedRollout, float | None, str | None]]:
    """Each rollout with its advantage, and why it is left out, if it is.

    Only rollouts of the same config and the same version of the task are compared, and no filter changes
    an advantage.
    """
    alike: dict[object, list[SavedRollout]] = {}
    for rollout in group:
        alike.setdefault(peers_key(rollout.result), []).append(rollout)
    for peers in alike.values():
        results = [rollout.result for rollout in peers]
        rewards = [result.reward for result in results]
        reasons = [unfit(result) or filters.refuses(result) for result in results]
        if filters.rewards_differ and len(set(rewards) - {None}) < 2:
            reasons = [reason or "the group's rewards are equal" for reason in reasons]
        if filters.best_of_group:
            left = [index for index, reason in enumerate(reasons) if not reason]
            for index in sorted(left, key=lambda index: -(rewards[index] or 0))[1:]:
                reasons[index] = "not the best of its group"
        yield from zip(peers, advantages(rewards), reasons, strict=True)


def _matching(names: Iterable[str], patterns: Sequence[str]) -> str | None:
    return next((name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)), None)
