"""A Responses request in stored form."""

import itertools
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
from mimoagent.gateway.dialects.responses.tools import (
    TOOL_SEARCH,
    FlatTools,
    flat_name,
    permitted,
    stored_tool,
)
from mimoagent.gateway.rules import Refusal, Rules
from mimoagent.models import wire
from mimoagent.models.wire import Json, without
from mimoagent.trajectory.messages import Message, text_of

_CALLS = {"function_call": ("arguments", "function"), "custom_tool_call": ("input", "custom")}
_RESULTS = ("function_call_output", "custom_tool_call_output")
_WITH_TOOLS = ("additional_tools", "tool_search_output")


def read(body: Json, rules: Rules) -> Request:
    items = body.get("input")
    items = [{"role": "user", "content": items}] if isinstance(items, str) else listed(items, "input")
    declared, flat = permitted(body.get("tools") or [], rules), FlatTools()
    if not rules.passes_through:
        flat.add(declared)
    instructions = wire.string(body.get("instructions"))
    messages = [{"role": "system", "content": instructions}] if instructions else []
    for is_reply, group in itertools.groupby(items, is_from_model):
        if is_reply:
            messages.append(_assistant(list(group), rules))
        else:
            messages += filter(None, (_input(item, flat, rules) for item in group))
    tools = map(stored_tool, declared) if rules.passes_through else flat.tools.values()
    return Request(messages, list(tools), without(body, "instructions", "input", "tools"), flat.renamed)


def is_from_model(item: Json) -> bool:
    kind = item.get("type") or "message"
    return item.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call")


def _input(item: Json, flat: FlatTools, rules: Rules) -> Message | None:
    kind = item.get("type") or ("message" if "role" in item else "item_reference")
    if kind == "message":
        if item["role"] not in ("system", "developer", "user"):
            raise Refusal(f"A message cannot have the role {item['role']!r}.")
        return {"role": item["role"], "content": _content(item["content"], rules)}
    if kind in _RESULTS:
        return _result(item, _content(item["output"], rules))
    if kind == "item_reference":
        raise Refusal("Nothing is stored here: send the items themselves, with `store: false`.")
    if kind in _WITH_TOOLS:
        item = {**item, "tools": permitted(item["tools"], rules)}
    if rules.passes_through:
        rules.check_references(without(item, "tools"))
        return {"role": item.get("role") or "user", "content": "", "responses_items": [item]}
    if kind not in _WITH_TOOLS:
        raise Refusal(f"An item of the type {kind!r} has no form in the model's protocol.")
    if kind == "additional_tools":
        flat.add(item["tools"])
        return None
    # A request for a summary offers no tools, so it does not get those that an earlier search found.
    if flat.tools:
        flat.add(item["tools"])
    found = FlatTools()
    found.add(item["tools"])
    return _result(item, f"These tools are available: {', '.join(found.tools) or 'none'}.")


def _result(item: Json, content: str | list[Json]) -> Message:
    return {"role": "tool", "content": content, "tool_call_id": wire.string(item["call_id"])}


def _content(content: Any, rules: Rules) -> str | list[Json]:
    if not isinstance(content, list):
        return wire.string(content)
    return content_of([_part(part, rules) for part in content])


def _part(part: Json, rules: Rules) -> Json:
    kind = part["type"]
    if kind in ("input_text", "output_text", "text", "refusal"):
        return text_part(part["refusal" if kind == "refusal" else "text"])
    rules.check_references(part)
    if kind == "input_image":
        detail = {"detail": part["detail"]} if part.get("detail") else {}
        return {"type": "image_url", "image_url": {"url": wire.string(part["image_url"]), **detail}}
    if kind == "input_file":
        return {"type": "file", "file": without(part, "type")}
    raise Refusal(f"Content of the type {kind!r} is not supported.")


def _assistant(items: list[Json], rules: Rules) -> Message:
    texts, thoughts, calls = [], [], []
    for item in items:
        kind = item.get("type") or "message"
        if kind == "message":
            texts.append(text_of({"content": _content(item["content"], rules)}))
        elif kind == "reasoning":
            thoughts += [part["text"] for part in item.get("content") or item.get("summary") or ()]
        elif kind in _CALLS:
            field, stored_kind = _CALLS[kind]
            name = flat_name(None if rules.passes_through else item.get("namespace"), item["name"])
            calls.append(stored_call(item["call_id"], name, item[field], stored_kind))
        elif rules.passes_through:
            rules.check_references(item)
        elif kind == "tool_search_call":
            calls.append(stored_call(item["call_id"], TOOL_SEARCH, wire.encode(item["arguments"]).decode()))
        else:
            raise Refusal(f"An item of the type {kind!r} has no form in the model's protocol.")
    own = [{"type": "message", **item} for item in items if item.get("encrypted_content") != UNSIGNED]
    return assistant(
        "\n".join(filter(None, texts)),
        calls,
        reasoning_content="\n\n".join(thoughts),
        responses_items=rules.passes_through and own,
    )
