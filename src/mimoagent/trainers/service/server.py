"""The service's routes. Every one of them demands the token before it reads a body."""

import asyncio
import hmac
import logging
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from aiohttp import web
from aiohttp.typedefs import Handler

from mimoagent.config.secrets import Masker
from mimoagent.errors import InfraError, InputError, MimoagentError
from mimoagent.rollout.config import backend_for, secrets
from mimoagent.trainers.service import openapi, wire
from mimoagent.trainers.service.admission import Admission
from mimoagent.trainers.service.sessions import Session, SharedPool
from mimoagent.trajectory.storage import to_json
from mimoagent.version import __version__

log = logging.getLogger(__name__)

MOST_SESSIONS = 256


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    request_bytes: int
    queue: int
    """The most rollouts that all sessions may hold together."""
    lease: float


class Service:
    def __init__(self, pool: SharedPool, token: str, limits: Limits) -> None:
        self._pool, self._limits, self._mask = pool, limits, Masker(secrets(pool.config))
        is_isolated = backend_for(pool.config).isolated
        self._admission = Admission(pool.config.service, is_isolated=is_isolated, config=pool.config)
        self._token = wire.checked_token(token).encode()
        self._sessions: dict[str, Session] = {}
        self.app = web.Application(middlewares=[self._guard], client_max_size=limits.request_bytes)
        self.app.on_shutdown.append(self._close_sessions)
        self.app.add_routes(
            [
                web.post("/v1/sessions", self._stream),
                web.get("/v1/sessions/{session}", self._state, allow_head=False),
                web.delete("/v1/sessions/{session}", self._close),
                web.post("/v1/sessions/{session}/requests", self._submit),
                web.delete(r"/v1/sessions/{session}/requests/{request:[0-9]{1,16}}", self._cancel),
                web.post("/v1/pause", self._pause),
                web.post("/v1/resume", self._resume),
                web.get("/v1/stats", self._stats, allow_head=False),
                web.get("/health", self._health, allow_head=False),
                web.get("/openapi.json", self._describe, allow_head=False),
            ]
        )

    @asynccontextmanager
    async def listening(self, host: str, port: int) -> AsyncIterator[str]:
        """Opens the pool, and gives the service's address."""
        # With `handler_cancellation`, a connection that closes ends its session at once.
        runner = web.AppRunner(self.app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
        async with self._pool:
            await runner.setup()
            try:
                try:
                    await web.TCPSite(runner, host, port).start()
                except (OSError, UnicodeError) as error:
                    raise InputError(f"cannot listen on {host}, port {port}: {error}") from None
                address, port = runner.addresses[0][:2]
                yield f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
            finally:
                await runner.cleanup()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            scheme, _, token = request.headers.get("Authorization", "").partition(" ")
            given = token.strip().encode(errors="replace")
            if not (hmac.compare_digest(given, self._token) and scheme.lower() == "bearer"):
                raise web.HTTPUnauthorized(
                    text="the token is missing or wrong", headers={"WWW-Authenticate": "Bearer"}
                )
            if (request.content_length or 0) > self._limits.request_bytes:
                raise web.HTTPRequestEntityTooLarge(self._limits.request_bytes, request.content_length or 0)
            return await handler(request)
        except web.HTTPException as refusal:
            kept = {
                name: refusal.headers[name]
                for name in ("Allow", "Retry-After", "WWW-Authenticate")
                if name in refusal.headers
            }
            return _answer(wire.Problem(InputError.__name__, refusal.text or ""), refusal.status, kept)
        except Exception as error:  # noqa: BLE001
            return _answer(self._problem(error), 400 if isinstance(error, InputError) else 500)

    def _problem(self, error: Exception) -> wire.Problem:
        if isinstance(error, MimoagentError):
            return wire.Problem(type(error).__name__, self._mask(str(error)), getattr(error, "cause", ""))
        log.warning("A request failed:\n%s", self._mask("".join(traceback.format_exception(error))))
        return wire.Problem(InfraError.__name__, "the service failed; its log says why", "service_failed")

    def _session(self, request: web.Request) -> Session:
        session = self._sessions.get(request.match_info["session"])
        if not (session and session.is_open):
            raise web.HTTPNotFound(
                text="there is no such session; it may have ended with its stream or lease"
            )
        session.renew()
        return session

    async def _stream(self, request: web.Request) -> web.StreamResponse:
        if len(self._sessions) >= MOST_SESSIONS:
            raise _full(f"the service has its limit of {MOST_SESSIONS} sessions")
        response, one_line = web.StreamResponse(headers={"Content-Type": wire.STREAM_TYPE}), asyncio.Lock()

        async def send(event: wire.Event) -> None:
            async with one_line:
                with suppress(ConnectionError):  # The session then ends with this handler.
                    await response.write(to_json(event).encode() + b"\n")

        session = Session(self._pool, send, self._problem)
        self._sessions[session.id] = session
        try:
            await response.prepare(request)
            await send(wire.Opened(session.id, self._pool.capacity, self._limits.lease, session.state()))
            await session.last(self._limits.lease)
            if (
                session.is_open and request.transport
            ):  # A silent client would never take what is still unsent.
                request.transport.abort()
        finally:
            try:
                await session.close()
            finally:
                del self._sessions[session.id]
        return response

    async def _state(self, request: web.Request) -> web.Response:
        return _answer(self._session(request).state())

    async def _close(self, request: web.Request) -> web.Response:
        await self._session(request).close()
        return web.Response(status=204)

    async def _submit(self, request: web.Request) -> web.Response:
        self._session(request)
        submission = wire.read(await request.read(), wire.Submission)
        self._need_room(submission.num_rollouts)
        task = await asyncio.to_thread(self._admission.task_of, submission)
        # Meanwhile the session may have ended, or another request may have taken the room.
        self._need_room(submission.num_rollouts)
        self._session(request).submit(submission, task)
        return web.Response(status=202)

    def _need_room(self, rollouts: int) -> None:
        most = self._limits.queue
        if rollouts > most:
            raise InputError(f"num_rollouts is {rollouts}, and the service's --max-queue only {most}")
        if rollouts + sum(session.rollouts for session in self._sessions.values()) > most:
            raise _full(f"the queue is at its limit of {most} rollouts")

    async def _cancel(self, request: web.Request) -> web.Response:
        await self._session(request).cancel(int(request.match_info["request"]))
        return web.Response(status=204)

    async def _pause(self, _: web.Request) -> web.Response:
        await self._pool.pause()
        return _answer(self._pool.weights)

    async def _resume(self, request: web.Request) -> web.Response:
        await self._pool.resume(wire.read(await request.read() or b"{}", wire.Resumption).policy_version)
        return _answer(self._pool.weights)

    async def _stats(self, _: web.Request) -> web.Response:
        return _answer(self._pool.stats() | {"sessions": len(self._sessions)})

    async def _health(self, _: web.Request) -> web.Response:
        return _answer(wire.Health(__version__))

    async def _describe(self, _: web.Request) -> web.Response:
        return _answer(openapi.description())

    async def _close_sessions(self, _: web.Application) -> None:
        await asyncio.gather(*(session.close() for session in self._sessions.values()))


def _answer(body: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.json_response(text=to_json(body), status=status, headers=headers)


def _full(why: str) -> web.HTTPException:
    return web.HTTPTooManyRequests(text=why, headers={"Retry-After": "1"})
