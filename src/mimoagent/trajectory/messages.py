"""The one form in which messages are stored, whatever the protocol: OpenAI chat.

An assistant message also keeps its provider's own blocks (`reasoning_content`, `reasoning_signature`,
`responses_items`, `anthropic_blocks`), so that they can be replayed verbatim. A message is never changed
once it is in a conversation, which lets each be encoded and recorded once.
"""

from dataclasses import dataclass
from typing import Any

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
