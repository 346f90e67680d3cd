"""Anthropic's Messages."""

import uuid
from collections.abc import Sequence
from typing import ClassVar, Self

from pydantic import Field

from mimoagent.models import wire
from mimoagent.models.anthropic import reply, request
from mimoagent.models.base import Reply
from mimoagent.models.calls import CallReader
from mimoagent.models.config import HttpModelConfig
from mimoagent.models.http import HttpModel, body_fields
from mimoagent.models.wire import Json
from mimoagent.trajectory.messages import Message, ToolSchema

API_VERSION = "2026-10-21"  # that of the official SDK whose types the requests and replies follow


class AnthropicConfig(HttpModelConfig):
    variable_prefix: ClassVar[str] = "ANTHROPIC"
    header_variables: ClassVar[dict[str, str]] = {}
    default_base_url: ClassVar[str] = "https://api.anthropic.com"

    protocol: str = "anthropic"
    timeout: float = Field(600, gt=0)
    default_max_tokens: int = Field(8192, gt=0)
    set_user_id: bool = False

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

    def _headers(self) -> dict[str, str]:
        # Some compatible servers read the key only as a bearer token, and others only here.
        return super()._headers() | {"X-Api-Key": self._key, "anthropic-version": API_VERSION}

    def _encode_message(self, message: Message) -> request.Encoded:
        return request.encode_message(message)

    def _encode_body(self, messages: Sequence[Message], tools: Sequence[ToolSchema], fields: Json) -> bytes:
        system, turns = request.split_system(messages)
        defaults = {"max_tokens": self.config.default_max_tokens, "system": system or None}
        if self.config.set_user_id:
            fields = {**fields, "metadata": {"user_id": self._user_id, **(fields.get("metadata") or {})}}
        fields = body_fields(defaults, fields, [request.wire_tool(tool) for tool in tools])
        return wire.encode_with_array(fields, "messages", request.arrange(self._encoded(turns)))

    def _parse(self, body: Json, calls: CallReader, fields: Json) -> Reply:
        return reply.parse(body, calls)
