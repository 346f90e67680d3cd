"""The server's side of Responses. It stores nothing, whatever `store` says."""

from collections.abc import Iterator, Mapping

from mimoagent.testing.dialect import (
    RARE_ENDINGS,
    Answer,
    Json,
    Rejection,
    chat_call,
    chat_content,
    openai_error,
    pieces,
    require,
    sign,
)
from mimoagent.testing.script import Request
from mimoagent.trajectory.messages import Message, ToolSchema

NAME = "responses"
OVERFLOW = "Your input exceeds the context window of this model."

# For each type of call: its type in Chat's form, the field with its text, and the stem of its events.
_CALLS = {
    "function_call": ("function", "arguments", "response.function_call_arguments"),
    "custom_tool_call": ("custom", "input", "response.custom_tool_call_input"),
}
_CUTS = {"length": "max_output_tokens", **RARE_ENDINGS}


def read(body: Json, headers: Mapping[str, str]) -> tuple[list[Message], list[ToolSchema]]:
    for key in ("messages", "max_tokens", "max_completion_tokens", "reasoning_effort"):
        require(key not in body, f"Unknown parameter: '{key}'.")
    require(not body.get("previous_response_id"), "The previous response was not found.")
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    messages = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    outputs: dict[str, str] = {}
    for index, item in enumerate(items):
        kind = item.get("type", "message")
        if kind == "reasoning":
            after = items[index + 1] if index + 1 < len(items) else {}
            followed = after.get("role") == "assistant" or after.get("type") in (*_CALLS, "reasoning")
            require(followed, f"input[{index}]: reasoning came without the item that followed it.")
            _open_turn(messages)["reasoning_content"] = _read_reasoning(item, index)
        elif kind in _CALLS:
            chat_kind, field, _ = _CALLS[kind]
            call = chat_call(item["call_id"], item["name"], item[field], chat_kind)
            _open_turn(messages).setdefault("tool_calls", []).append(call)
            outputs[item["call_id"]] = f"{kind}_output"
        elif kind in ("function_call_output", "custom_tool_call_output"):
            require(outputs.get(item["call_id"], kind) == kind, f"input[{index}]: wrong type for its call.")
            content = _read_content(item["output"], "input_text")
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": content})
        elif kind == "message" and item["role"] == "assistant":
            _open_turn(messages)["content"] += _read_content(item["content"], "output_text")
        elif kind == "message" and item["role"] in ("system", "developer", "user"):
            messages.append({"role": item["role"], "content": _read_content(item["content"], "input_text")})
        else:
            raise Rejection(f"input[{index}] has an unknown type or role.")
    return messages, [_read_tool(tool) for tool in body.get("tools") or ()]


def _open_turn(messages: list[Message]) -> Message:
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": ""})
    return messages[-1]


def _read_reasoning(item: Json, index: int) -> str:
    text = "".join(part["text"] for part in item["summary"])
    intact = item.get("encrypted_content") == sign(text)
    require(intact, f"input[{index}]: the encrypted reasoning is missing or could not be verified.")
    return text


def _read_content(content: str | list[Json], text_type: str) -> str | list[Json]:
    if isinstance(content, str):
        return content
    parts: list[Json] = []
    for part in content:
        if part["type"] == text_type:
            parts.append({"type": "text", "text": part["text"]})
        elif part["type"] == "input_image" and isinstance(part["image_url"], str):
            parts.append({"type": "image_url", "image_url": {"url": part["image_url"]}})
        elif part["type"] == "input_file":
            parts.append({"type": "file", "file": {key: part[key] for key in part if key != "type"}})
        else:
            raise Rejection(f"A content part of type {part['type']!r} is not valid here.")
    return chat_content(parts)


def _read_tool(tool: Json) -> ToolSchema:
    require(tool["type"] not in ("function", "custom") or tool.get("name"), "Every tool needs a name.")
    fields = {
        key: value for key, value in tool.items() if key != "type" and (key, value) != ("strict", False)
    }
    if (form := tool.get("format") or {}).get("type") == "grammar":
        grammar = {"syntax": form["syntax"], "definition": form["definition"]}
        fields["format"] = {"type": "grammar", "grammar": grammar}
    return {"type": tool["type"], tool["type"]: fields}


