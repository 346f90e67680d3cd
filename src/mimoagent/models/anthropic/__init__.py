"""Anthropic's Messages."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

from pydantic import Field

from mimoagent.models import wire
from mimoagent.models.anthropic import reply, request
from mimoagent.models.base import Reply
from mimoagent.models.calls import CallReader
from mimoagent.models.config import HttpModelConfig
from mimoagent.models.http import HttpModel, body_fields
from mimoagent.models.transport import Request
from mimoagent.models.wire import Body, Json
from mimoagent.trajectory.messages import Message, ToolSchema

# Requests and replies follow the types of the official SDK, which sends this version.
API_VERSION = "2026-10-21"
_VERSION_WITH_SAMPLING = "2023-06-01"  # Later ones refuse these settings at any value.
_SAMPLING = ("temperature", "top_p", "top_k")
_TOOL_CHOICES = {"none": "none", "auto": "auto", "required": "any"}


class AnthropicConfig(HttpModelConfig):
    variable_prefix: ClassVar[str] = "ANTHROPIC"
    header_variables: ClassVar[dict[str, str]] = {}
    default_base_url: ClassVar[str] = "https://api.anthropic.com"

    protocol: str = "anthropic"
    default_max_tokens: int = Field(32_000, gt=0)
    """The request's `max_tokens`, unless `model_kwargs` has it. Thinking counts toward it."""
    set_user_id: bool = False
    """Sends a random `metadata.user_id` per rollout, for proxies that route by it."""

    def urls(self) -> list[str]:
        return [url.removesuffix("/v1") for url in super().urls()]


class AnthropicModel(HttpModel[request.Encoded]):
    Config = AnthropicConfig
    config: AnthropicConfig

    path = "/v1/messages"
    assembler = reply.StreamAssembler

    def __init__(self, config: AnthropicConfig) -> None:
        super().__init__(config)
        self._user_id = uuid.uuid4().hex

    def for_rollout(self) -> Self:
        view = super().for_rollout()
        view._user_id = uuid.uuid4().hex
        return view

    def _fields(self, options: Mapping[str, Any]) -> Json:
        # A long reply that is not streamed is silent for longer than the way to the API allows.
        fields = {"stream": True} | super()._fields(options)
        if isinstance(choice := fields.get("tool_choice"), str):
            fields["tool_choice"] = {"type": _TOOL_CHOICES.get(choice, choice)}
        return fields

    def _headers(self) -> dict[str, str]:
        # Some compatible servers read the key only as a bearer token, and others only here.
        return super()._headers() | {"X-Api-Key": self._key}

    def _request(self, body: Body, fields: Json, options: Mapping[str, Any]) -> Request:
        sent = super()._request(body, fields, options)
        samples = any(fields.get(name) is not None for name in _SAMPLING)
        version = _VERSION_WITH_SAMPLING if samples else API_VERSION
        return replace(sent, headers={"anthropic-version": version, **sent.headers})

    def _encode_message(self, message: Message) -> request.Encoded:
        return request.encode_message(message)

    def _encode_body(self, messages: Sequence[Message], tools: Sequence[ToolSchema], fields: Json) -> Body:
        system, turns = request.split_system(messages)
        defaults = {"max_tokens": self.config.default_max_tokens, "system": system or None}
        if self.config.set_user_id:
            fields = {**fields, "metadata": {"user_id": self._user_id, **(fields.get("metadata") or {})}}
        fields = body_fields(defaults, fields, [request.wire_tool(tool) for tool in tools])
        return wire.encode_with_array(fields, "messages", request.arrange(self._encoded(turns)))

    def _parse(self, body: Json, calls: CallReader, fields: Json) -> Reply:
        return reply.parse(body, calls)
