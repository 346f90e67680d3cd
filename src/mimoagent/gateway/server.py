"""The gateway's HTTP side: who may ask, which paths there are, and how an answer is sent.

It serves the three protocols' paths, with or without `/v1`, and `GET /v1/models`. `messages/count_tokens` is
answered with an estimate. A WebSocket upgrade gets 426, on which Codex falls back to HTTP.
"""

import asyncio
import hmac
import logging
import secrets
from collections.abc import Callable, Mapping

from aiohttp import web
from aiohttp.http import HttpProcessingError

from mimoagent import clock
from mimoagent.gateway.calls import Answer, Calls
from mimoagent.gateway.dialects.anthropic.reply import AnthropicWriter
from mimoagent.gateway.dialects.base import Writer
from mimoagent.gateway.dialects.chat.reply import ChatWriter
from mimoagent.gateway.dialects.responses.reply import ResponsesWriter
from mimoagent.gateway.options import forced_tool, options_for
from mimoagent.gateway.reading import Reader
from mimoagent.gateway.rules import ProtocolName, Refusal, Rules, malformed
from mimoagent.models import wire
from mimoagent.models.anthropic import AnthropicModel
from mimoagent.models.base import Model
from mimoagent.models.responses import ResponsesModel
from mimoagent.models.transport import MALFORMED
from mimoagent.models.wire import Json

log = logging.getLogger(__name__)

SideCallTest = Callable[[Mapping[str, str], Json], bool]
"""Given a request's headers (in any case) and body, says whether it is a call beside the task."""

HEARTBEAT = 10.0
"""Seconds between signs of life. A stream begins no sooner, so that a quick error has its own status."""
MAX_BODY = 128 << 20
_BYTES_PER_TOKEN = 4
_COUNT_TOKENS = "/messages/count_tokens"
_PATHS: dict[str, ProtocolName] = {
    "/chat/completions": "chat",
    "/responses": "responses",
    "/messages": "anthropic",
    _COUNT_TOKENS: "anthropic",
}
_WRITERS: dict[ProtocolName, type[Writer]] = {
    "chat": ChatWriter,
    "responses": ResponsesWriter,
    "anthropic": AnthropicWriter,
}
_STREAM_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}


