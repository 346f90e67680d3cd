"""Replies and streams of Responses in stored form."""

from collections.abc import Iterator

from mimoagent.models import wire
from mimoagent.models.base import Reply
from mimoagent.models.calls import CallReader, assistant_message
from mimoagent.models.endings import ended
from mimoagent.models.wire import Json
from mimoagent.trajectory.messages import Usage

_CALL_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def parse(body: Json, reader: CallReader, max_output_tokens: int | None = None) -> Reply:
    reason, usage = _reason(body), _usage(body.get("usage") or {})
    if (
        reason == "completed"
        and "incomplete_details" not in body
        and usage.output_tokens == max_output_tokens
    ):
        reason = "length"  # llama.cpp calls a reply completed even when the limit has cut it.
    items, calls = [], []
    for item in body["output"]:
        if field := _CALL_FIELDS.get(item["type"]):
            call = reader.read(item.get("call_id"), item["name"], item.get(field), custom=field == "input")
            calls.append(call)
            item = {**item, "call_id": call["id"], field: call["function"]["arguments"]}
        items.append(item)
    message = assistant_message(
        "\n".join(filter(None, _texts(items))),
        calls,
        reasoning_content="\n\n".join(filter(None, _thoughts(items))),
        responses_items=items,
    )
    return ended(Reply(message, usage, raw=body), reason)


def _reason(body: Json) -> str:
    status: str = body.get("status") or "completed"
    details = body.get("incomplete_details") if status == "incomplete" else None
    return (details or {}).get("reason") or status


def _texts(items: list[Json]) -> Iterator[str]:
    for item in items:
        if item["type"] == "message":
            yield "".join(part.get("text") or part.get("refusal") or "" for part in item.get("content") or ())


def _thoughts(items: list[Json]) -> Iterator[str]:
    for item in items:
        if item["type"] == "reasoning":
            yield from (part.get("text") for part in item.get("content") or item.get("summary") or ())


def _usage(usage: Json) -> Usage:
    details = usage.get("input_tokens_details")
    read, stored = wire.count(details, "cached_tokens"), wire.count(details, "cache_write_tokens")
    fresh = max(wire.count(usage, "input_tokens") - read - stored, 0)
    return Usage(fresh, wire.count(usage, "output_tokens"), read, stored)


class StreamAssembler:
    """Takes the reply from a stream's last event, which repeats all of it."""

    def __init__(self) -> None:
        self._items: list[Json] = []
        self._response: Json | None = None

    def add(self, event: Json) -> None:
        if event.get("type") == "response.output_item.done":
            self._items.append(event["item"])
        elif event.get("type") in _LAST_EVENTS:
            self._response = {"status": event["type"].removeprefix("response."), **event["response"]}

    def body(self) -> Json | None:
        if self._response is None:
            return None
        # Some servers leave the output out of the last event.
        return {**self._response, "output": self._response.get("output") or self._items}
