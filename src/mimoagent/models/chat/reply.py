"""Chat's replies and streams in stored form."""

from dataclasses import dataclass, field
from typing import Any

from mimoagent.models import wire
from mimoagent.models.base import Reply
from mimoagent.models.calls import CallReader
from mimoagent.models.chat.deltas import Pieces
from mimoagent.models.endings import ended
from mimoagent.models.failures import raise_if_error
from mimoagent.models.wire import Json, without
from mimoagent.trajectory.messages import Message, Usage, text_of

_CALL_KEYS = ("index", "id", "type", "function", "custom")


def parse(body: Json, reader: CallReader) -> Reply:
    choice = body["choices"][0]
    raise_if_error(choice)  # OpenRouter puts an error here if it came after the reply had begun.
    reply = Reply(_stored_message(choice["message"], reader), _usage(body.get("usage") or {}), raw=body)
    return ended(reply, choice.get("finish_reason"), _upstream_reason(choice))


def _upstream_reason(choice: Json) -> str | None:
    """The provider's own finish reason. OpenRouter puts it in the choice, and LiteLLM one level down."""
    return ((choice.get("provider_specific_fields") or {}) | choice).get("native_finish_reason")


def _stored_message(said: Json, reader: CallReader) -> Message:
    message: Message = {"role": "assistant", "content": text_of(said) or wire.string(said.get("refusal"))}
    if calls := [_stored_call(call, reader) for call in said.get("tool_calls") or ()]:
        message["tool_calls"] = calls
    added = _additions(said, "role", "content", "refusal", "tool_calls")
    parts = said["content"] if isinstance(said.get("content"), list) else []
    if any(part["type"] != "text" or _additions(part, "type", "text") for part in parts):
        added["content"] = parts
    # A server reads reasoning under the name that it writes it under, and some insist even on an empty one.
    names = [name for name in ("reasoning_content", "reasoning") if isinstance(added.get(name), str)]
    if names:
        name = max(names, key=lambda name: bool(added[name]))
        message["reasoning_content"] = added.pop(name)
        message |= {"reasoning_field": name} if name != "reasoning_content" else {}
    elif thoughts := [text_of({"content": part["thinking"]}) for part in parts if part["type"] == "thinking"]:
        message |= {"reasoning_content": "\n\n".join(thoughts), "reasoning_field": "content"}
    if signature := added.pop("reasoning_signature", None):
        message["reasoning_signature"] = signature
    return wire.encodable(message | ({"chat_fields": added} if added else {}))


def _stored_call(call: Json, reader: CallReader) -> Json:
    if custom := call.get("custom"):
        stored = reader.read(call.get("id"), custom["name"], custom.get("input"), custom=True)
    else:
        function = call["function"]
        stored = reader.read(call.get("id"), function["name"], function.get("arguments"))
        stored["function"] |= _additions(function, "name", "arguments")
    return stored | _additions(call, *_CALL_KEYS)


def _additions(fields: Json, *standard: str) -> Json:
    """What the provider has added, such as signatures. It all goes back, whether we know it or not."""
    return {
        key: value for key, value in fields.items() if key not in standard and value not in (None, [], {})
    }


def _usage(usage: Json) -> Usage:
    details = usage.get("prompt_tokens_details")
    read = wire.count(details, "cached_tokens") or wire.count(usage, "prompt_cache_hit_tokens")
    stored = wire.count(details, "cache_write_tokens") or wire.count(usage, "cache_creation_input_tokens")
    fresh = max(wire.count(usage, "prompt_tokens") - read - stored, 0)
    return Usage(fresh, wire.count(usage, "completion_tokens"), read, stored)


@dataclass(slots=True)
class _OpenCall:
    id: Any = None
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    additions: Pieces = field(default_factory=Pieces)

    def whole(self) -> Json:
        added = self.additions.whole()
        function = {**added["function"], "name": self.name, "arguments": "".join(self.arguments)}
        return {**added, "id": self.id, "type": "function", "function": function}


class StreamAssembler:
    def __init__(self) -> None:
        self._fields: Json = {}
        self._message = Pieces()
        self._calls: list[_OpenCall] = []
        self._open_calls: dict[Any, _OpenCall] = {}
        self._ending: str | None = None
        self._upstream_ending: str | None = None
        self._token_ids: list[int] = []
        self._logprobs: list[Json] = []

    def add(self, event: Json) -> None:
        self._fields |= {key: value for key, value in event.items() if value is not None}
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            raise_if_error(choice)
            delta = choice.get("delta") or {}
            self._message.add(without(delta, "role", "tool_calls"))
            for piece in delta.get("tool_calls") or ():
                self._add_to_call(piece)
            self._token_ids += choice.get("token_ids") or ()
            self._logprobs += (choice.get("logprobs") or {}).get("content") or ()
            self._ending = choice.get("finish_reason") or self._ending
            self._upstream_ending = _upstream_reason(choice) or self._upstream_ending

    def _add_to_call(self, piece: Json) -> None:
        index, call_id, function = piece.get("index"), piece.get("id"), piece.get("function") or {}
        name = function.get("name")
        call = self._open_calls.get(index)
        # Some servers give every call the same index, or none; others repeat the id and name in each piece.
        if call is None or (name and call.name and self._starts_another(call, index, call_id)):
            call = self._open_calls[index] = _OpenCall()
            self._calls.append(call)
        call.id = call.id or call_id
        call.additions.add(without(piece, *_CALL_KEYS) | {"function": without(function, "name", "arguments")})
        if name and name != call.name:
            call.name += name
        if arguments := function.get("arguments"):
            call.arguments.append(
                arguments if isinstance(arguments, str) else wire.encode(arguments).decode()
            )

    @staticmethod
    def _starts_another(call: _OpenCall, index: Any, call_id: Any) -> bool:
        return bool(call_id != call.id) if call_id else index is None

    def body(self) -> Json | None:
        if self._ending is None:
            return None
        message = {"role": "assistant", **self._message.whole()}
        if self._calls:
            message["tool_calls"] = [call.whole() for call in self._calls]
        choice: Json = {"index": 0, "message": message, "finish_reason": self._ending}
        if self._upstream_ending:
            choice["native_finish_reason"] = self._upstream_ending
        if self._token_ids:
            choice["token_ids"] = self._token_ids
        if self._logprobs:
            choice["logprobs"] = {"content": self._logprobs}
        return {**self._fields, "object": "chat.completion", "choices": [choice]}