class Server:
    def __init__(
        self, model: Model, calls: Calls, flags: set[str], *, offline: bool, is_side_call: SideCallTest | None
    ) -> None:
        self.token = f"sk-gateway-{secrets.token_hex(16)}"
        self._config = model.config
        self._calls = calls
        self._is_side_call = is_side_call
        self._rules = {source: Rules(source, _protocol_of(model), offline, flags) for source in _WRITERS}
        self._readers = {source: Reader(rules) for source, rules in self._rules.items()}
        self._closed = False
        # A CLI may keep a connection through a long command, and would see our closing it as an error.
        self._http = web.Server(
            self._handle, access_log=None, handler_cancellation=True, keepalive_timeout=86400, logger=log
        )

    def serve(self) -> asyncio.Protocol:
        """Serves one connection."""
        return self._http()

    def revoke(self) -> None:
        self._closed = True

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        self._calls.last_activity = clock.now()
        path = http.path.rstrip("/").removeprefix("/v1").removeprefix("/v1")
        rules = self._rules[_PATHS.get(path, "chat")]
        try:
            if "upgrade" in http.headers.get("Connection", "").lower() and http.method == "GET":
                # On this status, Codex falls back to HTTP at once.
                raise Refusal("WebSockets are not served.", 426)
            if http.method == "GET" and path == "/models":
                self._authorize(http.headers)
                return _json(self._models())
            if http.method != "POST" or path not in _PATHS:
                raise Refusal(f"There is no {http.method} {http.path}.", 404)
            self._authorize(http.headers)
            data = await _read_body(http)
            if path == _COUNT_TOKENS:
                return _json({"input_tokens": len(data) // _BYTES_PER_TOKEN})
            # Check again, because the rollout may have ended while the body was being read.
            self._authorize(http.headers)
            writer, answer = self._ask(data, http.headers, rules)
        except Refusal as refusal:
            if refusal.status in (400, 413) and not self._calls.error:
                rules.flag("refused_request", str(refusal))
            return _error(_WRITERS[rules.source], refusal)
        except ConnectionError:
            raise
        except Exception as error:  # noqa: BLE001  (our own fault, which must not be graded as the CLI's)
            self._calls.fail(error)
            return _error(_WRITERS[rules.source], Refusal("The gateway failed.", 500))
        return await _respond(http, writer, answer)

    def _authorize(self, headers: Mapping[str, str]) -> None:
        offered = (headers.get("X-Api-Key", ""), headers.get("Authorization", "").rpartition(" ")[2])
        if self._closed or not any(key.isascii() and hmac.compare_digest(key, self.token) for key in offered):
            raise Refusal("This is not the rollout's key.", 401)

    def _models(self) -> Json:
        model = {"id": self._config.model_name, "object": "model", "created": 0, "owned_by": "mimoagent"}
        return {"object": "list", "data": [model]}

    def _ask(self, data: bytes, headers: Mapping[str, str], rules: Rules) -> tuple[Writer, Answer]:
        try:
            body = _decode(data)
            request = self._readers[rules.source].read(body)
            options = options_for(request, headers, rules, getattr(self._config, "model_kwargs", {}))
            is_side = bool(self._is_side_call and self._is_side_call(headers, body))
            # A reply that can only be a call to the one tool there is fills in a form, such as a title.
            is_side = is_side or (len(request.tools) == 1 and forced_tool(request.settings) is not None)
            name = wire.string(body.get("model")) or self._config.model_name
            writer = _WRITERS[rules.source](request, name, passes_through=rules.passes_through)
            return writer, self._calls.ask(request, options, rules, is_side=is_side)
        except MALFORMED as error:
            raise malformed(error) from None


def _protocol_of(model: Model) -> ProtocolName:
    if isinstance(model, AnthropicModel):
        return "anthropic"
    return "responses" if isinstance(model, ResponsesModel) else "chat"


async def _read_body(http: web.BaseRequest) -> bytes:
    chunks, allowance = [], wire.Allowance(MAX_BODY)
    try:
        async for chunk in http.content.iter_any():
            chunks.append(chunk)
            if excess := allowance.excess(chunk):
                raise Refusal(f"The request {excess} {MAX_BODY >> 20} MiB.", 413)
    except (web.RequestPayloadError, HttpProcessingError) as error:
        raise Refusal(f"The request's body cannot be read: {error}") from None
    return b"".join(chunks)


def _decode(data: bytes) -> Json:
    try:
        body = wire.decode_strictly(data)
    except ValueError:
        # JavaScript can cut text inside a surrogate pair. A lenient pass replaces the lone half.
        body = wire.decode_strictly(wire.encode(wire.decode(data)))
    if not isinstance(body, dict):
        raise Refusal("The request must be a JSON object.")
    return body


async def _respond(http: web.BaseRequest, writer: Writer, answer: Answer) -> web.StreamResponse:
    """Waits without owning the call: it goes on if the CLI hangs up, and answers the resent request."""
    is_stream = bool(writer.request.settings.get("stream"))
    stream = web.StreamResponse(headers=_STREAM_HEADERS)
    while not (await asyncio.wait([answer], timeout=HEARTBEAT if is_stream else None))[0]:
        await stream.prepare(http)
        await stream.write(writer.encode(writer.heartbeat()))
    result = Refusal("The rollout has ended.") if answer.cancelled() else answer.result()
    if not isinstance(result, Refusal):
        if not is_stream:
            return _json(writer.body(result))
        events = writer.events(result)
    elif stream.prepared or (is_stream and result.overflow and writer.streams_overflow):
        events = writer.failure(result)
    else:
        return _error(type(writer), result)
    if not stream.prepared:
        return web.Response(body=writer.encode(events), headers=_STREAM_HEADERS)
    await stream.write_eof(writer.encode(events))
    return stream


def _json(body: Json, status: int = 200) -> web.Response:
    return web.Response(body=wire.encode(body), status=status, content_type="application/json")


def _error(writer: type[Writer], refusal: Refusal) -> web.Response:
    response = _json(writer.error(refusal), refusal.status)
    # The gateway has already retried whatever a retry could mend.
    response.headers["X-Should-Retry"] = "false"
    response.force_close()  # The request's body may not have been read to its end.
    return response
