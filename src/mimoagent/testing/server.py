"""The scripted model's HTTP server."""

import asyncio
import inspect
import itertools
import json
import socket
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, Self

import msgspec
from aiohttp import web

from mimoagent.testing import anthropic, chat, responses, tokens
from mimoagent.testing.dialect import (
    Answer,
    Dialect,
    Json,
    Rejection,
    answer_for,
    call_without_its_reasoning,
    check_conversation,
)
from mimoagent.testing.script import Call, Fault, Request, Script, Turn
from mimoagent.testing.strict import PROVIDERS, Provider
from mimoagent.trajectory.messages import Message

_PROTOCOLS = {"/v1/chat/completions": "chat", "/v1/responses": "responses", "/v1/messages": "anthropic"}
_NEVER_FINISHED = Turn("This reply never arrives whole, so no client may use any of it.")
_BACKLOG = 4096


class ScriptedModel:
    """Serves `script` on loopback, from a thread of its own, inside a `with` block.

    A list is indexed by `request.turn`, and says "Done." past its end. A callable runs on the server's
    thread, and may be async. If it raises, the client gets a 400 and the `with` block raises the error.
    With `strict` it speaks only as that provider does, and refuses what that provider refuses.

    A key or name, if given, is required of clients. `requests` has each `Request` that reached the script,
    and `rejections` says why each of the others got a 400. That is the answer to mistakes that real APIs
    refuse, such as an unanswered call or an altered signature. It shares no conversion code with the clients.
    """

    def __init__(
        self,
        script: Script = (),
        *,
        api_key: str | None = None,
        model_name: str | None = None,
        keep_requests: bool = True,
        port: int = 0,
        strict: Provider | None = None,
    ) -> None:
        self.requests: list[Request] = []
        """The requests that reached the script, if they are kept."""
        self.rejections: list[str] = []
        """Why each of the others did not."""
        self.port = port
        self._script = [script] if isinstance(script, str) else script
        self._api_key = api_key
        self._model_name = model_name
        self._keep_requests = keep_requests
        if strict is not None and strict not in PROVIDERS:
            raise ValueError(f"strict must be one of {', '.join(PROVIDERS)}, not {strict!r}")
        dialects: list[Dialect] = PROVIDERS[strict] if strict else [chat, responses, anthropic]
        self._dialects = {dialect.NAME: dialect for dialect in dialects}
        self._made_after: dict[str, str] = {}
        """By a call's id: the history that its thinking is bound to, on Messages."""
        self._numbers = itertools.count(1)
        self._script_error: Exception | None = None

    @property
    def base_url(self) -> str:
        return f"http://127.0.0.1:{self.port}/v1"

    def config(self, protocol: str | None = None, **keys: Any) -> dict[str, Any]:
        """A `model:` block for this server, with waits short enough for tests."""
        return {
            "protocol": protocol or next(iter(self._dialects)),
            "model_name": self._model_name or "scripted",
            "base_url": self.base_url,
            "api_key": self._api_key or "EMPTY",
            "retry_wait": 0.01,
            "max_retry_wait": 0.1,
            "outage_timeout": 10,
            **keys,
        }

    def __enter__(self) -> Self:
        listener = socket.create_server(("127.0.0.1", self.port), backlog=_BACKLOG)
        self.port = listener.getsockname()[1]
        self._stop: Future[None] = Future()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._serve(listener)), name="scripted-model", daemon=True
        )
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set_result(None)
        self._thread.join()
        error, self._script_error = self._script_error, None
        if error is not None:
            raise error

    async def _serve(self, listener: socket.socket) -> None:
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        runner = web.ServerRunner(server, shutdown_timeout=0.05)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=_BACKLOG).start()
        await asyncio.wrap_future(self._stop)
        await runner.cleanup()

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        dialect = self._dialects.get(_PROTOCOLS.get(http.path, ""))
        if dialect is None or http.method != "POST":
            return web.Response(status=404, text=f"There is no {http.method} {http.path}.")
        data = await http.content.read()
        try:
            request = self._read(dialect, {name.lower(): value for name, value in http.headers.items()}, data)
            if self._keep_requests:
                self.requests.append(request)
            step = await self._step(request)
        except Rejection as rejection:
            self.rejections.append(str(rejection))
            return _json(rejection.body or dialect.error(rejection.status, str(rejection)), rejection.status)
        if isinstance(step, Fault):
            return await _fail(http, dialect, request, step, answer_for(_NEVER_FINISHED, 0, len(data)))
        if step.delay:
            await asyncio.sleep(step.delay)
        answer = answer_for(step, next(self._numbers), len(data))
        if dialect.NAME == "anthropic" and answer.reasoning and answer.calls:
            self._made_after[answer.calls[0].id] = anthropic.histories(request.body)[-1]
        if tokens.are_asked_for(request) and step.usage is None:
            answer = replace(answer, usage=tokens.usage(answer, request))
        if request.body.get("stream"):
            return _stream(_frames(dialect.events(answer, request)))
        return _json(dialect.reply(answer, request))

    def _read(self, dialect: Dialect, headers: dict[str, str], data: bytes) -> Request:
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        if self._api_key is not None and key != self._api_key:
            raise Rejection(f"Incorrect API key provided: {key}", 401)  # Real servers echo the key too.
        try:
            body = msgspec.json.decode(data)
            if body["model"] != (self._model_name or body["model"]):
                raise Rejection(f"The model `{body['model']}` does not exist.", 404)
            messages, tools = dialect.read(body, headers)
            check_conversation(messages)
            self._check_reasoning(dialect, body, messages)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise Rejection(f"The request is malformed ({type(error).__name__}: {error}).") from None
        turn = sum(message["role"] == "assistant" for message in messages)
        return Request(dialect.NAME, headers, body, messages, tools, turn)

    def _check_reasoning(self, dialect: Dialect, body: Json, messages: list[Message]) -> None:
        if (call_id := call_without_its_reasoning(messages)) is None:
            return
        made_after = self._made_after.get(call_id) if dialect.NAME == "anthropic" else None
        # Thinking has to be left out once the history before it has changed.
        if made_after is None or made_after in anthropic.histories(body):
            raise Rejection("The last turn's calls came back without their reasoning.")

    async def _step(self, request: Request) -> Turn | Fault:
        try:
            if callable(self._script):
                result = self._script(request)
                step = await result if inspect.isawaitable(result) else result
            else:
                step = self._script[request.turn] if request.turn < len(self._script) else "Done."
            if not isinstance(step, Turn | Call | Fault | str):
                raise TypeError(f"a script gives a Turn, Call, Fault or str, not {step!r}")
        except Exception as error:
            self._script_error = self._script_error or error
            raise Rejection(f"The script failed: {error!r}") from error
        if isinstance(step, str):
            return Turn(step)
        return Turn(calls=[step]) if isinstance(step, Call) else step


