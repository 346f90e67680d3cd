"""A rollout's calls as training sequences, in which each sampled token has exactly the context that it had.

A call joins the sequence of the agent's call before it only if its prompt starts with that whole sequence.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import mean
from typing import Any

from mimoagent.trajectory.recorder import Segment
from mimoagent.trajectory.tokens import WIDTH, PackedCall, read_calls, shared_start, span, unpack

NOT_TRAINABLE = "not_trainable"
"""The flag of a rollout in which a call of the policy lacks exact token ids."""
SECRET_MASKED = "secret_masked"
_SHOWN = 8 * WIDTH


@dataclass(slots=True)
class TokenSequence:
    segment: Segment
    """Where it begins."""
    packed: bytes = b""
    replies: list[tuple[int, list[float]]] = field(default_factory=list)
    """Where each starts, and its logprobs."""
    policy_versions: Sequence[int] = ()
    """The oldest and the newest that sampled any of it."""

    def add(self, call: PackedCall) -> None:
        self.packed = call.prompt + call.sampled
        self.replies.append((len(call.prompt) // WIDTH, call.logprobs))
        self.policy_versions = span([*self.policy_versions, *call.policy_versions])

    def row(self) -> dict[str, Any]:
        ids = unpack(self.packed)
        mask, logprobs = [0] * len(ids), [0.0] * len(ids)
        for start, sampled in self.replies:
            mask[start : start + len(sampled)] = [1] * len(sampled)
            logprobs[start : start + len(sampled)] = sampled
        return {
            "input_ids": ids,
            "loss_mask": mask,
            "logprobs": logprobs,
            "policy_versions": list(self.policy_versions),
            **whose(self.segment),
        }


@dataclass(slots=True)
class Merges:
    turns: int = 0
    """The calls that followed another of the same agent."""
    merged: int = 0
    first_difference: dict[str, Any] | None = None

    def add(self, other: "Merges", **where: Any) -> None:
        self.turns += other.turns
        self.merged += other.merged
        if other.first_difference and not self.first_difference:
            self.first_difference = {**where, **other.first_difference}


def merge(segments: Iterable[Segment], merges: Merges) -> Iterator[TokenSequence]:
    """Each sequence once it is complete. `merges` is kept up to date."""
    agents: dict[str, list[Segment]] = {}
    for segment in segments:
        agents.setdefault(segment.agent, []).append(segment)
    for own in agents.values():
        yield from _merge_agent(own, merges)


def _merge_agent(segments: list[Segment], merges: Merges) -> Iterator[TokenSequence]:
    sequence = None
    for segment in segments:
        for call in read_calls(segment.notes):
            merges.turns += sequence is not None
            if sequence is None:
                sequence = TokenSequence(segment)
            elif call.prompt.startswith(sequence.packed):
                merges.merged += 1
            else:
                merges.first_difference = merges.first_difference or _difference(sequence, segment, call)
                yield sequence
                sequence = TokenSequence(segment)
            sequence.add(call)
    if sequence:
        yield sequence


def _difference(sequence: TokenSequence, segment: Segment, call: PackedCall) -> dict[str, Any]:
    at = shared_start(sequence.packed, call.prompt)
    in_reply = any(0 <= at // WIDTH - start < len(logprobs) for start, logprobs in sequence.replies)
    return {
        "segment": segment.name,
        "message": call.message,
        "position": at // WIDTH,
        "within": "reply" if in_reply else "prompt",
        "was": unpack(sequence.packed[at : at + _SHOWN]),
        "now": unpack(call.prompt[at : at + _SHOWN]),
    }


def whose(segment: Segment) -> dict[str, str]:
    return {"agent": segment.agent, "segment": segment.name, "role": segment.role}


def of_policy(segments: Mapping[str, Segment]) -> list[Segment]:
    return [segment for segment in segments.values() if segment.role == "policy"]


def token_errors(segments: Iterable[Segment]) -> list[str]:
    return [note["error"] for note in _token_notes(segments) if "error" in note]


def count_merges(segments: Sequence[Segment]) -> Merges | None:
    """How many turns join the sequence before them, or None if no ids were captured."""
    merges = Merges()
    return merges if sum(1 for _ in merge(segments, merges)) else None


def _token_notes(segments: Iterable[Segment]) -> Iterator[dict[str, Any]]:
    return (note["tokens"] for segment in segments for note in segment.notes if "tokens" in note)


def advantages(rewards: Sequence[float | None]) -> list[float | None]:
    """Each reward less the mean of those that exist. The mean is exact, so equal rewards give exactly 0."""
    graded = [reward for reward in rewards if reward is not None]
    baseline = mean(graded) if graded else 0.0
    return [None if reward is None else reward - baseline for reward in rewards]
