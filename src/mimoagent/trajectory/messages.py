"""The one form in which messages are stored, whatever the protocol: OpenAI chat.

An assistant message also keeps its provider's own blocks (`reasoning_content`, `reasoning_signature`,
`responses_items`, `anthropic_blocks`, `chat_fields`), so that they can be replayed verbatim. A message is
never changed once it is in a conversation, which lets each be encoded and recorded once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

Message = dict[str, Any]

ToolSchema = dict[str, Any]
"""`{"type": "function", "function": {...}}`, or `{"type": "custom", "custom": {...}}` for free-form input."""


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts that do not overlap: `input_tokens` leaves out what the cache read or stored."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_creation_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens + self.cache_read_tokens + self.cache_creation_tokens

    def as_dict(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_creation_tokens + other.cache_creation_tokens,
        )


def text_of(message: Message) -> str:
    """A message's text, without its images, reasoning and tool calls."""
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if part.get("type") == "text")


class _Function(msgspec.Struct):
    name: str
    arguments: str


class _Call(msgspec.Struct):
    id: str
    function: _Function


class _Part(msgspec.Struct):
    type: str
    text: str | None = None


class _Message(msgspec.Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part] | None = None
    tool_calls: list[_Call] = []
    tool_call_id: str = ""


def check_conversation(messages: Sequence[Message]) -> None:
    """Raises `ValueError` unless a user's turn could follow these messages."""
    unanswered: set[str] = set()
    for number, message in enumerate(msgspec.convert(messages, list[_Message])):
        parts = message.content if isinstance(message.content, list) else []
        if (message.content is None and not message.tool_calls) or _Part("text") in parts:
            raise ValueError(f"message {number} has no content")
        if message.role == "tool":
            if message.tool_call_id not in unanswered:
                raise ValueError(f"message {number} answers no tool call of the reply before it")
            unanswered.remove(message.tool_call_id)
        elif unanswered:
            break
        else:
            unanswered = {call.id for call in message.tool_calls}
    if unanswered:
        raise ValueError(f"the tool call {min(unanswered)!r} has no answer")
