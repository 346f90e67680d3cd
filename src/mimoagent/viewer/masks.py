"""The loss mask: the sequences that `mimoagent export` makes of a rollout, and what is trained on in each."""

from collections.abc import Mapping
from typing import Any

from mimoagent.trajectory import sequences
from mimoagent.trajectory.messages import text_of
from mimoagent.trajectory.recorder import Segment
from mimoagent.trajectory.tokens import WIDTH, unpack
from mimoagent.viewer.conversation import item_id


def loss_masks(segments: Mapping[str, Segment]) -> dict[str, Any]:
    policy, merges = sequences.of_policy(segments), sequences.Merges()
    found = []
    for agent in dict.fromkeys(segment.agent for segment in policy):
        own = [segment for segment in policy if segment.agent == agent]
        sources = (
            {"item": item_id(segment.name, index), "text": text_of(segment.messages[index])}
            for segment in own
            for index, note in enumerate(segment.notes)
            if "sampled" in note.get("tokens", ())
        )
        for sequence in sequences.merge(own, merges):
            replies = [
                {
                    "start": start,
                    "ids": unpack(sequence.packed[start * WIDTH : (start + len(logprobs)) * WIDTH]),
                    "logprobs": logprobs,
                    **next(sources),
                }
                for start, logprobs in sequence.replies
            ]
            length = len(sequence.packed) // WIDTH
            found.append({"segment": sequence.segment.name, "length": length, "replies": replies})
    return {"sequences": found, "merges": merges, "errors": sequences.token_errors(policy)}
