"""OpenAI's Chat Completions, which nearly every inference engine serves."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from mimoagent.models import wire
from mimoagent.models.base import Reply
from mimoagent.models.calls import CallReader
from mimoagent.models.chat import reply, request
from mimoagent.models.chat.capture import Capture
from mimoagent.models.chat.refused import RefusedFields
from mimoagent.models.config import HttpModelConfig
from mimoagent.models.failures import Failure
from mimoagent.models.http import HttpModel, body_fields
from mimoagent.models.transport import Request, Transport
from mimoagent.models.wire import Body, Json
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
        self._refused = RefusedFields()
        self._encoded_without = self._refused.names

    def _fields(self, options: Mapping[str, Any]) -> Json:
        fields = super()._fields(options)
        return self._capture.request_fields(fields) if self._capture else fields

    async def _attempt(
        self, messages: Sequence[Message], tools: Sequence[ToolSchema], options: Mapping[str, Any]
    ) -> Reply:
        while True:
            refused = self._refused.names
            try:
                answer = await super()._attempt(messages, tools, options)
            except Failure as failure:
                self._refused.learn(failure, self._body_fields((), self._fields(options)), messages)
                if self._refused.names == refused:
                    raise
            else:
                return replace(answer, flags=answer.flags | {"model_refused_field"}) if refused else answer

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
        return request.encode_message(message, self._refused.names)

    def _encode_body(self, messages: Sequence[Message], tools: Sequence[ToolSchema], fields: Json) -> Body:
        if self._encoded_without != self._refused.names:
            self._encoded_without = self._refused.names
            self._forget_encodings()
        pieces = request.arrange(self._encoded(messages))
        return wire.encode_with_array(self._body_fields(tools, fields), "messages", pieces)

    def _body_fields(self, tools: Sequence[ToolSchema], fields: Json) -> Json:
        defaults = {"stream_options": {"include_usage": True}}
        wired = [request.wire_tool(tool) for tool in tools]
        return body_fields(defaults, self._refused.replaced_in(fields), wired)

    def _parse(self, body: Json, calls: CallReader, fields: Json) -> Reply:
        return reply.parse(body, calls)
