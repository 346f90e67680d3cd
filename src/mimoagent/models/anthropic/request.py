"""Stored messages and tools in the form that Messages takes."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

from mimoagent.models import wire
from mimoagent.models.calls import arguments_object, as_function, image_of, note_for, parts_of
from mimoagent.models.wire import Json
from mimoagent.trajectory.messages import Message, ToolSchema

_DATA_URL = re.compile(r"data:([^;,]*)[^,]*;base64,")
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_CACHE_MARK = b',"cache_control":{"type":"ephemeral"}}'
_MARKED_TURNS = 2


class Encoded(NamedTuple):
    role: bytes
    blocks: bytes


def wire_tool(tool: ToolSchema) -> Json:
    if (kind := tool["type"]) not in ("function", "custom"):  # This is a tool that the provider defines.
        return {"type": kind, **tool[kind]}
    function = as_function(tool)
    named = {key: function[key] for key in ("name", "description") if function.get(key)}
    schema = {"type": "object", **(function.get("parameters") or {})}
    return {**named, "input_schema": schema, **tool.get("anthropic_fields", {})}


def split_system(messages: Sequence[Message]) -> tuple[list[Json], Sequence[Message]]:
    """The blocks of the leading system messages, and the other messages."""
    leading = list(itertools.takewhile(lambda message: message["role"] in ("system", "developer"), messages))
    return [block for message in leading for block in content_blocks(message)], messages[len(leading) :]


def content_blocks(message: Message) -> list[Json]:
    return _without_blank_text(map(_block, parts_of(message)))


def _without_blank_text(blocks: Iterable[Json]) -> list[Json]:
    return [block for block in blocks if block["type"] != "text" or (block.get("text") or "").strip()]


def _block(part: Json) -> Json:
    match part.get("type"):
        case "text":
            return {"type": "text", "text": part["text"]}
        case "anthropic_block":  # This is a block for which Chat has no kind of part.
            return dict(part["block"])
        case "image_url" if source := _source(image_of(part)["url"], _IMAGE_TYPES):
            return {"type": "image", "source": source}
        case "file" if source := _source(part["file"].get("file_data", ""), ("application/pdf",)):
            return {"type": "document", "source": source}
    return {"type": "text", "text": note_for(part)}


def _source(url: str, media_types: Sequence[str]) -> Json | None:
    if url.startswith(("http://", "https://")):
        return {"type": "url", "url": url}
    head = _DATA_URL.match(url)
    media_type = head[1].lower().replace("/jpg", "/jpeg") if head else ""
    if head is None or media_type not in media_types:
        return None
    return {"type": "base64", "media_type": media_type, "data": url[head.end() :]}


def assistant_blocks(message: Message) -> list[Json]:
    if message.get("anthropic_blocks"):
        blocks = _without_blank_text(message["anthropic_blocks"])
    else:
        blocks = [*(message.get("thinking_blocks") or ()), *content_blocks(message)]
        blocks += map(tool_use, message.get("tool_calls") or ())
    # The API refuses a turn that ends in thinking.
    while blocks and blocks[-1]["type"] in ("thinking", "redacted_thinking"):
        blocks.pop()
    return blocks


def tool_use(call: Json) -> Json:
    name = call["function"]["name"]
    return {"type": "tool_use", "id": call["id"], "name": name, "input": arguments_object(call)}


def user_blocks(message: Message) -> list[Json]:
    blocks = content_blocks(message)
    if message["role"] != "tool":
        return blocks or [{"type": "text", "text": "(empty)"}]
    fields = {
        key: value for key, value in (("content", blocks), ("is_error", message.get("is_error"))) if value
    }
    return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], **fields}]


def encode_message(message: Message) -> Encoded:
    if message["role"] == "assistant":
        return Encoded(b"assistant", wire.encode_items(assistant_blocks(message)))
    return Encoded(b"user", wire.encode_items(user_blocks(message)))


def arrange(messages: Iterable[Encoded]) -> Iterator[bytes]:
    """Merges neighbours of one role, and marks the last user turns: one writes the cache, one reads it."""
    groups = itertools.groupby(filter(itemgetter(1), messages), key=itemgetter(0))
    turns = [Encoded(role, b",".join(map(itemgetter(1), group))) for role, group in groups]
    marked = [index for index, turn in enumerate(turns) if turn.role == b"user"][-_MARKED_TURNS:]
    for index, (role, blocks) in enumerate(turns):
        yield b'{"role":"%s","content":[%s]}' % (
            role,
            blocks[:-1] + _CACHE_MARK if index in marked else blocks,
        )
