"""Asks an inference engine for the token ids of a call. Their lengths are checked where they are recorded."""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mimoagent.errors import ModelQueryError
from mimoagent.models import wire
from mimoagent.models.base import Reply
from mimoagent.models.chat.reply import StreamAssembler
from mimoagent.models.failures import Failure
from mimoagent.models.transport import MALFORMED, Request, Transport
from mimoagent.models.wire import Json
from mimoagent.trajectory.messages import Message
from mimoagent.trajectory.tokens import CallTokens

_NO_IDS = "the reply has no token ids"


@dataclass(frozen=True, slots=True)
class Engine:
    fields: Json
    """They go into every request, whatever the config or a CLI asks for."""
    read: Callable[[Json], tuple[Any, Any]]
    """A reply's prompt ids and sampled ids, each None if it is not there."""
    streaming_fields: Json | None = None
    """In place of `fields`, if they differ for a stream."""
    gives_prompt: bool = True


def _read_vllm(body: Json) -> tuple[Any, Any]:
    return body.get("prompt_token_ids"), body["choices"][0].get("token_ids")


def _read_sglang(body: Json) -> tuple[Any, Any]:
    choice, extension = body["choices"][0], body.get("sglext") or {}
    if extension.get("output_ids"):
        return extension.get("input_ids"), extension["output_ids"][0]
    return choice.get("prompt_token_ids"), choice.get("response_token_ids")


def _read_llamacpp(body: Json) -> tuple[Any, Any]:
    entries = _logprob_entries(body)
    return None, [entry["id"] for entry in entries] if entries and "id" in entries[0] else None


def _logprob_entries(body: Json) -> list[Json]:
    return (body["choices"][0].get("logprobs") or {}).get("content") or []


_LOGPROBS = {"logprobs": True, "top_logprobs": 0}
_ENGINES = {
    "vllm": Engine({**_LOGPROBS, "return_token_ids": True}, _read_vllm),
    "sglang": Engine(
        {**_LOGPROBS, "return_token_ids": True},
        _read_sglang,
        {**_LOGPROBS, "return_input_ids_in_sglext": True, "return_output_ids_in_sglext": True},
    ),
    # It refuses logprobs in a stream that has tools, and gives none for `top_logprobs: 0`.
    "llamacpp": Engine(
        {"logprobs": True, "top_logprobs": 1, "stream": False}, _read_llamacpp, gives_prompt=False
    ),
}


class Capture:
    """Gets the token ids and logprobs of replies from a chat server. One instance serves a whole run."""

    def __init__(self, engine: str) -> None:
        self._name = engine
        self._engine = _ENGINES[engine]
        self._has_seen_ids = False

    def request_fields(self, fields: Json) -> Json:
        engine = self._engine
        if not fields.get("stream"):
            return fields | engine.fields
        counted = {**(fields.get("stream_options") or {}), "include_usage": True}
        return fields | {"stream_options": counted} | (engine.streaming_fields or engine.fields)

    async def prompt_ids(self, transport: Transport, request: Request, model: str) -> Any:
        """For an engine whose reply will lack them: has it render and tokenize the very same request."""
        if self._engine.gives_prompt:
            return None
        rendered = await _ask(transport, replace(request, root_path="/apply-template"))
        asked = {
            "model": model,
            "content": rendered.get("prompt"),
            "add_special": True,
            "parse_special": True,
        }
        tokenized = await _ask(transport, replace(request, root_path="/tokenize", body=[wire.encode(asked)]))
        return tokenized.get("tokens")

    def with_tokens(self, reply: Reply, messages: Sequence[Message], prompt: Any) -> Reply:
        if not reply.raw:
            return replace(reply, tokens=CallTokens(error="the server could not parse the model's call"))
        tokens = _read_tokens(self._engine, dict(reply.raw), prompt)
        # An endpoint that has never given ids would make every rollout useless, so the run stops.
        if tokens.error == _NO_IDS and not self._has_seen_ids:
            raise ModelQueryError(
                f"model.token_capture is {self._name}, but {_NO_IDS}. Check that the server is that engine, "
                "that no proxy drops unknown fields, and that include_reasoning is not false.",
                cause="model_gives_no_token_ids",
                fatal=True,
            )
        self._has_seen_ids = True
        if _has_media(messages):
            tokens = CallTokens(error="the prompt holds an image or other media, which ids cannot stand for")
        return replace(reply, tokens=tokens)


async def _ask(transport: Transport, request: Request) -> Json:
    try:
        return await transport.send(request, StreamAssembler())
    except Failure as failure:
        text = f"at {request.root_path}, for token_capture: {failure}"
        raise Failure(failure.kind, text, retry_after=failure.retry_after) from None


def _read_tokens(engine: Engine, body: Json, prompt: Any) -> CallTokens:
    try:
        own_prompt, sampled = engine.read(body)
        if sampled is None:
            return CallTokens(error=_NO_IDS)
        logprobs = [float(entry["logprob"]) for entry in _logprob_entries(body)]
        return CallTokens(array("I", own_prompt or prompt or ()), array("I", sampled), logprobs)
    except (*MALFORMED, OverflowError) as error:
        return CallTokens(error=f"the reply's token ids are malformed ({type(error).__name__})")


def _has_media(messages: Sequence[Message]) -> bool:
    contents = (message["content"] for message in messages if isinstance(message.get("content"), list))
    return any(part.get("type") != "text" for content in contents for part in content)
