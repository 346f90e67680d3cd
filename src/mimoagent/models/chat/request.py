"""Stored messages and tools in the form that Chat takes."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from mimoagent.models import wire
from mimoagent.models.calls import arguments_text, as_function, parts_of
from mimoagent.models.wire import Json, without
from mimoagent.trajectory.messages import Message, ToolSchema, text_of


class Encoded(NamedTuple):
    is_result: bool
    message: bytes
    media: bytes
    """Parts of a tool's result that only a user message can carry."""


def wire_tool(tool: ToolSchema) -> Json:
    return {"type": "function", "function": as_function(tool)}


def wire_message(message: Message, refused: Collection[str] = ()) -> Json:
    sent = {"role": message["role"], "content": message.get("content") or ""}
    sent |= {key: message[key] for key in ("name", "tool_call_id") if message.get(key)}
    if message["role"] == "tool":
        note = "[The rest of this result is in the next user message.]" if media_of(message) else ""
        sent["content"] = "\n".join(filter(None, (text_of(message), note)))
    sent |= without(additions_to(message), *refused)
    if message.get("tool_calls"):
        sent["tool_calls"] = [_wire_call(call) for call in message["tool_calls"]]
    return sent


def additions_to(message: Message) -> Json:
    """What the provider added to a reply, under the names that it gave."""
    added = (
        {"reasoning_signature": message["reasoning_signature"]} if message.get("reasoning_signature") else {}
    )
    if message.get("reasoning_content") is not None:
        added[message.get("reasoning_field", "reasoning_content")] = message["reasoning_content"]
    # Reasoning that came inside `content` gives way here to the parts that it came in.
    return {**added, **message.get("chat_fields", {})}


def _wire_call(call: Json) -> Json:
    return {**call, "type": "function", "function": {**call["function"], "arguments": arguments_text(call)}}


def media_of(result: Message) -> list[Json]:
    media = [part for part in parts_of(result) if part.get("type") != "text"]
    if not media:
        return []
    return [{"type": "text", "text": f"From the result of tool call {result['tool_call_id']}:"}, *media]


def encode_message(message: Message, refused: Collection[str] = ()) -> Encoded:
    is_result = message["role"] == "tool"
    media = wire.encode_items(media_of(message)) if is_result else b""
    return Encoded(is_result, wire.encode(wire_message(message, refused)), media)


def arrange(messages: Sequence[Encoded]) -> Iterable[bytes]:
    """Most conversations have no media, and are spared a loop in Python over all messages at each step."""
    has_media = any(map(attrgetter("media"), messages))
    return _with_media(messages) if has_media else map(attrgetter("message"), messages)


def _with_media(messages: Iterable[Encoded]) -> Iterator[bytes]:
    """Nothing may come between the results of one turn, so their media follow the last of them."""
    held: list[bytes] = []
    for is_result, message, media in (*messages, Encoded(False, b"", b"")):
        if held and not is_result:
            yield b'{"role":"user","content":[%s]}' % b",".join(held)
            held.clear()
        yield message
        if media:
            held.append(media)
