"""What the server needs of each protocol, and the rules that all of them have.

Nothing here may come from the clients' converters: a mistake shared by both sides would pass every test.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from mimoagent.testing.script import Request, Turn
from mimoagent.trajectory.messages import Message, ToolSchema, Usage

Json = dict[str, Any]

# Ends the id of a call that came with reasoning, so that its loss shows without the server keeping state.
REASONED = "_reasoned"
RARE_ENDINGS = {"paused": "pause_turn", "malformed": "malformed_function_call", "unknown": "a_new_reason"}
"""OpenAI has no words for these, so its protocols carry those of the providers behind a proxy."""


class Rejection(Exception):
    """The real API would refuse this request."""

    def __init__(self, message: str, status: int = 400, body: Json | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.body = body
        """Where it is not the protocol's usual error."""


@dataclass(frozen=True, slots=True)
class AnswerCall:
    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Answer:
    """A turn with every default filled in."""

    number: int
    text: str
    reasoning: str | None
    calls: list[AnswerCall]
    finish_reason: str
    usage: Usage
    signed_with: str = ""
    """What the signature covers besides the reasoning."""


class Dialect(Protocol):
    NAME: str
    OVERFLOW: str

    def read(self, body: Json, headers: Mapping[str, str]) -> tuple[list[Message], list[ToolSchema]]: ...
    def reply(self, answer: Answer, request: Request) -> Json: ...
    def events(self, answer: Answer, request: Request) -> Iterator[Json | str]: ...
    def error(self, status: int, message: str) -> Json: ...
    def error_event(self, status: int, message: str) -> Json: ...


def answer_for(turn: Turn, number: int, request_size: int) -> Answer:
    calls = [
        AnswerCall(
            f"call_{number}_{index}{REASONED if turn.reasoning else ''}" if call.id is None else call.id,
            call.name,
            call.arguments if isinstance(call.arguments, str) else json.dumps(dict(call.arguments)),
        )
        for index, call in enumerate(turn.calls)
    ]
    size = len(turn.text) + len(turn.reasoning or "") + sum(len(call.arguments) for call in calls)
    usage = turn.usage or Usage(request_size // 4, size // 4 + 1)
    ending = turn.finish_reason or ("tool_calls" if calls else "stop")
    return Answer(number, turn.text, turn.reasoning, calls, ending, usage)


def require(condition: object, message: str) -> None:
    if not condition:
        raise Rejection(message)


def sign(reasoning: str) -> str:
    readable = reasoning.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return hashlib.sha256(readable.encode()).hexdigest()


def pieces(text: str) -> list[str]:
    """A text as a few deltas of a stream."""
    size = len(text) // 3 + 1
    return [text[start : start + size] for start in range(0, len(text), size)]


def chat_call(call_id: str, name: str, arguments: str, kind: str = "function") -> Json:
    require(isinstance(arguments, str), f"The arguments of call {call_id} must be a string.")
    return {"id": call_id, "type": kind, "function": {"name": name, "arguments": arguments}}


def chat_content(parts: list[Json]) -> str | list[Json]:
    """Plain text wherever there is nothing else, so that a script reads every protocol alike."""
    if all(part["type"] == "text" for part in parts):
        return "\n".join(part["text"] for part in parts)
    return parts


def openai_error(status: int, message: str, overflow: str) -> Json:
    codes = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = "context_length_exceeded" if message == overflow else codes.get(status)
    return {"message": message, "type": kind, "param": None, "code": code}


def check_conversation(messages: Sequence[Message]) -> None:
    """Every call is answered once, straight after its turn."""
    require(messages, "There must be at least one message.")
    seen: set[str] = set()
    unanswered: set[str] = set()
    for index, message in enumerate(messages):
        if message["role"] == "tool":
            if message["tool_call_id"] not in unanswered:
                raise Rejection(
                    f"messages[{index}] answers {message['tool_call_id']!r}, which is no open call."
                )
            unanswered.remove(message["tool_call_id"])
            continue
        if unanswered:
            break
        for call in message.get("tool_calls") or ():
            if not call["id"] or call["id"] in seen:
                raise Rejection(f"messages[{index}]: call ids must be unique and not empty: {call['id']!r}.")
            seen.add(call["id"])
            unanswered.add(call["id"])
    require(not unanswered, f"These calls have no result straight after them: {sorted(unanswered)}.")


def call_without_its_reasoning(messages: Sequence[Message]) -> str | None:
    """The id of a call of the last turn, if that turn had reasoning and came back without it."""
    latest = next((message for message in reversed(messages) if message["role"] == "assistant"), {})
    reasoned = (call["id"] for call in latest.get("tool_calls") or () if call["id"].endswith(REASONED))
    return None if latest.get("reasoning_content") else next(reasoned, None)
