"""What is derived from a record's segments: the conversations, and counts over them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import xxhash

from mimoagent.trajectory.messages import Message, Usage, text_of
from mimoagent.trajectory.recorder import Role, Segment

Segments = Mapping[str, Segment]
POLICY_ROLES: tuple[Role, ...] = ("policy", "side")


def conversations(segments: Segments) -> dict[str, Any]:
    """`trajs` of traj.json: exactly what a trainer needs, and nothing else."""
    return {
        name: {"messages": segment.messages, "tools": segment.tools, "tool_choice": "auto"}
        for name, segment in segments.items()
    }


def annotations(segments: Segments) -> dict[str, Any]:
    """`segments` of traj.json: the rest of the record."""
    return {
        name: {"agent": segment.agent, "role": segment.role, "parent": segment.parent, "notes": segment.notes}
        for name, segment in segments.items()
    }


def main_conversation(segments: Segments) -> list[Message]:
    """Each message of the policy's main agent once, across its compactions."""
    policy = [segment for segment in segments.values() if segment.role == "policy"]
    return [
        message
        for segment in policy
        if segment.agent == policy[0].agent
        for message, note in zip(segment.messages, segment.notes, strict=True)
        if segment is policy[0] or not note.get("copied")
    ]


def model_calls(segments: Segments, roles: Iterable[Role] = POLICY_ROLES) -> Iterator[dict[str, Any]]:
    """The note of each reply that a model gave. A reply copied into a later segment has no usage."""
    for segment in segments.values():
        if segment.role in roles:
            yield from (note for note in segment.notes if "usage" in note)


def model_stats(segments: Segments, roles: Iterable[Role] = POLICY_ROLES) -> dict[str, int]:
    usages = [Usage(**note["usage"]) for note in model_calls(segments, roles)]
    total = sum(usages, Usage())
    return {"api_calls": len(usages), **total.as_dict(), "total_tokens": total.total_tokens}


def other_stats(segments: Segments) -> dict[str, dict[str, int]]:
    """`model_stats` for each role that is not the policy's."""
    roles = {segment.role for segment in segments.values()} - set(POLICY_ROLES)
    return {role: model_stats(segments, [role]) for role in sorted(roles)}


def nested_calls(note: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The calls that scripts made, as far as they are recorded with this message."""
    return [*note.get("nested", ()), *note.get("nested_late", ())]


def fenced_call(message: Mapping[str, Any], note: Mapping[str, Any]) -> dict[str, Any] | None:
    """The command that this user turn is the output of, if the agent writes its commands as text."""
    return next(iter(note.get("nested", ())), None) if message["role"] == "user" else None


def blocked_calls(segments: Segments) -> list[dict[str, str]]:
    """The guard's hits: `tool`, `field`, `value`, `pattern` and `segment`."""
    return [
        {**call["blocked"], "segment": segment.name}
        for segment in segments.values()
        for note in segment.notes
        for call in (note, *nested_calls(note))
        if "blocked" in call
    ]


def tool_calls(segments: Segments) -> dict[str, dict[str, int]]:
    """How often each agent called each tool."""
    counts: dict[str, Counter[str]] = {}
    for segment in segments.values():
        for message, note in zip(segment.messages, segment.notes, strict=True):
            if "usage" in note and segment.role == "policy":
                for call in message.get("tool_calls") or ():
                    counts.setdefault(segment.agent, Counter())[call["function"].get("name") or ""] += 1
            for call in nested_calls(note):
                counts.setdefault(segment.agent, Counter())[call["name"]] += 1
    return {agent: dict(counter) for agent, counter in counts.items()}


def tool_call_errors(segments: Segments) -> dict[str, list[bool]]:
    """Per conversation, keyed by a hash of its opening: whether each assistant turn had a malformed call."""
    errors: dict[str, list[bool]] = {}
    for segment in segments.values():
        if segment.role != "policy":
            continue
        turns: list[bool] = []
        for message, note in zip(segment.messages, segment.notes, strict=True):
            if message["role"] == "assistant":
                turns.append(False)
            elif note.get("malformed") and turns:
                turns[-1] = True
        opening = "".join(text_of(message) for message in segment.messages[:2])
        key = xxhash.xxh64_hexdigest(opening.encode(errors="replace"))
        # Segments after a compaction can begin alike, so a key that is taken gets the segment's name.
        errors[f"{key}:{segment.name}" if key in errors else key] = turns
    return errors