def reply(answer: Answer, request: Request) -> Json:
    usage, ending = answer.usage, answer.finish_reason
    cut = None if ending in ("stop", "tool_calls") else _CUTS.get(ending, ending)
    return {
        "id": f"resp_{answer.number}",
        "object": "response",
        "created_at": 1,
        "model": request.body["model"],
        "status": "incomplete" if cut else "completed",
        "error": None,
        "incomplete_details": {"reason": cut} if cut else None,
        "output": list(_items(answer, request)),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": usage.total_tokens - usage.output_tokens,
            "input_tokens_details": {
                "cached_tokens": usage.cache_read_tokens,
                "cache_write_tokens": usage.cache_creation_tokens,
            },
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.total_tokens,
        },
    }


def _items(answer: Answer, request: Request) -> Iterator[Json]:
    if answer.reasoning:
        summary = [{"type": "summary_text", "text": answer.reasoning}]
        item: Json = {"type": "reasoning", "id": f"rs_{answer.number}", "summary": summary}
        if "reasoning.encrypted_content" in (request.body.get("include") or ()):
            item["encrypted_content"] = sign(answer.reasoning)
        yield item
    if answer.text:
        content = [{"type": "output_text", "text": answer.text, "annotations": []}]
        item = {"type": "message", "id": f"msg_{answer.number}", "role": "assistant", "content": content}
        yield {**item, "status": "completed"}
    custom = {tool["custom"]["name"] for tool in request.tools if tool["type"] == "custom"}
    for index, call in enumerate(answer.calls):
        kind, prefix = ("custom_tool_call", "ctc") if call.name in custom else ("function_call", "fc")
        item = {
            "type": kind,
            "id": f"{prefix}_{answer.number}_{index}",
            "call_id": call.id,
            "name": call.name,
        }
        yield {**item, _CALLS[kind][1]: call.arguments, "status": "completed"}


def events(answer: Answer, request: Request) -> Iterator[Json | str]:
    whole = reply(answer, request)
    begun: Json = {**whole, "status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    stream: list[Json] = [
        {"type": f"response.{step}", "response": begun} for step in ("created", "in_progress")
    ]
    for index, item in enumerate(whole["output"]):
        stream += ({**event, "output_index": index} for event in _item_events(item))
    stream.append({"type": f"response.{whole['status']}", "response": whole})
    return ({**event, "sequence_number": number} for number, event in enumerate(stream))


def _item_events(item: Json) -> Iterator[Json]:
    at = {"item_id": item["id"]}
    if item["type"] in _CALLS:
        _, field, stem = _CALLS[item["type"]]
        yield {"type": "response.output_item.added", "item": {**item, field: "", "status": "in_progress"}}
        yield from ({"type": f"{stem}.delta", **at, "delta": piece} for piece in pieces(item[field]))
        yield {"type": f"{stem}.done", **at, "name": item["name"], field: item[field]}
    elif item["type"] == "message":
        yield {"type": "response.output_item.added", "item": {**item, "content": [], "status": "in_progress"}}
        at |= {"content_index": 0, "logprobs": []}
        yield from _part_events(item["content"][0], "content_part", "output_text", at)
    else:
        begun = {"type": "reasoning", "id": item["id"], "summary": []}
        yield {"type": "response.output_item.added", "item": begun}
        at |= {"summary_index": 0}
        yield from _part_events(item["summary"][0], "reasoning_summary_part", "reasoning_summary_text", at)
    yield {"type": "response.output_item.done", "item": item}


def _part_events(part: Json, part_stem: str, text_stem: str, at: Json) -> Iterator[Json]:
    yield {"type": f"response.{part_stem}.added", **at, "part": {**part, "text": ""}}
    yield from (
        {"type": f"response.{text_stem}.delta", **at, "delta": piece} for piece in pieces(part["text"])
    )
    yield {"type": f"response.{text_stem}.done", **at, "text": part["text"]}
    yield {"type": f"response.{part_stem}.done", **at, "part": part}


def error(status: int, message: str) -> Json:
    return {"error": openai_error(status, message, OVERFLOW)}


def error_event(status: int, message: str) -> Json:
    fields = openai_error(status, message, OVERFLOW)
    return {**fields, "type": "error", "code": fields["code"] or fields["type"], "sequence_number": 2}
