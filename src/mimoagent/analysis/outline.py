"""Where a line of a record is in its rollout: its segment, its message and its step.

The lines before it are decoded without their texts, which takes a fraction of the time.
"""

from collections.abc import Container, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from mimoagent.trajectory.storage import from_json


class _Function(msgspec.Struct, gc=False):
    name: Any = None


class _Call(msgspec.Struct, gc=False):
    id: Any = None
    function: _Function | None = None


class _Message(msgspec.Struct, gc=False):
    tool_calls: list[_Call] | None = None
    tool_call_id: Any = None


class _Usage(msgspec.Struct, gc=False):
    """Only its presence matters: it tells a reply of the model from one that the task came with."""


class _Note(msgspec.Struct, gc=False):
    usage: _Usage | None = None


class Outline(msgspec.Struct, gc=False):
    type: str
    name: str = ""
    agent: str = ""
    role: str = ""
    segment: str = ""
    message: _Message | None = None
    note: _Note | None = None


class Place(NamedTuple):
    segment: str
    message: int
    step: int
    answered: str | None
    """The tool whose result the message is."""


_decode_lines = msgspec.json.Decoder(Outline).decode_lines


def outlines(lines: bytes) -> list[Outline]:
    try:
        return _decode_lines(lines)
    except msgspec.DecodeError:  # It refuses the lone surrogates that models do write.
        return msgspec.convert([from_json(line) for line in lines.splitlines()], list[Outline])


def places(lines: Iterable[Outline], wanted: Container[int]) -> Iterator[tuple[int, Place]]:
    """The places of the lines with these numbers. An agent's steps go on through its compactions."""
    lengths: dict[str, int] = {}
    agents: dict[str, tuple[str, str]] = {}
    steps: dict[tuple[str, str], int] = {}
    called: dict[str | None, str | None] = {}
    for number, line in enumerate(lines):
        if message := line.message:
            lengths[line.segment] += 1
            if line.note and line.note.usage:
                steps[agents[line.segment]] += 1
            for call in message.tool_calls or ():
                called[call.id] = call.function.name if call.function else None
        elif line.type == "segment":
            lengths[line.name], agents[line.name] = 0, (line.agent, line.role)
            steps.setdefault(agents[line.name], 0)
        if number in wanted:
            answered = called.get(message.tool_call_id) if message else None
            yield (
                number,
                Place(line.segment, lengths[line.segment] - 1, steps[agents[line.segment]], answered),
            )
