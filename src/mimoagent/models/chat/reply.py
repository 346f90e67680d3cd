"""Chat's replies and streams in stored form."""

from collections import defaultdict
from typing import Any

from mimoagent.models import wire
from mimoagent.models.base import FinishReason, Reply
from mimoagent.models.calls import CallReader, assistant_message, finish_reason
from mimoagent.models.failures import Failure, Kind
from mimoagent.models.wire import Json
from mimoagent.trajectory.messages import Usage, text_of

_CUTS: dict[str, FinishReason] = {"length": "length", "content_filter": "content_filter"}
# The engine gave up part-way, as when it loads new weights: the text is not the model's whole reply.
_ABORTS = ("abort", "error", "insufficient_system_resource", "server_interrupted")
_TEXT_FIELDS = ("content", "refusal", "reasoning_content", "reasoning", "reasoning_signature")


def parse(body: Json, reader: CallReader) -> Reply:
    choice = body["choices"][0]
    said, ending = choice["message"], wire.string(choice.get("finish_reason"))
    if ending in _ABORTS:
        raise Failure(Kind.BROKEN_REPLY, f"the server broke off the reply ({ending})")
    calls = [_stored_call(call, reader) for call in said.get("tool_calls") or ()]
    field = (
        "reasoning" if said.get("reasoning") and not said.get("reasoning_content") else "reasoning_content"
    )
    message = assistant_message(
        text_of(said) or wire.string(said.get("refusal")),
        calls,
        reasoning_content=wire.string(said.get(field)),
        # A server reads reasoning under the name that it writes it under.
        reasoning_field=field if field != "reasoning_content" else None,
        reasoning_signature=said.get("reasoning_signature"),
    )
    return Reply(message, _usage(body.get("usage") or {}), finish_reason(_CUTS.get(ending), calls), raw=body)


def _stored_call(call: Json, reader: CallReader) -> Json:
    if custom := call.get("custom"):
        return reader.read(call.get("id"), custom["name"], custom.get("input"), custom=True)
    stored = reader.read(call.get("id"), call["function"]["name"], call["function"].get("arguments"))
    if call.get("extra_content"):  # where Gemini keeps its signature
        stored["extra_content"] = call["extra_content"]
    return stored


def _usage(usage: Json) -> Usage:
    details = usage.get("prompt_tokens_details")
    read = wire.count(details, "cached_tokens") or wire.count(usage, "prompt_cache_hit_tokens")
    stored = wire.count(details, "cache_write_tokens") or wire.count(usage, "cache_creation_input_tokens")
    fresh = max(wire.count(usage, "prompt_tokens") - read - stored, 0)
    return Usage(fresh, wire.count(usage, "completion_tokens"), read, stored)


class StreamAssembler:
    def __init__(self) -> None:
        self._fields: Json = {}
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._calls: list[Json] = []
        self._open_calls: dict[Any, Json] = {}
        self._ending: str | None = None
        self._token_ids: list[int] = []
        self._logprobs: list[Json] = []

    def add(self, event: Json) -> None:
        self._fields |= {key: value for key, value in event.items() if value is not None}
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            delta = choice.get("delta") or {}
            for field in _TEXT_FIELDS:
                if delta.get(field):
                    self._texts[field].append(delta[field])
            for piece in delta.get("tool_calls") or ():
                self._add_to_call(piece)
            self._token_ids += choice.get("token_ids") or ()
            self._logprobs += (choice.get("logprobs") or {}).get("content") or ()
            self._ending = choice.get("finish_reason") or self._ending

    def _add_to_call(self, piece: Json) -> None:
        index, call_id, function = piece.get("index"), piece.get("id"), piece.get("function") or {}
        name = function.get("name")
        call = self._open_calls.get(index)
        # Some servers give every call the same index, or none; others repeat the id and name in each piece.
        if call is None or (name and call["name"] and self._starts_another(call, index, call_id)):
            call = self._open_calls[index] = {"id": None, "name": "", "arguments": [], "extra_content": None}
            self._calls.append(call)
        call["id"] = call["id"] or call_id
        call["extra_content"] = call["extra_content"] or piece.get("extra_content")
        if name and name != call["name"]:
            call["name"] += name
        if arguments := function.get("arguments"):
            call["arguments"].append(
                arguments if isinstance(arguments, str) else wire.encode(arguments).decode()
            )

    @staticmethod
    def _starts_another(call: Json, index: Any, call_id: Any) -> bool:
        return bool(call_id != call["id"]) if call_id else index is None

    def body(self) -> Json | None:
        if self._ending is None:
            return None
        message: Json = {"role": "assistant", **{key: "".join(text) for key, text in self._texts.items()}}
        if self._calls:
            message["tool_calls"] = [_whole_call(call) for call in self._calls]
        choice: Json = {"index": 0, "message": message, "finish_reason": self._ending}
        if self._token_ids:
            choice["token_ids"] = self._token_ids
        if self._logprobs:
            choice["logprobs"] = {"content": self._logprobs}
        return {**self._fields, "object": "chat.completion", "choices": [choice]}


def _whole_call(call: Json) -> Json:
    function = {"name": call["name"], "arguments": "".join(call["arguments"])}
    extra = {"extra_content": call["extra_content"]} if call["extra_content"] else {}
    return {"id": call["id"], "type": "function", "function": function, **extra}
