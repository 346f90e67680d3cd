"""Finds text in conversations, as a terminal would show it.

What is searched: each message's content and reasoning, each call's name and the values of its arguments, and
the calls that scripts made. Tool definitions are not, nor the copy of a message in a later segment.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import stringzilla

from mimoagent.analysis.outline import Outline, outlines, places
from mimoagent.analysis.sieve import Sieve
from mimoagent.errors import InputError
from mimoagent.store.saved import SavedRollout, damage_in
from mimoagent.trajectory.messages import text_of
from mimoagent.trajectory.recorder import RECORD_FILE, Segment
from mimoagent.trajectory.storage import from_json
from mimoagent.trajectory.terminal import plain
from mimoagent.trajectory.views import fenced_call, nested_calls

Part = Literal["content", "reasoning", "call"]
Event = dict[str, Any]
"""A line of a record."""
_CHARS_AROUND = 80


class Match(msgspec.Struct, frozen=True):
    """A line of text that holds the pattern."""

    segment: str
    index: int
    """Of the message in its segment, from 0."""
    step: int
    """How many replies its agent had given, with this one. The prompt is in step 0."""
    role: str
    part: Part
    tool: str | None
    """The one that was called, or that answered."""
    excerpt: str
    span: tuple[int, int]
    """Where in the excerpt the pattern is."""


class _Hit(NamedTuple):
    role: str
    part: Part
    tool: str | None
    excerpt: str
    span: tuple[int, int]


class Search:
    def __init__(
        self,
        pattern: str,
        *,
        regex: bool = False,
        match_case: bool = False,
        roles: Collection[str] = (),
        tools: Collection[str] = (),
    ) -> None:
        if not pattern:
            raise InputError("the text to search for is empty")
        try:
            flags = re.MULTILINE | (re.NOFLAG if match_case else re.IGNORECASE)
            self._pattern = re.compile(pattern if regex else re.escape(pattern), flags)
        except (re.error, OverflowError) as error:
            raise InputError(f"{pattern!r} is not a regular expression: {error}") from None
        self._sieve = Sieve("" if regex else pattern)
        self._lowered = pattern.lower() if pattern.isascii() and not regex else ""
        self._roles, self._tools = roles, {tool.lower() for tool in tools}

    def in_rollout(
        self, rollout: SavedRollout, check: Callable[[Path], object] = lambda path: None
    ) -> list[Match]:
        """It may still be running. `check` is called before a file is read. Raises `InputError`."""
        path = rollout.path / RECORD_FILE
        check(path)
        try:
            record = path.read_bytes()
        except FileNotFoundError:  # The original writes no record.
            check(path := rollout.path / rollout.trajectory_file)
            trajectory = rollout.trajectory()
            with damage_in(path):
                return self.in_segments(trajectory.segments) if trajectory else []
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}") from None
        with damage_in(path):
            return self._in_record(record)

    def in_segments(self, segments: Mapping[str, Segment]) -> list[Match]:
        events = list(_events(segments.values()))
        hits = {number: found for number, event in enumerate(events) if (found := self._hits(event))}
        return self._matches(hits, msgspec.convert(events, list[Outline]))

    def _in_record(self, record: bytes) -> list[Match]:
        hits: dict[int, list[_Hit]] = {}
        number, counted = -1, 0
        for start, end in self._sieve.lines(record):
            if found := self._hits(from_json(record[start:end])):
                number, counted = number + stringzilla.count(record, b"\n", counted, end), end
                hits[number] = found
        return self._matches(hits, outlines(record[:counted])) if hits else []

    def _hits(self, event: Event) -> list[_Hit]:
        return [
            _Hit(role, part, tool, *excerpt)
            for role, part, tool, text in _texts(event)
            if not self._roles or role in self._roles
            for excerpt in self._excerpts(plain(text))
        ]

    def _excerpts(self, text: str) -> Iterator[tuple[str, tuple[int, int]]]:
        if self._lowered not in text.lower():  # This is ten times as fast as a pattern that ignores case.
            return
        position = 0
        while position < len(text) and (found := self._pattern.search(text, position)):
            start, end = found.span()
            line_end = text.find("\n", max(start, end - 1))
            line_end = len(text) if line_end < 0 else line_end
            first = max(text.rfind("\n", 0, start) + 1, start - _CHARS_AROUND)
            yield text[first : max(end, min(line_end, end + _CHARS_AROUND))], (start - first, end - first)
            position = line_end + 1

    def _matches(self, hits: Mapping[int, list[_Hit]], lines: list[Outline]) -> list[Match]:
        """`hits` are by the number of their line."""
        matches = (
            Match(*place[:3], hit.role, hit.part, hit.tool or place.answered, hit.excerpt, hit.span)
            for number, place in places(lines, hits)
            for hit in hits[number]
        )
        return [match for match in matches if not self._tools or str(match.tool).lower() in self._tools]


def _events(segments: Iterable[Segment]) -> Iterator[Event]:
    for segment in segments:
        yield {"type": "segment", "name": segment.name, "agent": segment.agent, "role": segment.role}
        for message, note in zip(segment.messages, segment.notes, strict=True):
            yield {"type": "message", "segment": segment.name, "message": message, "note": note}


def _texts(event: Event) -> Iterator[tuple[str, Part, str | None, str]]:
    """Each text of an event, after its role, its part and its tool."""
    message, note = event.get("message"), event.get("note") or {}
    if note.get("copied"):
        return
    if message:
        role = message["role"]
        if reasoning := message.get("reasoning_content"):
            yield role, "reasoning", None, str(reasoning)
        if command := fenced_call(message, note):
            yield "tool", "content", command.get("name"), text_of(message)
        else:
            yield role, "content", message.get("name") if role == "tool" else None, text_of(message)
        for call in message.get("tool_calls") or ():
            function = call.get("function") or {}
            yield role, "call", function.get("name"), _call_text(function)
    for call in nested_calls(note):
        yield "assistant", "call", call.get("name"), _call_text(call)
        yield "tool", "content", call.get("name"), str(call.get("output", ""))


def _call_text(function: Mapping[str, Any]) -> str:
    arguments = function.get("arguments") or ""
    try:
        if isinstance(arguments, str):
            arguments = json.loads(arguments, parse_int=str, parse_float=str)
        values = list(_values(arguments))
    except (ValueError, RecursionError):  # Free-form input and malformed calls are searched as they are.
        values = [str(function["arguments"])] if function.get("arguments") else []
    return "\n".join([str(function.get("name") or ""), *values])


def _values(arguments: Any) -> Iterator[str]:
    if isinstance(arguments, dict | list):
        for value in arguments.values() if isinstance(arguments, dict) else arguments:
            yield from _values(value)
    else:
        yield arguments if isinstance(arguments, str) else json.dumps(arguments)
