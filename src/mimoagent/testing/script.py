"""What a script is given, and what it can answer."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from mimoagent.models.base import FinishReason
from mimoagent.trajectory.messages import Message, ToolSchema, Usage


@dataclass(frozen=True, slots=True)
class Request:
    protocol: str
    headers: Mapping[str, str]
    """Names are in lower case."""
    body: dict[str, Any]
    messages: list[Message]
    """In Chat's form, whatever the protocol; so are `tools`."""
    tools: list[ToolSchema]
    turn: int
    """How many assistant messages the conversation has so far."""


@dataclass(frozen=True, slots=True)
class Call:
    name: str
    arguments: Mapping[str, Any] | str = "{}"
    """A string is sent as it is: malformed JSON, or the input of a custom tool."""
    id: str | None = None


@dataclass(frozen=True, slots=True)
class Turn:
    text: str = ""
    calls: Sequence[Call] = ()
    reasoning: str | None = None
    finish_reason: FinishReason | str | None = None
    """One that is not ours is sent as it is."""
    usage: Usage | None = None
    """By default, a token for every four bytes."""
    delay: float = 0


@dataclass(frozen=True, slots=True)
class Fault:
    """A failure in place of a turn. Make one with a class method."""

    kind: Literal["status", "cut", "stall", "malformed", "overflow"]
    code: int = 500
    message: str = ""
    retry_after: float | None = None
    mid_stream: bool = False

    @classmethod
    def status(
        cls,
        code: int,
        message: str = "A scripted fault.",
        *,
        retry_after: float | None = None,
        mid_stream: bool = False,
    ) -> "Fault":
        """An HTTP error. With `mid_stream`, a streaming request gets it as an event after its first ones."""
        return cls("status", code, message, retry_after, mid_stream)

    @classmethod
    def cut(cls) -> "Fault":
        """Half of a reply, and then the connection closes."""
        return cls("cut")

    @classmethod
    def stall(cls) -> "Fault":
        """Half of a reply, and then silence until the client gives up."""
        return cls("stall")

    @classmethod
    def malformed(cls) -> "Fault":
        """Status 200, with a body or event that is not JSON."""
        return cls("malformed")

    @classmethod
    def overflow(cls, *, mid_stream: bool = False) -> "Fault":
        """A context overflow, in the protocol's own words."""
        return cls("overflow", 400, mid_stream=mid_stream)


Step = Turn | Call | Fault | str
Script = Sequence[Step] | Callable[[Request], Step | Awaitable[Step]]
