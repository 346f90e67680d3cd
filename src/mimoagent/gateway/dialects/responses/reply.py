"""A stored reply as Responses gives it."""

import itertools
import secrets
import time
from collections.abc import Iterator
from functools import cached_property

from mimoagent.gateway.dialects.base import UNSIGNED, Event, Writer, common_ending
from mimoagent.gateway.rules import Refusal
from mimoagent.models.base import Reply
from mimoagent.models.calls import arguments_object
from mimoagent.models.wire import Json
from mimoagent.trajectory.messages import Message, Usage, text_of

_CUTS = {"length": "max_output_tokens", "content_filter": "content_filter"}
# For each type of call: the field with its text, and the stem of its events.
_CALLS = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}
# For each type of part: the field with its text, and the stem of that text's events.
_TEXTS = {
    "output_text": ("text", "response.output_text"),
    "refusal": ("refusal", "response.refusal"),
    "summary_text": ("text", "response.reasoning_summary_text"),
}


class ResponsesWriter(Writer):
    streams_overflow = True
    _begun = False

    @cached_property
    def _numbers(self) -> Iterator[int]:
        return itertools.count()

    @cached_property
    def _unfinished(self) -> Json:
        return {
            "id": _new_id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "model": self.model_name,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": [],
            "parallel_tool_calls": self.request.settings.get("parallel_tool_calls") is not False,
            "tool_choice": self.request.settings.get("tool_choice") or "auto",
            "tools": [],
            "store": False,
            "usage": None,
        }

    def body(self, reply: Reply) -> Json:
        cut = _CUTS.get(common_ending(reply))
        own_usage = reply.raw.get("usage") or {} if self.passes_through else {}
        return {
            **self._unfinished,
            "status": "incomplete" if cut else "completed",
            "incomplete_details": {"reason": cut} if cut else None,
            "output": reply.message.get("responses_items") or list(self._items(reply.message)),
            "usage": _usage(reply.usage, own_usage.get("output_tokens_details")),
        }

    def heartbeat(self) -> Iterator[Event]:
        # A comment would not reach Codex's watchdog, which counts events.
        if not self._begun:
            self._begun = True
            yield self._event("response.created", response=self._unfinished)
        yield self._event("response.in_progress", response=self._unfinished)

    def events(self, reply: Reply) -> Iterator[Event]:
        yield from self.heartbeat()
        whole = self.body(reply)
        for index, item in enumerate(whole["output"]):
            for kind, fields in _item_events(item):
                yield self._event(kind, output_index=index, **fields)
        yield self._event(f"response.{whole['status']}", response=whole)

    def failure(self, refusal: Refusal) -> Iterator[Event]:
        yield from self.heartbeat()
        error = self.error(refusal)["error"]
        said = {"code": error["code"] or "invalid_prompt", "message": error["message"]}
        # The SDKs raise on the first of these, and Codex reads the second.
        yield self._event("error", **said, param=None, error=error)
        yield self._event("response.failed", response={**self._unfinished, "status": "failed", "error": said})

    def _event(self, kind: str, **fields: object) -> Json:
        return {"type": kind, "sequence_number": next(self._numbers), **fields}

    def _items(self, message: Message) -> Iterator[Json]:
        if thinking := message.get("reasoning_content"):
            summary = [{"type": "summary_text", "text": thinking}]
            yield {
                "type": "reasoning",
                "id": _new_id("rs"),
                "summary": summary,
                "encrypted_content": UNSIGNED,
            }
        if text := text_of(message):
            content = [{"type": "output_text", "text": text, "annotations": []}]
            item = {"type": "message", "id": _new_id("msg"), "role": "assistant", "content": content}
            yield {**item, "status": "completed"}
        yield from map(self._call_item, message.get("tool_calls") or ())

    def _call_item(self, call: Json) -> Json:
        name, text = call["function"]["name"], call["function"]["arguments"]
        item, origin = {"call_id": call["id"], "status": "completed"}, self.request.renamed.get(name, {})
        if origin.get("type") == "tool_search_call":
            search = {"execution": "client", "arguments": arguments_object(call)}
            return {**origin, "id": _new_id("tsc"), **item, **search}
        kind, prefix = ("custom_tool_call", "ctc") if call["type"] == "custom" else ("function_call", "fc")
        return {"type": kind, "id": _new_id(prefix), **item, "name": name, **origin, _CALLS[kind][0]: text}


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    kind, at = item["type"], {"item_id": item.get("id")}
    if kind in _CALLS:
        field, stem = _CALLS[kind]
        yield "response.output_item.added", {"item": {**item, field: "", "status": "in_progress"}}
        yield f"{stem}.delta", {**at, "delta": item[field]}
        yield f"{stem}.done", {**at, "name": item["name"], field: item[field]}
    elif kind == "message":
        yield "response.output_item.added", {"item": {**item, "content": [], "status": "in_progress"}}
        for index, part in enumerate(item.get("content") or ()):
            yield from _part_events(part, "content_part", {**at, "content_index": index, "logprobs": []})
    elif kind == "reasoning":
        yield "response.output_item.added", {"item": {**item, "summary": []}}
        for index, part in enumerate(item.get("summary") or ()):
            yield from _part_events(part, "reasoning_summary_part", {**at, "summary_index": index})
    else:
        yield "response.output_item.added", {"item": item}
    yield "response.output_item.done", {"item": item}


def _part_events(part: Json, part_stem: str, at: Json) -> Iterator[tuple[str, Json]]:
    field, stem = _TEXTS.get(part.get("type", ""), _TEXTS["output_text"])
    text = part.get(field) or ""
    yield f"response.{part_stem}.added", {**at, "part": {**part, field: ""}}
    yield f"{stem}.delta", {**at, "delta": text}
    yield f"{stem}.done", {**at, field: text}
    yield f"response.{part_stem}.done", {**at, "part": part}


def _usage(usage: Usage, output_details: Json | None) -> Json:
    return {
        "input_tokens": usage.total_tokens - usage.output_tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_creation_tokens,
        },
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0, **(output_details or {})},
        "total_tokens": usage.total_tokens,
    }


def _new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"
