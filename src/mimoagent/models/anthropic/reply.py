"""Replies and streams of Messages in stored form."""

from collections import defaultdict
from typing import Any

from mimoagent.models import wire
from mimoagent.models.base import Reply
from mimoagent.models.calls import CallReader, arguments_object, assistant_message
from mimoagent.models.endings import ended
from mimoagent.models.wire import Json
from mimoagent.trajectory.messages import Usage

_USAGE_FIELDS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def parse(body: Json, reader: CallReader) -> Reply:
    blocks, calls = [], []
    for block in body["content"]:
        if block["type"] == "tool_use":
            call = reader.read(block.get("id"), block["name"], block.get("input"))
            calls.append(call)
            block = {**block, "id": call["id"], "input": arguments_object(call)}
        blocks.append(block)
    thoughts = [block["thinking"] for block in blocks if block["type"] == "thinking"]
    message = assistant_message(
        "".join(wire.string(block.get("text")) for block in blocks if block["type"] == "text"),
        calls,
        reasoning_content="\n\n".join(filter(None, thoughts)),
        anthropic_blocks=blocks,
    )
    usage = Usage(*(wire.count(body.get("usage"), field) for field in _USAGE_FIELDS))
    return ended(Reply(message, usage, raw=body), body.get("stop_reason"))


class StreamAssembler:
    def __init__(self) -> None:
        self._message: Json = {}
        self._blocks: dict[int, Json] = {}
        self._deltas: dict[int, dict[str, list[str]]] = {}
        self._ended = False

    def add(self, event: Json) -> None:
        match event.get("type"):
            case "message_start":
                self._message = dict(event["message"])
            case "content_block_start":
                self._blocks[event["index"]] = {**event["content_block"]}
                self._deltas[event["index"]] = defaultdict(list)
            case "content_block_delta":
                self._add_delta(event["index"], event["delta"])
            case "message_delta":
                # Counts are totals so far; a server may repeat as null or 0 one that it gave at the start.
                counts = {key: value for key, value in (event.get("usage") or {}).items() if value}
                self._message |= {**event["delta"], "usage": {**(self._message.get("usage") or {}), **counts}}
            case "message_stop":
                self._ended = True

    def _add_delta(self, index: int, delta: Json) -> None:
        block = self._blocks[index]
        for field, value in delta.items():
            if field == "citation":
                block["citations"] = [*(block.get("citations") or ()), value]
            elif isinstance(value, list):
                block[field] = [*(block.get(field) or ()), *value]
            elif value is not None and not isinstance(value, str):
                block[field] = value
            elif value and field != "type":
                self._deltas[index][field].append(value)

    def body(self) -> Json | None:
        if not self._ended:
            return None
        return {**self._message, "content": [self._whole_block(index) for index in sorted(self._blocks)]}

    def _whole_block(self, index: int) -> Json:
        block = dict(self._blocks[index])
        for field, pieces in self._deltas[index].items():
            if field == "partial_json":
                block["input"] = _input("".join(pieces))
            else:
                block[field] = (block.get(field) or "") + "".join(pieces)
        return block


def _input(text: str) -> Any:
    """What is no JSON object stays text, so that the agent can tell the model what it wrote."""
    try:
        value = wire.decode(text)
    except ValueError:
        return text
    return value if isinstance(value, dict) else text
