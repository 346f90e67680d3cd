"""A Chat request in stored form, which is nearly its own."""

from typing import Any

from mimoagent.gateway.dialects.base import (
    Request,
    assistant,
    content_of,
    listed,
    stored_call,
    text_part,
)
from mimoagent.gateway.rules import Refusal, Rules
from mimoagent.models import wire
from mimoagent.models.wire import Json, without
from mimoagent.trajectory.messages import Message, ToolSchema, text_of


def read(body: Json, rules: Rules) -> Request:
    messages = [_message(message, rules) for message in listed(body.get("messages"), "messages")]
    tools = [tool for entry in listed(body.get("tools") or [], "tools") if (tool := _tool(entry, rules))]
    return Request(messages, tools, without(body, "messages", "tools"))


def _tool(tool: Json, rules: Rules) -> ToolSchema | None:
    kind = tool.get("type", "function")
    if kind not in ("function", "custom"):
        rules.flag("dropped_tool", kind)
        return None
    return {"type": kind, kind: without(tool[kind], "cache_control")}


def _message(sent: Json, rules: Rules) -> Message:
    role = sent["role"]
    message = {"role": role, "content": _content(sent.get("content"), rules)}
    if role == "assistant":
        return _assistant(sent, message, rules)
    if role == "tool":
        message["tool_call_id"] = wire.string(sent["tool_call_id"])
    elif role not in ("system", "developer", "user"):
        raise Refusal(f"A message cannot have the role {role!r}.")
    if sent.get("name"):
        if rules.passes_through:
            message["name"] = wire.string(sent["name"])
        elif role != "tool":
            # A tool result's name only repeats that of its call, so dropping it needs no flag.
            rules.flag("dropped_content", "the name of a message")
    return message


def _content(content: Any, rules: Rules) -> str | list[Json]:
    if not isinstance(content, list):
        return wire.string(content)
    parts = []
    for part in content:
        if part["type"] in ("text", "refusal"):
            parts.append(text_part(part[part["type"]]))
        elif part["type"] == "anthropic_block":
            raise Refusal("Chat has no content of the type 'anthropic_block'.")
        elif part["type"] not in ("think", "thinking"):
            # Echoed thinking can be dropped, because the stored reply has the original.
            rules.check_references(part)
            parts.append({"type": part["type"], part["type"]: part[part["type"]]})
    return content_of(parts)


def _assistant(sent: Json, message: Message, rules: Rules) -> Message:
    if isinstance(message["content"], list) and any(part["type"] != "text" for part in message["content"]):
        rules.flag("dropped_content", "media in an assistant message")
    field = "reasoning" if isinstance(sent.get("reasoning"), str) else "reasoning_content"
    return assistant(
        text_of(message) or wire.string(sent.get("refusal")),
        [_call(call) for call in sent.get("tool_calls") or ()],
        reasoning_content=wire.string(sent.get("reasoning_content") or sent.get(field)),
        reasoning_field=rules.passes_through and field == "reasoning" and field,
        reasoning_signature=rules.passes_through and wire.string(sent.get("reasoning_signature")),
    )


def _call(call: Json) -> Json:
    if custom := call.get("custom"):
        return stored_call(call["id"], custom["name"], custom["input"], "custom")
    return stored_call(call["id"], call["function"]["name"], call["function"].get("arguments"))
