"""OpenAI's Chat Completions, which nearly every inference engine serves."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from mimoagent.models import wire
from mimoagent.models.base import Reply
from mimoagent.models.calls import CallReader
from mimoagent.models.chat import reply, request
from mimoagent.models.chat.capture import Capture
from mimoagent.models.config import HttpModelConfig
from mimoagent.models.http import HttpModel, body_fields
from mimoagent.models.transport import Request, Transport
from mimoagent.models.wire import Json
from mimoagent.trajectory.messages import Message, ToolSchema


class ChatConfig(HttpModelConfig):
    gives_token_ids: ClassVar[bool] = True


class ChatModel(HttpModel[request.Encoded]):
    Config = ChatConfig

    path = "/chat/completions"
    assembler = reply.StreamAssembler

    def __init__(self, config: HttpModelConfig) -> None:
        super().__init__(config)
        self._capture = Capture(config.token_capture) if config.token_capture else None

    def _fields(self, options: Mapping[str, Any]) -> Json:
        fields = super()._fields(options)
        return self._capture.request_fields(fields) if self._capture else fields

    async def _exchange(
        self,
        transport: Transport,
        request: Request,
        messages: Sequence[Message],
        tools: Sequence[ToolSchema],
        fields: Json,
    ) -> Reply:
        # Before the reply, so that a failure here wastes no sampling.
        prompt = self._capture and await self._capture.prompt_ids(transport, request, fields["model"])
        answer = await super()._exchange(transport, request, messages, tools, fields)
        return self._capture.with_tokens(answer, messages, prompt) if self._capture else answer

    def _encode_message(self, message: Message) -> request.Encoded:
        return request.encode_message(message)

    def _encode_body(self, messages: Sequence[Message], tools: Sequence[ToolSchema], fields: Json) -> bytes:
        defaults = {"stream_options": {"include_usage": True}}
        fields = body_fields(defaults, fields, [request.wire_tool(tool) for tool in tools])
        return wire.encode_with_array(fields, "messages", request.arrange(self._encoded(messages)))

    def _parse(self, body: Json, calls: CallReader, fields: Json) -> Reply:
        return reply.parse(body, calls)
