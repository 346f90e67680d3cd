"""Stored messages and tools in the form that Responses takes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mimoagent.models import wire
from mimoagent.models.calls import arguments_text, grammar_of, image_of, note_for, parts_of
from mimoagent.models.wire import Json
from mimoagent.trajectory.messages import Message, ToolSchema, text_of


class Encoded(NamedTuple):
    items: bytes
    custom_calls: tuple[str, ...] = ()
    answers: str | None = None
    """The call id of a result. Its item lacks a `type`, which only the call can tell."""


def wire_tool(tool: ToolSchema) -> Json:
    # This is a namespace, or a tool that the provider defines.
    if (kind := tool["type"]) not in ("function", "custom"):
        return {"type": kind, **tool[kind]}
    if kind == "function":
        # Here strict is the default, and it would make every optional parameter required.
        return {"type": "function", "strict": False, **tool["function"]}
    grammar = grammar_of(tool)
    return {
        "type": "custom",
        **tool["custom"],
        **({"format": {"type": "grammar", **grammar}} if grammar else {}),
    }


def assistant_items(message: Message) -> list[Json]:
    if message.get("responses_items"):
        items = [_replayed(item) for item in message["responses_items"]]
        # The API refuses reasoning that no other item follows.
        while items and items[-1]["type"] == "reasoning":
            items.pop()
        return items
    text = text_of(message)
    items = [{"type": "message", "role": "assistant", "content": text}] if text else []
    return items + [_call_item(call) for call in message.get("tool_calls") or ()]


def _replayed(item: Json) -> Json:
    if item["type"] != "function_call":
        return item
    return {**item, "arguments": arguments_text({"function": item})}


def _call_item(call: Json) -> Json:
    item = {"call_id": call["id"], "name": call["function"]["name"]}
    if call.get("type") == "custom":
        return {"type": "custom_tool_call", **item, "input": call["function"]["arguments"]}
    return {"type": "function_call", **item, "arguments": arguments_text(call)}


def wire_content(message: Message) -> str | list[Json]:
    parts = parts_of(message)
    if len(parts) <= 1 and all(part.get("type") == "text" for part in parts):
        return text_of(message)
    return [_wire_part(part) for part in parts]


def _wire_part(part: Json) -> Json:
    match part.get("type"):
        case "text":
            return {"type": "input_text", "text": part["text"]}
        case "image_url":
            image = image_of(part)
            return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail") or "auto"}
        case "file":
            return {"type": "input_file", **part["file"]}
    return {"type": "input_text", "text": note_for(part)}


def encode_message(message: Message) -> Encoded:
    if message["role"] == "assistant":
        items = assistant_items(message)
        custom_calls = tuple(item["call_id"] for item in items if item["type"] == "custom_tool_call")
        return Encoded(wire.encode_items(items), custom_calls)
    if message.get("responses_items"):  # These are items for which Chat has no kind of message.
        return Encoded(wire.encode_items(message["responses_items"]))
    content = wire_content(message)
    if message["role"] == "tool":
        call_id = message["tool_call_id"]
        return Encoded(wire.encode({"call_id": call_id, "output": content}), answers=call_id)
    return Encoded(wire.encode({"type": "message", "role": message["role"], "content": content}))


def arrange(messages: Iterable[Encoded]) -> Iterator[bytes]:
    custom: set[str] = set()
    for items, custom_calls, answers in messages:
        if answers is None:
            custom.update(custom_calls)
            yield items
        else:
            kind = b"custom_tool_call_output" if answers in custom else b"function_call_output"
            yield b'{"type":"%s",%s' % (kind, items[1:])
