"""The record of a rollout: every message is appended once, as it happens, and never rewritten.

A reply's request was the messages before it in its segment, with the segment's tools. So whenever history
is rewritten (a subagent, a compaction, a side call), a new segment starts.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from mimoagent.errors import InputError
from mimoagent.trajectory.messages import Message, ToolSchema
from mimoagent.trajectory.storage import FORMAT_VERSION, Folder, from_json, to_json
from mimoagent.trajectory.tokens import TokenDiffer
from mimoagent.trajectory.transcript import render_message

RECORD_FILE = "record.jsonl"

Role = Literal["policy", "side", "judge", "user"]
"""Whose model speaks: the policy, the policy in a call beside the task, the judge, the simulated user."""


@dataclass(eq=False)
class Segment:
    """One conversation that only grows. Add to it through `Recorder.append`."""

    name: str
    agent: str
    role: Role = "policy"
    tools: Sequence[ToolSchema] = ()
    parent: dict[str, Any] | None = None
    """Where it branched off: `segment`, its length `at` the time, a `reason`, maybe a `call_id`."""
    messages: list[Message] = field(default_factory=list)
    notes: list[dict[str, Any]] = field(default_factory=list)
    """One per message: its `time`, and what the model does not see, such as `usage` or `seconds`."""
    differ: TokenDiffer = field(default_factory=TokenDiffer, init=False, repr=False)


class Recorder:
    def __init__(self, folder: Folder | None = None, **header: Any) -> None:
        self.segments: dict[str, Segment] = {}
        self.altered = False
        """Whether masking a secret made the stored messages differ from what the model saw."""
        self._folder = folder or Folder()
        self._write({"type": "start", "format_version": FORMAT_VERSION, "time": _now(), **header})

    def segment(
        self,
        agent: str = "main",
        tools: Sequence[ToolSchema] = (),
        *,
        role: Role = "policy",
        parent: Segment | None = None,
        **link: Any,
    ) -> Segment:
        """Starts a conversation. An agent's first has its name; later ones get `#2`, `#3`, ..."""
        number = 1 + sum(segment.agent == agent for segment in self.segments.values())
        name = agent if number == 1 else f"{agent}#{number}"
        origin = {"segment": parent.name, "at": len(parent.messages), **link} if parent else None
        return self._open(Segment(name, agent, role, list(tools), origin))

    def append(self, segment: Segment, message: Message, **note: Any) -> None:
        note = {"time": _now(), **note}
        self._look_for_secrets(message)
        # A secret cannot be masked in token ids, and anyone could decode them.
        if self.altered and "tokens" in note:
            note["tokens"] = {"error": "the ids are withheld, because the model has seen a secret"}
        segment.messages.append(message)
        segment.notes.append(note)
        if self._folder.path is not None:
            self._write({"type": "message", "segment": segment.name, "message": message, "note": note})
            transcript = f"agent_msgs/{segment.name.replace('/', '_')}.log"
            self._folder.append(transcript, render_message(message, len(segment.messages)))

    def adopt(self, saved: Segment) -> None:
        """Records a segment of an earlier record again, as it was."""
        segment = self._open(Segment(saved.name, saved.agent, saved.role, saved.tools, saved.parent))
        for message, note in zip(saved.messages, saved.notes, strict=True):
            self.append(segment, message, **note)

    def amend(self, segment: Segment, **note: Any) -> None:
        """Adds to the note of the segment's last message, for what happened after it was appended."""
        segment.notes[-1].update(note)
        self._write({"type": "note", "segment": segment.name, "note": note})

    def _open(self, segment: Segment) -> Segment:
        self.segments[segment.name] = segment
        about = {key: getattr(segment, key) for key in ("name", "agent", "role", "tools", "parent")}
        self._write({"type": "segment", **about})
        self._look_for_secrets(segment.tools)
        return segment

    def _look_for_secrets(self, seen: Any) -> None:
        if self._folder.mask and not self.altered:
            text = to_json(seen)
            self.altered = self._folder.mask(text) != text

    def _write(self, event: dict[str, Any]) -> None:
        self._folder.append(RECORD_FILE, to_json(event) + "\n")


def read_record(path: Path) -> tuple[dict[str, Any], dict[str, Segment]]:
    """A record's header and segments, also of a rollout that is running or was killed."""
    header: dict[str, Any] = {}
    segments: dict[str, Segment] = {}
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                break
            try:
                event = from_json(line)
                kind = event.pop("type")
                if kind == "start":
                    header = event
                    check_format_version(header, path)
                elif kind == "segment":
                    segments[event["name"]] = Segment(**event)
                elif kind == "message":
                    segments[event["segment"]].messages.append(event["message"])
                    segments[event["segment"]].notes.append(event["note"])
                elif kind == "note":
                    segments[event["segment"]].notes[-1].update(event["note"])
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise InputError(f"{path}:{number}: not a line of a record: {error!r}") from None
    return header, segments


def check_format_version(data: dict[str, Any], path: Path) -> None:
    version = data.get("format_version", 0)
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise InputError(f"{path}: written in format {version} by a newer mimoagent; upgrade to read it")


def _now() -> float:
    return round(time.time(), 3)
