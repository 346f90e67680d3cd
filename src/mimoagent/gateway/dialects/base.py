"""What the protocols have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

from mimoagent.gateway.rules import Refusal
from mimoagent.models import wire
from mimoagent.models.base import Reply
from mimoagent.models.wire import Json
from mimoagent.trajectory.messages import Message, ToolSchema

UNSIGNED = "bWltb2FnZW50"
"""Stands in for the signature of reasoning that came in another protocol. It never reaches a model."""

Event = Json | str


@dataclass(slots=True)
class Request:
    messages: list[Message]
    tools: list[ToolSchema]
    settings: Json
    """The other fields of the body."""
    renamed: dict[str, Json] = field(default_factory=dict)
    """For a tool that the model knows by another name: the fields that a call to it has for the CLI."""


class Writer(ABC):
    """Words the answer to one request. A stream is any number of `heartbeat`s, then `events` or `failure`."""

    names_events: ClassVar[bool] = True
    streams_overflow: ClassVar[bool] = False
    """Whether clients expect an overflow as an event, not as a status."""

    def __init__(self, request: Request, model_name: str, *, passes_through: bool) -> None:
        self.request = request
        self.model_name = model_name
        self.passes_through = passes_through

    @abstractmethod
    def body(self, reply: Reply) -> Json: ...

    @abstractmethod
    def heartbeat(self) -> Iterator[Event]: ...

    @abstractmethod
    def events(self, reply: Reply) -> Iterator[Event]: ...

    def failure(self, refusal: Refusal) -> Iterator[Event]:
        yield self.error(refusal)

    @staticmethod
    def error(refusal: Refusal) -> Json:
        """The body of an error in OpenAI's form, which two of the protocols share."""
        message, code = str(refusal), {401: "invalid_api_key"}.get(refusal.status)
        if refusal.overflow:
            code = "context_length_exceeded"
            message = (
                "Your input exceeds the context window of this model, its maximum context length. "
                f"Please reduce the length of the messages. ({refusal})"
            )
        kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def encode(self, events: Iterator[Event]) -> bytes:
        frames = []
        for event in events:
            if isinstance(event, str):
                frames.append(b"data: %s\n\n" % event.encode())
            else:
                name = b"event: %s\n" % event["type"].encode() if self.names_events else b""
                frames.append(b"%sdata: %s\n\n" % (name, wire.encode(event)))
        return b"".join(frames)


def common_ending(reply: Reply) -> str:
    """The nearest of the four finish reasons that every protocol has."""
    if reply.finish_reason in ("malformed", "unknown"):
        return "tool_calls" if reply.message.get("tool_calls") else "stop"
    return "length" if reply.finish_reason == "paused" else reply.finish_reason


def text_part(text: Any) -> Json:
    return {"type": "text", "text": wire.string(text)}


def content_of(parts: list[Json]) -> str | list[Json]:
    """A message's content, as a string if it is a lone text. CLIs switch between the two forms."""
    if len(parts) == 1 and parts[0]["type"] == "text":
        return str(parts[0]["text"])
    return parts or ""


def stored_call(call_id: Any, name: Any, arguments: Any, kind: str = "function") -> Json:
    function = {"name": wire.string(name), "arguments": wire.string(arguments)}
    return {"id": wire.string(call_id), "type": kind, "function": function}


def assistant(text: str, calls: list[Json], **fields: Any) -> Message:
    extras = {key: value for key, value in {"tool_calls": calls, **fields}.items() if value}
    return {"role": "assistant", "content": text, **extras}


def listed(value: Any, name: str) -> list[Json]:
    if not isinstance(value, list):
        raise Refusal(f"`{name}` must be a list.")
    return value
