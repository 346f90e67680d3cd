"""A stored reply as Messages gives it."""

import secrets
from collections.abc import Iterator

from mimoagent.gateway.dialects.base import UNSIGNED, Event, Writer, common_ending, text_part
from mimoagent.gateway.rules import Refusal
from mimoagent.models import wire
from mimoagent.models.anthropic.request import tool_use
from mimoagent.models.base import Reply
from mimoagent.models.wire import Json
from mimoagent.trajectory.messages import Message, text_of

_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
}
_ERROR_TYPES = {401: "authentication_error", 404: "not_found_error", 413: "request_too_large"}
_ENDING = ("stop_reason", "stop_sequence")


class AnthropicWriter(Writer):
    def body(self, reply: Reply) -> Json:
        own = reply.raw if self.passes_through else {}
        usage = {
            "input_tokens": reply.usage.input_tokens,
            "output_tokens": reply.usage.output_tokens,
            "cache_read_input_tokens": reply.usage.cache_read_tokens,
            "cache_creation_input_tokens": reply.usage.cache_creation_tokens,
        }
        return {
            **own,
            # Claude Code merges the messages that have one id.
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": self.model_name,
            "content": reply.message.get("anthropic_blocks") or _blocks(reply.message),
            "stop_reason": own.get("stop_reason") or _STOP_REASONS[common_ending(reply)],
            "stop_sequence": own.get("stop_sequence"),
            "usage": {**(own.get("usage") or {}), **usage},
        }

    def heartbeat(self) -> Iterator[Event]:
        # `message_start` has to wait: CLIs take the size of their context from its usage.
        yield {"type": "ping"}

    def events(self, reply: Reply) -> Iterator[Event]:
        whole = self.body(reply)
        usage = whole["usage"]
        begun = {**whole, **dict.fromkeys(_ENDING), "content": [], "usage": {**usage, "output_tokens": 0}}
        yield {"type": "message_start", "message": begun}
        for index, block in enumerate(whole["content"]):
            start, deltas = _split(block)
            yield {"type": "content_block_start", "index": index, "content_block": start}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": {key: whole[key] for key in _ENDING}, "usage": usage}
        yield {"type": "message_stop"}

    @staticmethod
    def error(refusal: Refusal) -> Json:
        kind = "api_error" if refusal.status >= 500 else "invalid_request_error"
        message = f"prompt is too long: {refusal}" if refusal.overflow else str(refusal)
        return {
            "type": "error",
            "error": {"type": _ERROR_TYPES.get(refusal.status, kind), "message": message},
        }


def _blocks(message: Message) -> list[Json]:
    blocks = []
    if thinking := message.get("reasoning_content"):
        blocks.append({"type": "thinking", "thinking": thinking, "signature": UNSIGNED})
    if text := text_of(message):
        blocks.append(text_part(text))
    return blocks + [tool_use(call) for call in message.get("tool_calls") or ()]


def _split(block: Json) -> tuple[Json, list[Json]]:
    """A block as a stream starts it, and its deltas."""
    if block["type"] in ("tool_use", "server_tool_use"):
        text = wire.encode(block["input"]).decode()
        return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": text}]
    fields = {"text": ("text",), "thinking": ("thinking", "signature")}.get(block["type"], ())
    deltas = [{"type": f"{field}_delta", field: block[field]} for field in fields if block.get(field)]
    return {**block, **dict.fromkeys(fields, "")}, deltas
