"""What the three protocols share: settings, keys, the cache of encoded messages, and the query itself."""

import asyncio
import copy
import itertools
import operator
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Generic, Self, TypeVar

from mimoagent.models.base import Model, Reply
from mimoagent.models.calls import CallReader, assistant_message
from mimoagent.models.config import CLIENT_KEYS, HttpModelConfig
from mimoagent.models.failures import Failure, Kind
from mimoagent.models.replicas import Replicas, Route
from mimoagent.models.retries import Retrier
from mimoagent.models.transport import MALFORMED, Assembler, Request, Transport, malformed
from mimoagent.models.wire import Body, Json
from mimoagent.trajectory.messages import Message, ToolSchema, text_of

Encoded = TypeVar("Encoded")

_NOT_IN_BODY = {*CLIENT_KEYS, "extra_body", "extra_headers", "extra_query"}


class _Cache(Generic[Encoded]):
    """Encodes each message once. Of a conversation that has only grown, it looks up only the new ones."""

    def __init__(self) -> None:
        self._by_id: dict[int, tuple[Message, Encoded]] = {}
        self._last: list[Message] = []
        self._last_encoded: list[Encoded] = []

    def encoded(self, messages: Sequence[Message], encode: Callable[[Message], Encoded]) -> list[Encoded]:
        if not (len(self._last) <= len(messages) and all(map(operator.is_, self._last, messages))):
            self._last, self._last_encoded = [], []
        for message in messages[len(self._last) :]:
            # The cache holds the message too, which keeps Python from reusing its id.
            if id(message) not in self._by_id:
                self._by_id[id(message)] = (message, encode(message))
            self._last.append(message)
            self._last_encoded.append(self._by_id[id(message)][1])
        return self._last_encoded.copy()


class HttpModel(Model, Generic[Encoded]):
    Config: ClassVar[type[HttpModelConfig]] = HttpModelConfig
    config: HttpModelConfig

    path: ClassVar[str]
    assembler: ClassVar[Callable[[], Assembler]]

    def __init__(self, config: HttpModelConfig) -> None:
        super().__init__(config)
        self._transports = [Transport(config, url, self.path) for url in config.urls()]
        self._replicas = Replicas(self._transports)
        self._route = Route(self._replicas)
        first, *others = (transport.name for transport in self._transports)
        self._retrier = Retrier(config, f"{first} (with its replicas)" if others else first)
        self._keys = itertools.cycle(config.keys_in_use())
        self._key = config.keys_in_use()[0]
        self._headers_from_variables = config.headers_from_variables()
        # Only a rollout's view has one: the run's model would keep every message for ever.
        self._cache: _Cache[Encoded] | None = None

    @abstractmethod
    def _encode_message(self, message: Message) -> Encoded: ...

    @abstractmethod
    def _encode_body(self, messages: Sequence[Message], tools: Sequence[ToolSchema], fields: Json) -> Body:
        """`fields` are the model's name and the user's settings, which win over the protocol's defaults."""

    @abstractmethod
    def _parse(self, body: Json, calls: CallReader, fields: Json) -> Reply: ...

    def _headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._key}"}

    def for_rollout(self) -> Self:
        view = copy.copy(self)
        view._key = next(self._keys)
        view._cache = _Cache()
        view._route = Route(self._replicas)
        return view

    def with_sampling(self, sampling: Mapping[str, Any]) -> Self:
        # In the config, because the gateway looks there for what a CLI may not choose.
        view = copy.copy(self)
        view.config = self.config.with_sampling(sampling)
        return view

    async def start(self) -> None:
        for transport in self._transports:
            await transport.open()

    async def close(self) -> None:
        await asyncio.gather(*(transport.close() for transport in self._transports))

    def request_body(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSchema] = (),
        options: Mapping[str, Any] | None = None,
    ) -> bytes:
        return b"".join(self._encode_body(messages, tools, self._fields(options or {})))

    async def query(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSchema] = (),
        options: Mapping[str, Any] | None = None,
    ) -> Reply:
        await self.start()
        discarded: list[Reply] = []
        while True:
            reply, waited = await self._retrier.run(lambda: self._attempt(messages, tools, options or {}))
            reply = replace(reply, waited=reply.waited + waited) if waited else reply
            if len(discarded) >= self.config.resample_empty_replies or not _is_empty(reply):
                break
            discarded.append(reply)
        if not discarded:
            return reply
        waited = sum(each.waited for each in (*discarded, reply))
        return replace(reply, waited=waited, discarded=discarded, flags=reply.flags | {"reply_resampled"})

    async def _attempt(
        self, messages: Sequence[Message], tools: Sequence[ToolSchema], options: Mapping[str, Any]
    ) -> Reply:
        fields = self._fields(options)
        request = self._request(self._encode_body(messages, tools, fields), fields, options)
        reply, lost = await self._route.send(lambda to: self._exchange(to, request, messages, tools, fields))
        return replace(reply, waited=lost) if lost else reply

    async def _exchange(
        self,
        transport: Transport,
        request: Request,
        messages: Sequence[Message],
        tools: Sequence[ToolSchema],
        fields: Json,
    ) -> Reply:
        try:
            body = await transport.send(request, type(self).assembler())
        except Failure as failure:
            if failure.kind is not Kind.MALFORMED_CALL:
                raise
            return Reply(assistant_message(failure.generation, []), finish_reason="malformed")
        calls = CallReader(messages, tools)
        try:
            return self._parse(body, calls, fields)
        except MALFORMED as error:
            raise malformed(error) from None

    def _fields(self, options: Mapping[str, Any]) -> Json:
        fields: Json = {"model": self.config.model_name}
        for layer in (self.config.model_kwargs, options):
            fields |= {key: value for key, value in layer.items() if key not in _NOT_IN_BODY}
            fields |= layer.get("extra_body") or {}
        return fields

    def _request(self, body: Body, fields: Json, options: Mapping[str, Any]) -> Request:
        headers: Json = self._headers() | self._headers_from_variables
        query: Json = {}
        for layer in (self.config.model_kwargs, options):
            headers |= layer.get("extra_headers") or {}
            query |= layer.get("extra_query") or {}
        headers = {name: str(value).strip() for name, value in headers.items() if value is not None}
        return Request(body, bool(fields.get("stream")), headers, query)

    def _encoded(self, messages: Sequence[Message]) -> list[Encoded]:
        return (self._cache or _Cache()).encoded(messages, self._encode_message)

    def _forget_encodings(self) -> None:
        self._cache = self._cache and _Cache()


def body_fields(defaults: Json, fields: Json, tools: list[Json]) -> Json:
    """A request's fields but for its messages. A null removes one; the user's `tools` add to ours."""
    merged = {**defaults, **fields, "tools": [*tools, *(fields.get("tools") or ())]}
    if not merged["tools"]:  # The APIs refuse these fields in a request that has no tools.
        merged |= dict.fromkeys(("tools", "tool_choice", "parallel_tool_calls"))
    if not merged.get("stream"):
        merged["stream_options"] = None
    return {key: value for key, value in merged.items() if value is not None}


def _is_empty(reply: Reply) -> bool:
    message = reply.message
    # Responses has calls, such as a search for tools, that are no entry of `tool_calls`.
    acts = any(item["type"] not in ("message", "reasoning") for item in message.get("responses_items") or ())
    return reply.finish_reason == "stop" and not (acts or text_of(message).strip())
