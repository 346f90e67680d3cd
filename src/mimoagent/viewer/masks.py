"""The loss mask: the rows that the `tokens` export makes of a rollout, or why it makes none."""

from collections.abc import Iterator, Sequence
from typing import Any

from mimoagent.errors import InputError
from mimoagent.store.demands import DAMAGED, FOR_TOKENS, NO_SEGMENT
from mimoagent.store.saved import SavedRollout, damage_in
from mimoagent.trajectory import sequences
from mimoagent.trajectory.recorder import Segment
from mimoagent.trajectory.tokens import WIDTH, unpack
from mimoagent.viewer.conversation import Json, separate_items

Place = tuple[Segment, int]


def loss_masks(rollout: SavedRollout) -> Json:
    try:
        with damage_in(rollout.path):
            return _masks(rollout)
    except InputError as error:
        return left_out(FOR_TOKENS.refuses(rollout.result) or DAMAGED, [str(error)])


def left_out(reason: str, details: Sequence[str] = ()) -> Json:
    return {"left_out": reason, "details": list(dict.fromkeys(details)), "sequences": []}


def _masks(rollout: SavedRollout) -> Json:
    trajectory = rollout.trajectory()
    segments = trajectory.segments if trajectory else {}
    if reason := FOR_TOKENS.refuses(rollout.result):
        return left_out(reason, sequences.token_errors(sequences.of_policy(segments)))
    refusals = {name: FOR_TOKENS.refuses_segment(segment) for name, segment in segments.items()}
    details = [f"{name}: {reason}" for name, reason in refusals.items() if reason]
    chosen = [segment for name, segment in segments.items() if not refusals[name]]
    if not chosen:
        return left_out(NO_SEGMENT, details)
    merges, places = sequences.Merges(), _replies(chosen)
    found = [
        {
            "segment": sequence.segment.name,
            "length": len(sequence.packed) // WIDTH,
            "blocks": list(_blocks(sequence, places)),
        }
        for sequence in sequences.merge(chosen, merges)
    ]
    items = {segment.name: separate_items(segment) for segment in chosen}
    return {"left_out": None, "details": details, "sequences": found, "merges": merges, "items": items}


def _replies(segments: Sequence[Segment]) -> Iterator[Place]:
    """In the order in which they are merged: an agent at a time."""
    for agent in dict.fromkeys(segment.agent for segment in segments):
        for segment in (segment for segment in segments if segment.agent == agent):
            yield from ((segment, index) for index, note in enumerate(segment.notes) if "usage" in note)


def _blocks(sequence: sequences.TokenSequence, places: Iterator[Place]) -> Iterator[dict[str, Any]]:
    """Context and replies in turn, each with the range of its segment's messages that it was made of."""
    end = 0
    for start, logprobs in sequence.replies:
        segment, index = next(places)
        first = index if end else 0
        while first and segment.messages[first - 1]["role"] != "assistant":
            first -= 1
        if start > end:
            yield {"start": end, "size": start - end, "segment": segment.name, "messages": (first, index)}
        end = start + len(logprobs)
        yield {
            "start": start,
            "size": len(logprobs),
            "segment": segment.name,
            "messages": (index, index + 1),
            "ids": unpack(sequence.packed[start * WIDTH : end * WIDTH]),
            "logprobs": logprobs,
        }
