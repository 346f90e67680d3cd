"""A group as a trainer gets it: results, advantages and token sequences."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from mimoagent.runner.pool.orders import Order
from mimoagent.runner.scheduler import Finished
from mimoagent.store.demands import FOR_TOKENS
from mimoagent.store.result import Result, labels
from mimoagent.trajectory import sequences
from mimoagent.trajectory.sequences import Merges


@dataclass(frozen=True, slots=True)
class Group:
    """The rollouts of one request."""

    request: int
    """The number that `submit` gave."""
    instance_id: str
    results: list[Result]
    """One for each rollout, as are `rewards`, `advantages` and `queued`."""
    advantages: list[float | None]
    """Each reward, less the mean over the group's graded rollouts."""
    sequences: list[dict[str, Any]] = field(repr=False)
    """The rows of `mimoagent export --format tokens`, without `run`."""
    left_out: dict[int, str]
    """Why a rollout has no sequences, by its number."""
    merges: Merges
    """How many turns joined the sequence before them, and where the first did not."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """What the request said of itself."""
    oldest_version: int | None = None
    """The oldest version of the weights that sampled any of it."""
    dropped: str | None = None
    """Why it is not to be trained on: `stale` or `too_few_graded`. It then has no sequences."""
    queued: list[float] = field(default_factory=list, repr=False)
    """The seconds that each rollout waited for its turn."""

    @property
    def rewards(self) -> list[float | None]:
        return [result.reward for result in self.results]

    def without_sequences(self, reason: str) -> "Group":
        left_out = {result.rollout: reason for result in self.results} | self.left_out
        return replace(self, sequences=[], left_out=left_out, dropped=reason)


def rewards_differ(group: Group) -> bool:
    """A group of equal rewards has no advantage to learn from."""
    return len(set(group.rewards) - {None}) > 1


def assemble(order: Order, rollouts: Sequence[Finished], oldest_version: int | None) -> Group:
    """Blocks for as long as it takes to unpack the tokens."""
    results = [msgspec.structs.replace(rollout.result, policy_version=oldest_version) for rollout in rollouts]
    advantages = sequences.advantages([result.reward for result in results])
    group = Group(
        order.request,
        results[0].instance_id,
        results,
        advantages,
        [],
        {},
        Merges(),
        order.metadata,
        oldest_version=oldest_version,
        queued=[rollout.queued for rollout in rollouts],
    )
    for rollout, advantage in zip(rollouts, advantages, strict=True):
        result, merges = rollout.result, Merges()
        why = FOR_TOKENS.refuses(result)
        merged = [] if why else list(sequences.merge(sequences.of_policy(rollout.segments), merges))
        group.merges.add(merges, rollout=result.rollout)
        group.sequences.extend(sequence.row() | labels(result, advantage) for sequence in merged)
        if not merged:
            group.left_out[result.rollout] = why or "no token ids"
    graded = sum(result.reward is not None for result in results)
    return group.without_sequences("too_few_graded") if graded < order.min_graded else group
