"""OpenAI's Chat Completions, which nearly every inference engine serves."""

from collections.abc import Sequence

from mimoagent.models import wire
from mimoagent.models.base import Reply
from mimoagent.models.calls import CallReader
from mimoagent.models.chat import reply, request
from mimoagent.models.http import HttpModel, body_fields
from mimoagent.models.wire import Json
from mimoagent.trajectory.messages import Message, ToolSchema


class ChatModel(HttpModel[request.Encoded]):
    path = "/chat/completions"
    assembler = reply.StreamAssembler

    def _encode_message(self, message: Message) -> request.Encoded:
        return request.encode_message(message)

    def _encode_body(self, messages: Sequence[Message], tools: Sequence[ToolSchema], fields: Json) -> bytes:
        defaults = {"stream_options": {"include_usage": True}}
        fields = body_fields(defaults, fields, [request.wire_tool(tool) for tool in tools])
        return wire.encode_with_array(fields, "messages", request.arrange(self._encoded(messages)))

    def _parse(self, body: Json, calls: CallReader, fields: Json) -> Reply:
        return reply.parse(body, calls)
