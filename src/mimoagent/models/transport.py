"""Sends a request once, and gives back the reply's body or raises a `Failure`."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from mimoagent import clock
from mimoagent.models import failures, wire
from mimoagent.models.config import HttpModelConfig
from mimoagent.models.failures import Failure, Kind
from mimoagent.models.wire import Json

if TYPE_CHECKING:
    from aiohttp import ClientResponse

    from mimoagent.models.connection import Connections

_CONNECT_TIMEOUT = 5.0
# A burst of calls keeps this process and the server busy, which must not pass for a dead address.
_CONNECT_TIMEOUT_PER_OPEN_CALL = 0.05
_STALE_CONNECTION_FAILS_WITHIN = 2.0
_LEAST_TIME_FOR_A_STREAM = 3600.0
_MAX_ERROR_BYTES = 1 << 20
_PINGS = ("ping", "keepalive", "response.in_progress", "response.queued")
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
"""What reading JSON of the wrong shape raises."""


@dataclass(frozen=True, slots=True)
class Request:
    body: wire.Body
    stream: bool = False
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    query: Mapping[str, Any] = field(default_factory=dict, repr=False)
    root_path: str = ""
    """For an engine's own route, which lies beside `/v1` and not under it."""


class Assembler(Protocol):
    """Adds a stream's events up to the body that the same reply has without streaming."""

    def add(self, event: Json) -> None: ...

    def body(self) -> Json | None:
        """The whole reply, or None if it has not ended."""


class Transport:
    """The connections to one endpoint, which all keys share."""

    def __init__(self, config: HttpModelConfig, url: str, path: str) -> None:
        self.name = url.partition("?")[0] + path  # The name leaves the query out, since that may hold a key.
        self._config = config
        self._url = url
        self._path = path
        self._opening: asyncio.Future[Connections] | None = None
        self._open_calls = 0

    async def open(self) -> "Connections":
        if self._opening is None:
            self._opening = asyncio.get_running_loop().run_in_executor(None, _connect, self._url)
        return self._opening.result() if self._opening.done() else await asyncio.shield(self._opening)

    async def close(self) -> None:
        opening, self._opening = self._opening, None
        if opening is not None:
            await (await opening).close()

    async def send(self, request: Request, assembler: Assembler) -> Json:
        connections = await self.open()
        import aiohttp

        silence, total = self._config.timeout, max(self._config.timeout, _LEAST_TIME_FOR_A_STREAM)
        if request.stream:
            silence = min(silence, self._config.stall_timeout)
        reading = _Reading(self._config.max_reply_bytes)
        # Progress puts the deadline off, but not beyond the total.
        last_useful_progress = reading.progressed_at + total - silence
        self._open_calls += 1
        try:
            async with (
                clock.timeout(silence, excused=lambda: min(reading.progressed_at, last_useful_progress)),
                await self._post(connections, request) as response,
            ):
                if response.status >= 300:
                    raise failures.from_status(response.status, await _error_body(response), response.headers)
                return await reading.read(response, assembler)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise _connection_failure(error, silence) from None
        finally:
            self._open_calls -= 1

    async def _post(self, connections: "Connections", request: Request) -> "ClientResponse":
        import aiohttp

        url = connections.url(
            request.root_path or self._path, request.query, beside_v1=bool(request.root_path)
        )
        connect = _CONNECT_TIMEOUT + _CONNECT_TIMEOUT_PER_OPEN_CALL * self._open_calls
        post = partial(connections.post, url, request.body, request.headers, connect=connect)
        started = clock.now()
        try:
            return await post()
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError) as error:
            was_open = not isinstance(error, aiohttp.ClientConnectorError)
            if not (was_open and clock.now() - started < _STALE_CONNECTION_FAILS_WITHIN):
                raise
        # The server had closed a kept connection, as llama.cpp does after each stream. That is no fault.
        return await post()


def _connect(url: str) -> "Connections":
    # This import is late because aiohttp is slow to load.
    from mimoagent.models.connection import Connections

    return Connections(url)


async def _error_body(response: "ClientResponse") -> bytes:
    """The beginning of an error's body, which is enough to say what the error is."""
    body = bytearray()
    while len(body) < _MAX_ERROR_BYTES and (chunk := await response.content.readany()):
        body += chunk
    return bytes(body)


class _Reading:
    """Reads one reply, up to a size, and notes when its stream last brought more than a sign of life."""

    def __init__(self, max_bytes: int) -> None:
        self.progressed_at = clock.now()
        self._max_bytes = max_bytes
        self._allowance = wire.Allowance(max_bytes)

    async def read(self, response: "ClientResponse", assembler: Assembler) -> Json:
        content_type = response.headers.get("content-type", "")
        if "text/html" in content_type:
            raise Failure(Kind.UNREACHABLE, "it answers with a web page, not as a model API")
        try:
            if "text/event-stream" in content_type:  # Some servers ignore what was asked for.
                body = await self._read_stream(response, assembler)
            else:
                chunks = []
                while chunk := await self._next_chunk(response):
                    chunks.append(chunk)
                body = wire.decode(b"".join(chunks))
            failures.raise_if_error(body)
        except MALFORMED as error:
            raise malformed(error) from None
        return body

    async def _read_stream(self, response: "ClientResponse", assembler: Assembler) -> Json:
        splitter = wire.EventSplitter()
        while chunk := await self._next_chunk(response):
            events = [wire.decode(data) for data in splitter.feed(chunk) if data != b"[DONE]"]
            for event in events:
                failures.raise_if_error(event)
                assembler.add(event)
            if not all(map(_is_ping, events)):
                self.progressed_at = clock.now()
        if (body := assembler.body()) is None:
            raise Failure(Kind.BROKEN_REPLY, "the stream ended before the reply did")
        return body

    async def _next_chunk(self, response: "ClientResponse") -> bytes:
        """The body's next chunk, within the limit on its size, or none at its end.

        Chunks are counted after decompression, which aiohttp does a piece at a time.
        """
        chunk = await response.content.readany()
        if excess := self._allowance.excess(chunk):
            limit = f"{self._max_bytes:,} bytes (model.max_reply_bytes)"
            raise Failure(Kind.TOO_LARGE, f"the reply {excess} {limit}")
        return chunk


def _is_ping(event: Json) -> bool:
    if "choices" not in event:
        return not event or event.get("type") in _PINGS
    choices = event["choices"] or ()
    parts = ({**choice, **(choice.get("delta") or {})} for choice in choices)
    return not any(any(wire.without(part, "index", "delta", "role").values()) for part in parts)


def malformed(error: Exception) -> Failure:
    return Failure(Kind.BROKEN_REPLY, f"the reply is malformed ({type(error).__name__}: {error})")


def _connection_failure(error: BaseException, silence: float) -> Failure:
    import aiohttp

    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError | aiohttp.InvalidURL):
        return Failure(Kind.UNREACHABLE, str(error))
    if isinstance(error, TimeoutError):
        return Failure(Kind.BROKEN_REPLY, f"the reply stalled (the limit is {silence:g} s)")
    # The error's own text would show the request's headers.
    if isinstance(error, aiohttp.ClientResponseError):
        return Failure(Kind.UNREACHABLE, f"it does not answer as an HTTP server ({error.message})")
    return Failure(Kind.BROKEN_REPLY, f"the connection was cut ({type(error).__name__}: {error})")
