"""The server's side of Chat Completions."""

from collections.abc import Iterator, Mapping

from mimoagent.testing import tokens
from mimoagent.testing.dialect import (
    RARE_ENDINGS,
    Answer,
    AnswerCall,
    Json,
    Rejection,
    chat_call,
    openai_error,
    pieces,
    require,
    sign,
)
from mimoagent.testing.script import Request
from mimoagent.trajectory.messages import Message, ToolSchema

NAME = "chat"
OVERFLOW = (
    "This model's maximum context length is 8192 tokens. However, your messages resulted in 9000 tokens."
)

_ROLES = {"system", "developer", "user", "assistant", "tool"}


def read(body: Json, headers: Mapping[str, str]) -> tuple[list[Message], list[ToolSchema]]:
    tools = body.get("tools") or []
    require(body.get("tools") != [], "'tools' must not be an empty array.")
    require(all(tool[tool["type"]]["name"] for tool in tools), "Every tool needs a name.")
    for key in ("tool_choice", "parallel_tool_calls"):
        require(tools or key not in body, f"'{key}' is only allowed when 'tools' are specified.")
    require(body.get("stream") or "stream_options" not in body, "'stream_options' needs 'stream'.")
    return [_read_message(message, index) for index, message in enumerate(body["messages"])], tools


def _read_message(message: Json, index: int) -> Message:
    role, content = message["role"], message.get("content")
    if role not in _ROLES:
        raise Rejection(f"messages[{index}] has the unknown role {role!r}.")
    if content is None and not message.get("tool_calls"):
        raise Rejection(f"messages[{index}] has no content.")
    if isinstance(content, list) and role != "user" and any(part["type"] != "text" for part in content):
        raise Rejection(f"messages[{index}]: only a user message may hold images and other media.")
    reasoning = message.get("reasoning_content")
    if reasoning and message.get("reasoning_signature") != sign(reasoning):
        raise Rejection(f"messages[{index}]: the reasoning's signature is missing or does not match.")
    if message.get("tool_calls") is None:
        return message
    require(message["tool_calls"], f"messages[{index}].tool_calls must not be an empty array.")
    return {**message, "tool_calls": [_read_call(call) for call in message["tool_calls"]]}


def _read_call(call: Json) -> Json:
    if call["type"] == "custom":
        return chat_call(call["id"], call["custom"]["name"], call["custom"]["input"], "custom")
    return chat_call(call["id"], call["function"]["name"], call["function"]["arguments"])


def reply(answer: Answer, request: Request) -> Json:
    message: Json = {"role": "assistant", "content": answer.text or None, "refusal": None}
    if answer.reasoning:
        message |= {"reasoning_content": answer.reasoning, "reasoning_signature": sign(answer.reasoning)}
    if answer.calls:
        message["tool_calls"] = [_call(call, request) for call in answer.calls]
    choice = {"index": 0, "message": message, "finish_reason": _ending(answer), "logprobs": None}
    head = _head(answer, request, "chat.completion") | tokens.of_prompt(request)
    return {**head, "choices": [choice | tokens.of_choice(answer, request)], "usage": _usage(answer)}


def _call(call: AnswerCall, request: Request) -> Json:
    if any(tool["type"] == "custom" and tool["custom"]["name"] == call.name for tool in request.tools):
        return {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": call.arguments}}
    return chat_call(call.id, call.name, call.arguments)


def events(answer: Answer, request: Request) -> Iterator[Json | str]:
    head = _head(answer, request, "chat.completion.chunk")
    for number, delta in enumerate(_deltas(answer)):
        prompt = {} if number else tokens.of_prompt(request)
        yield {**head, **prompt, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    last = {"index": 0, "delta": {}, "finish_reason": _ending(answer)}
    yield {**head, "choices": [last | tokens.of_choice(answer, request)]}
    if (request.body.get("stream_options") or {}).get("include_usage"):
        yield {**head, "choices": [], "usage": _usage(answer)}
    yield "[DONE]"


def _deltas(answer: Answer) -> Iterator[Json]:
    yield {"role": "assistant", "content": ""}
    if answer.reasoning:
        yield from ({"reasoning_content": piece} for piece in pieces(answer.reasoning))
        yield {"reasoning_signature": sign(answer.reasoning)}
    yield from ({"content": piece} for piece in pieces(answer.text))
    for index, call in enumerate(answer.calls):
        yield {"tool_calls": [{"index": index, **chat_call(call.id, call.name, "")}]}
        for piece in pieces(call.arguments):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _ending(answer: Answer) -> str:
    return RARE_ENDINGS.get(answer.finish_reason, answer.finish_reason)


def _head(answer: Answer, request: Request, kind: str) -> Json:
    return {"id": f"chatcmpl-{answer.number}", "object": kind, "created": 1, "model": request.body["model"]}


def _usage(answer: Answer) -> Json:
    usage = answer.usage
    return {
        "prompt_tokens": usage.total_tokens - usage.output_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_creation_tokens,
        },
    }


def error(status: int, message: str) -> Json:
    return {"error": openai_error(status, message, OVERFLOW)}


error_event = error
