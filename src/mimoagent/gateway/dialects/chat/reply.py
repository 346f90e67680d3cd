"""A stored reply as Chat gives it."""

import secrets
import time
from collections.abc import Iterator
from functools import cached_property

from mimoagent.gateway.dialects.base import Event, Writer, common_ending
from mimoagent.models.base import Reply
from mimoagent.models.wire import Json, without
from mimoagent.trajectory.messages import Usage, text_of


class ChatWriter(Writer):
    names_events = False
    _begun = False

    @cached_property
    def _head(self) -> Json:
        return {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": self.model_name,
        }

    def body(self, reply: Reply) -> Json:
        choice = {
            "index": 0,
            "message": _message(reply),
            "finish_reason": common_ending(reply),
            "logprobs": None,
        }
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": _usage(reply.usage)}

    def heartbeat(self) -> Iterator[Event]:
        # A comment would not reach a client's own watchdog, which counts chunks.
        yield self._chunk({} if self._begun else {"role": "assistant", "content": ""})
        self._begun = True

    def events(self, reply: Reply) -> Iterator[Event]:
        yield from self.heartbeat()
        message = _message(reply)
        if reasoning := without(message, "role", "content", "tool_calls"):
            yield self._chunk(reasoning)
        if message["content"]:
            yield self._chunk({"content": message["content"]})
        for index, call in enumerate(message.get("tool_calls", ())):
            yield self._chunk({"tool_calls": [{"index": index, **call}]})
        last, usage = self._chunk({}, common_ending(reply)), _usage(reply.usage)
        if (self.request.settings.get("stream_options") or {}).get("include_usage"):
            yield last
            last = {**last, "choices": []}
        yield {**last, "usage": usage}
        yield "[DONE]"

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return {**self._head, "object": "chat.completion.chunk", "choices": [choice]}


def _message(reply: Reply) -> Json:
    stored = reply.message
    calls = [_call(call) for call in stored.get("tool_calls") or ()]
    extras = {
        "reasoning" if stored.get("reasoning_field") == "reasoning" else "reasoning_content": stored.get(
            "reasoning_content"
        ),
        "reasoning_signature": stored.get("reasoning_signature"),
        "tool_calls": calls,
    }
    content = text_of(stored) or (None if calls else "")
    return {"role": "assistant", "content": content, **{key: value for key, value in extras.items() if value}}


def _call(call: Json) -> Json:
    if call["type"] != "custom":
        return call
    custom = {"name": call["function"]["name"], "input": call["function"]["arguments"]}
    return {"id": call["id"], "type": "custom", "custom": custom}


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.total_tokens - usage.output_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_creation_tokens,
        },
    }
