"""Where a rollout's time went, in seconds from its start."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from mimoagent.trajectory.recorder import Segment
from mimoagent.trajectory.views import POLICY_ROLES
from mimoagent.viewer.conversation import item_id

Span = tuple[str, float, float, str, str]
"""Its kind, start and end, the item that it belongs to, and the tools that it called."""
_PHASES = ("start", "setup", "agent", "grade")


def timeline(
    segments: Mapping[str, Segment], seconds: Mapping[str, float], started: float | None
) -> list[dict[str, Any]]:
    """A lane of phases, then one per agent. Only the policy's time `counts` towards the totals."""
    times = [note["time"] for segment in segments.values() for note in segment.notes if "time" in note]
    if started is None:
        started = min(times, default=0) - seconds.get("start", 0) - seconds.get("setup", 0)
    lanes = defaultdict[str, list[Span]](list)
    worked_until = 0.0
    for segment in segments.values():
        spans = list(_spans(segment, started))
        lanes[segment.agent] += spans
        if segment.role in POLICY_ROLES:
            worked_until = max([worked_until, *(span[2] for span in spans)])
    named = [("phases", _phases(seconds, worked_until)), *lanes.items()]
    others = {segment.agent for segment in segments.values() if segment.role not in POLICY_ROLES}
    return [{"name": name, "spans": spans, "counts": name not in others} for name, spans in named if spans]


def _phases(seconds: Mapping[str, float], worked_until: float) -> list[Span]:
    """Only their lengths are saved. A wait for a slot to start in is in none of them, and comes first."""
    at = max(0.0, worked_until - sum(seconds.get(phase, 0) for phase in _PHASES[:3]))
    spans: list[Span] = [("queued", 0, at, "", "")] if seconds and at > worked_until / 50 else []
    for phase in _PHASES:
        if length := seconds.get(phase):
            spans.append((phase, at, at + length, "", ""))
            at += length
    return spans


def _spans(segment: Segment, started: float) -> Iterator[Span]:
    """A step's results are recorded together, so its tools get one span, from the reply to the last."""
    tools: Span | None = None
    for index, (message, note) in enumerate(zip(segment.messages, segment.notes, strict=True)):
        if "time" not in note or note.get("copied"):
            continue
        end, item = round(note["time"] - started, 3), item_id(segment.name, index)
        if message["role"] == "tool" and tools:
            tools = ("tools", tools[1], end, *tools[3:])
        elif "usage" in note:
            if tools and tools[2] > tools[1]:
                yield tools
            start = round(end - note.get("seconds", 0), 3)
            if waited := note.get("waited", 0):
                yield "waited", start, start + waited, item, ""
            yield "model", start + waited, end, item, ""
            names = (str(call["function"].get("name")) for call in message.get("tool_calls") or ())
            tools = ("tools", end, end, item, ", ".join(names))
    if tools and tools[2] > tools[1]:
        yield tools
