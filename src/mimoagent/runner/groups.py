"""A group as a trainer gets it: results, advantages and token sequences."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from mimoagent.runner.scheduler import Finished
from mimoagent.store.result import Result, labels
from mimoagent.trajectory import sequences
from mimoagent.trajectory.sequences import NOT_TRAINABLE, SECRET_MASKED, Merges


@dataclass(frozen=True, slots=True)
class Group:
    """The rollouts of one request."""

    request: int
    instance_id: str
    results: list[Result]
    advantages: list[float | None]
    sequences: list[dict[str, Any]] = field(repr=False)
    """As the rows of `mimoagent export --format tokens`."""
    left_out: dict[int, str]
    """Why a rollout has no sequences, by its number."""
    merges: Merges

    @property
    def rewards(self) -> list[float | None]:
        return [result.reward for result in self.results]


def assemble(request: int, rollouts: Sequence[Finished]) -> Group:
    """Blocks for as long as it takes to unpack the tokens."""
    results = [rollout.result for rollout in rollouts]
    advantages = sequences.advantages([result.reward for result in results])
    group = Group(request, results[0].instance_id, results, advantages, [], {}, Merges())
    for rollout, advantage in zip(rollouts, advantages, strict=True):
        result, merges = rollout.result, Merges()
        unfit = (flag for flag in (SECRET_MASKED, NOT_TRAINABLE) if flag in result.flags)
        why = "no reward" if result.reward is None else next(unfit, None)
        merged = [] if why else list(sequences.merge(sequences.of_policy(rollout.segments), merges))
        group.merges.add(merges, rollout=result.rollout)
        group.sequences.extend(sequence.row() | labels(result, advantage) for sequence in merged)
        if not merged:
            group.left_out[result.rollout] = why or "no token ids"
    return group
