"""OpenAI's Responses, without state on the server: every request carries the whole conversation."""

from collections.abc import Sequence

from mimoagent.models import wire
from mimoagent.models.base import Reply
from mimoagent.models.calls import CallReader
from mimoagent.models.config import HttpModelConfig
from mimoagent.models.http import HttpModel, body_fields
from mimoagent.models.responses import reply, request
from mimoagent.models.wire import Body, Json
from mimoagent.trajectory.messages import Message, ToolSchema, text_of

# Without it, reasoning that the server does not store cannot be replayed.
_INCLUDE = ["reasoning.encrypted_content"]


class ResponsesConfig(HttpModelConfig):
    protocol: str = "responses"


class ResponsesModel(HttpModel[request.Encoded]):
    Config = ResponsesConfig

    path = "/responses"
    assembler = reply.StreamAssembler

    def _encode_message(self, message: Message) -> request.Encoded:
        return request.encode_message(message)

    def _encode_body(self, messages: Sequence[Message], tools: Sequence[ToolSchema], fields: Json) -> Body:
        # Always sent: some proxies put a prompt of their own where it is absent.
        instructions = ""
        if messages and messages[0]["role"] == "system":
            instructions, messages = text_of(messages[0]), messages[1:]
        defaults = {"instructions": instructions, "store": False, "include": _INCLUDE}
        if fields.get("include"):
            fields = {**fields, "include": list(dict.fromkeys([*fields["include"], *_INCLUDE]))}
        fields = body_fields(defaults, fields, [request.wire_tool(tool) for tool in tools])
        return wire.encode_with_array(fields, "input", request.arrange(self._encoded(messages)))

    def _parse(self, body: Json, calls: CallReader, fields: Json) -> Reply:
        return reply.parse(body, calls, fields.get("max_output_tokens"))