async def _fail(
    http: web.BaseRequest, dialect: Dialect, request: Request, fault: Fault, answer: Answer
) -> web.StreamResponse:
    streaming = request.body.get("stream")
    frames = _frames(dialect.events(answer, request))
    if fault.kind in ("status", "overflow"):
        message = dialect.OVERFLOW if fault.kind == "overflow" else fault.message
        if streaming and fault.mid_stream:
            return _stream([*frames[:2], *_frames([dialect.error_event(fault.code, message)])])
        response = _json(dialect.error(fault.code, message), fault.code)
        if fault.retry_after is not None:
            response.headers["Retry-After"] = f"{fault.retry_after:g}"
        return response
    whole = b"".join(frames) if streaming else _encode(dialect.reply(answer, request))
    content_type = "text/event-stream" if streaming else "application/json"
    if fault.kind == "malformed":
        body = b"".join([*frames[:2], b'data: {"broken\n\n', *frames[3:]]) if streaming else whole[:-9]
        return web.Response(body=body, content_type=content_type)
    partial = web.StreamResponse(headers={"Content-Type": content_type})
    await partial.prepare(http)
    await partial.write(whole[: len(whole) // 2])
    if fault.kind == "stall":
        await asyncio.Event().wait()
    if http.transport is not None:
        http.transport.close()
    return partial


def _encode(value: Json) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # A real server sends a lone surrogate as an escape.
        return json.dumps(value).encode()


def _frames(events: Iterable[Json | str]) -> list[bytes]:
    frames = []
    for event in events:
        if isinstance(event, str):
            frames.append(b"data: %s\n\n" % event.encode())
        else:
            name = b"event: %s\n" % event["type"].encode() if "type" in event else b""
            frames.append(b"%sdata: %s\n\n" % (name, _encode(event)))
    return frames


def _json(value: Json, status: int = 200) -> web.Response:
    return web.Response(body=_encode(value), status=status, content_type="application/json")


def _stream(frames: list[bytes]) -> web.Response:
    return web.Response(body=b"".join(frames), content_type="text/event-stream")
