"""A Messages request in stored form."""

import itertools
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from mimoagent.gateway.dialects.base import (
    UNSIGNED,
    Request,
    assistant,
    content_of,
    listed,
    stored_call,
    text_part,
)
from mimoagent.gateway.rules import Refusal, Rules
from mimoagent.models import wire
from mimoagent.models.calls import note_for
from mimoagent.models.wire import Json, without
from mimoagent.trajectory.messages import Message, ToolSchema

# Claude Code's line for Anthropic's accounts. It can change with every request, and then no prefix matches.
_BILLING_LINE = "x-anthropic-billing-header:"
_PLAIN_TOOL_KEYS = ("type", "name", "description", "input_schema", "cache_control")
_PLAIN_MEDIA_KEYS = {"type", "source", "cache_control"}


def read(body: Json, rules: Rules) -> Request:
    system = [block for block in _blocks(body.get("system")) if not block["text"].startswith(_BILLING_LINE)]
    messages = [{"role": "system", "content": _content(system, rules)}] if system else []
    for role, turns in itertools.groupby(listed(body.get("messages"), "messages"), itemgetter("role")):
        if role == "assistant":
            messages.append(_assistant([b for turn in turns for b in _blocks(turn["content"])], rules))
        elif role in ("user", "system"):
            for turn in turns:
                messages += _inputs(role, _blocks(turn["content"]), rules)
        else:
            raise Refusal(f"A message cannot have the role {role!r}.")
    tools = [tool for entry in listed(body.get("tools") or [], "tools") if (tool := _tool(entry, rules))]
    return Request(messages, tools, without(body, "system", "messages", "tools"))


def _tool(tool: Json, rules: Rules) -> ToolSchema | None:
    kind = tool.get("type") or "custom"
    if kind != "custom":
        allowed = rules.allows_provider_tool(tool)
        return {"type": kind, kind: without(tool, "type", "cache_control")} if allowed else None
    function = {key: tool[key] for key in ("name", "description") if key in tool}
    stored: Json = {"type": "function", "function": {**function, "parameters": tool["input_schema"]}}
    extras = without(tool, *_PLAIN_TOOL_KEYS)
    if extras and rules.passes_through:
        stored["anthropic_fields"] = extras
    elif lost := [key for key in without(extras, "defer_loading", "eager_input_streaming") if extras[key]]:
        rules.flag("dropped_option", f"{lost} of a tool")
    return stored


def _blocks(content: Any) -> list[Json]:
    return [text_part(content)] if isinstance(content, str) else listed(content or [], "content")


def _inputs(role: str, blocks: list[Json], rules: Rules) -> Iterator[Message]:
    rest = []
    for block in blocks:
        if block["type"] != "tool_result":
            rest.append(block)
            continue
        content = _content(_blocks(block.get("content")), rules)
        result = {"role": "tool", "content": content, "tool_call_id": wire.string(block["tool_use_id"])}
        yield {**result, "is_error": True} if block.get("is_error") else result
    if rest or not blocks:
        yield {"role": role, "content": _content(rest, rules)}


def _content(blocks: list[Json], rules: Rules) -> str | list[Json]:
    return content_of([_part(block, rules) for block in blocks])


def _part(block: Json, rules: Rules) -> Json:
    kind = block["type"]
    if kind == "text":
        return text_part(block["text"])
    rules.check_references(block)
    source = block["source"] if kind in ("image", "document") else {}
    if block.keys() <= _PLAIN_MEDIA_KEYS or not rules.passes_through:
        match kind, source.get("type"):
            case "image", "url":
                return {"type": "image_url", "image_url": {"url": source["url"]}}
            case "image", "base64":
                return {"type": "image_url", "image_url": {"url": _data_url(source)}}
            case "document", "base64":
                name = block.get("title") or "document.pdf"
                return {"type": "file", "file": {"filename": name, "file_data": _data_url(source)}}
    if rules.passes_through:
        return {"type": "anthropic_block", "block": without(block, "cache_control")}
    if source.get("type") == "text":
        return text_part(source["data"])
    # A model of another protocol has been offered the deferred tools from the start, so a note is enough.
    if kind == "tool_reference":
        return text_part(f"The tool {block['tool_name']} is available.")
    rules.flag("dropped_content", kind)
    return text_part(note_for(block))


def _data_url(source: Json) -> str:
    return f"data:{source['media_type']};base64,{source['data']}"


def _assistant(blocks: list[Json], rules: Rules) -> Message:
    texts, thoughts, calls = [], [], []
    for block in blocks:
        if block["type"] == "text":
            texts.append(block["text"])
        elif block["type"] == "thinking":
            thoughts.append(block["thinking"])
        elif block["type"] == "tool_use":
            calls.append(stored_call(block["id"], block["name"], wire.encode(block["input"]).decode()))
        elif rules.passes_through:
            rules.check_references(block)
        else:
            rules.flag("dropped_content", block["type"])
    own = [without(block, "cache_control") for block in blocks if block.get("signature") != UNSIGNED]
    return assistant(
        "".join(texts),
        calls,
        reasoning_content="\n\n".join(thoughts),
        anthropic_blocks=rules.passes_through and own,
    )
