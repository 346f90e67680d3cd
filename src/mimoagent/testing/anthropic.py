"""The server's side of Anthropic's Messages."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from mimoagent.testing.dialect import Answer, Json, Rejection, chat_call, chat_content, pieces, require, sign
from mimoagent.testing.script import Request
from mimoagent.trajectory.messages import Message, ToolSchema

NAME = "anthropic"
OVERFLOW = "prompt is too long: 9000 tokens > 8192 maximum"

_CALL_ID = re.compile(r"[a-zA-Z0-9_-]+")
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
    "paused": "pause_turn",
    "malformed": "schema_enforcement_failed",
    "unknown": "a_new_reason",
}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def read(body: Json, headers: Mapping[str, str]) -> tuple[list[Message], list[ToolSchema]]:
    require("anthropic-version" in headers, "anthropic-version: header is required")
    require(isinstance(body.get("max_tokens"), int), "max_tokens: Field required")
    for key in ("stream_options", "parallel_tool_calls", "max_completion_tokens", "stop"):
        require(key not in body, f"{key}: Extra inputs are not permitted")
    require(isinstance(body.get("tool_choice", {}), dict), "tool_choice: Input should be an object")
    system, tools = blocks_of(body.get("system") or []), body.get("tools") or []
    messages = [{"role": "system", "content": _read_content(system, "system")}] if system else []
    marks = sum("cache_control" in entry for entry in (body, *system, *tools))
    for index, turn in enumerate(body["messages"]):
        where, blocks = f"messages.{index}", blocks_of(turn["content"])
        require(blocks, f"{where}: content must not be empty")
        marks += sum("cache_control" in block for block in blocks)
        if turn["role"] == "assistant":
            messages.append(_read_assistant(blocks, where))
        else:
            require(turn["role"] == "user", f"{where}: the role must be user or assistant")
            messages += _read_user(blocks, where)
    require(marks <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {marks}.")
    return messages, [_read_tool(tool) for tool in tools]


def blocks_of(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def histories(body: Json) -> list[str]:
    """For each turn, and then for the reply: a digest of all that precedes the model's part of it."""
    digest = hashlib.sha256(_unmarked([*blocks_of(body.get("system") or []), *(body.get("tools") or [])]))
    digests = [digest.hexdigest()]
    for turn in body["messages"]:
        digest.update(_unmarked(blocks_of(turn["content"])))
        digests.append(digests[-1] if turn["role"] == "assistant" else digest.hexdigest())
    return digests


def _unmarked(entries: list[Json]) -> bytes:
    unmarked = ({key: entry[key] for key in entry if key != "cache_control"} for entry in entries)
    return b"".join(msgspec.json.encode(entry, order="sorted") for entry in unmarked)


def _read_user(blocks: list[Json], where: str) -> list[Message]:
    results = [block for block in blocks if block["type"] == "tool_result"]
    require(blocks[: len(results)] == results, f"{where}: tool_result blocks must come first")
    messages = [
        {
            "role": "tool",
            "tool_call_id": result["tool_use_id"],
            "content": _read_content(blocks_of(result.get("content") or []), where),
        }
        for result in results
    ]
    if rest := blocks[len(results) :]:
        messages.append({"role": "user", "content": _read_content(rest, where)})
    return messages


def _read_assistant(blocks: list[Json], where: str) -> Message:
    message: Message = {"role": "assistant"}
    texts = []
    for block in blocks:
        if block["type"] == "thinking":
            intact = block.get("signature") == sign(block["thinking"])
            require(intact, f"{where}: Invalid `signature` in `thinking` block")
            require(blocks[0]["type"] == "thinking", f"{where}: thinking must come first")
            message["reasoning_content"] = block["thinking"]
        elif block["type"] == "tool_use":
            require(isinstance(block["input"], dict), f"{where}: tool_use.input must be an object")
            require(_CALL_ID.fullmatch(block["id"]), f"{where}: tool_use.id has characters that it may not")
            call = chat_call(block["id"], block["name"], msgspec.json.encode(block["input"]).decode())
            message.setdefault("tool_calls", []).append(call)
        else:
            texts.append(block)
    require(blocks[-1]["type"] != "thinking", f"{where}: the final block cannot be `thinking`")
    return {**message, "content": _read_content(texts, where)}


def _read_content(blocks: list[Json], where: str) -> str | list[Json]:
    parts: list[Json] = []
    for block in blocks:
        if block["type"] == "text":
            require(block["text"].strip(), f"{where}: text content blocks must contain non-whitespace text")
            parts.append({"type": "text", "text": block["text"]})
        elif block["type"] == "image":
            source = block["source"]
            require(
                source["type"] == "url" or source["media_type"] in _IMAGE_TYPES, f"{where}: bad media_type"
            )
            parts.append({"type": "image_url", "image_url": {"url": _url_of(source)}})
        elif block["type"] == "document":
            parts.append({"type": "file", "file": {"file_data": _url_of(block["source"])}})
        else:
            raise Rejection(f"{where}: a block of type {block['type']!r} is not valid here")
    return chat_content(parts)


def _url_of(source: Json) -> str:
    return source.get("url") or f"data:{source['media_type']};base64,{source['data']}"


def _read_tool(tool: Json) -> ToolSchema:
    if tool.get("type", "custom") != "custom":  # This is a tool that the provider defines.
        return {"type": tool["type"], tool["type"]: tool}
    require(tool["input_schema"].get("type") == "object", "tools: input_schema.type must be 'object'")
    function = {key: tool[key] for key in ("name", "description") if key in tool}
    return {"type": "function", "function": {**function, "parameters": tool["input_schema"]}}


def reply(answer: Answer, request: Request) -> Json:
    usage = answer.usage
    return {
        "id": f"msg_{answer.number}",
        "type": "message",
        "role": "assistant",
        "model": request.body["model"],
        "content": [whole for whole, _, _ in _content(answer)],
        "stop_reason": _STOP_REASONS.get(answer.finish_reason, answer.finish_reason),
        "stop_sequence": None,
        "usage": {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cache_read_input_tokens": usage.cache_read_tokens,
            "cache_creation_input_tokens": usage.cache_creation_tokens,
        },
    }


def _content(answer: Answer) -> Iterator[tuple[Json, Json, list[Json]]]:
    """Each block: whole, as a stream starts it, and its deltas."""
    if answer.reasoning:
        signature = sign(answer.signed_with + answer.reasoning)
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(answer.reasoning)]
        deltas.append({"type": "signature_delta", "signature": signature})
        block: Json = {"type": "thinking", "thinking": answer.reasoning, "signature": signature}
        yield block, {**block, "thinking": "", "signature": ""}, deltas
    if answer.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces(answer.text)]
        yield {"type": "text", "text": answer.text}, {"type": "text", "text": ""}, deltas
    for call in answer.calls:
        block = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces(call.arguments)]
        yield {**block, "input": _input(call.arguments)}, block, deltas


def _input(arguments: str) -> Any:
    """Text that is no object goes out as a string, as proxies in front of other models send it."""
    try:
        value = json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments
    return value if isinstance(value, dict) else arguments


def events(answer: Answer, request: Request) -> Iterator[Json | str]:
    whole = reply(answer, request)
    begun: Json = {
        **whole,
        "content": [],
        "stop_reason": None,
        "usage": {**whole["usage"], "output_tokens": 1},
    }
    yield {"type": "message_start", "message": begun}
    yield {"type": "ping"}
    for index, (_, start, deltas) in enumerate(_content(answer)):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": answer.usage.output_tokens}}
    yield {"type": "message_stop"}


def error(status: int, message: str) -> Json:
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


error_event = error
