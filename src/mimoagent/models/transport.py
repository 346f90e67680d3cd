"""Sends bytes through an official SDK, once, and gives back the reply's body or raises a `Failure`."""

import asyncio
import importlib
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol
from urllib.parse import urlsplit

from mimoagent.models import failures, wire
from mimoagent.models.config import HttpModelConfig
from mimoagent.models.failures import Failure, Kind
from mimoagent.models.wire import Json

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_CONNECT_TIMEOUT = 5.0
# A burst of calls keeps this process and the server busy, which must not pass for a dead address.
_CONNECT_TIMEOUT_PER_OPEN_CALL = 0.05
_STALE_CONNECTION_FAILS_WITHIN = 2.0
_LEAST_TIME_FOR_A_STREAM = 3600.0
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
"""What reading JSON of the wrong shape raises."""


@dataclass(frozen=True, slots=True)
class Request:
    body: bytes
    key: str = field(repr=False)
    stream: bool = False
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    query: Mapping[str, Any] = field(default_factory=dict, repr=False)
    root_path: str = ""
    """For an engine's own route, which lies beside `/v1` and not under it."""


class Assembler(Protocol):
    """Adds a stream's events up to the body that the same reply has without streaming."""

    def add(self, event: Json) -> None: ...

    def body(self) -> Json | None:
        """None if the reply has not ended."""


class Transport:
    """The connections to one endpoint, which all keys share."""

    def __init__(self, config: HttpModelConfig, url: str, path: str, client_class: str) -> None:
        self.name = url.partition("?")[0] + path  # a query may hold a key
        self._config = config
        self._url = url
        self._path = path
        self._sdk_name, self._client_name = client_class.split(".")
        self._opening: asyncio.Future[None] | None = None
        self._clients: dict[str, Any] = {}
        self._open_calls = 0

    async def open(self) -> None:
        if self._clients:
            return
        if self._opening is None:
            # Importing an SDK takes a second or more.
            self._opening = asyncio.get_running_loop().run_in_executor(None, self._make_clients)
        await asyncio.shield(self._opening)

    def _make_clients(self) -> None:
        import httpx2

        self._sdk = importlib.import_module(self._sdk_name)
        # 0 is aiohttp's "no limit". Idle connections go before uvicorn's 5 s, or a request races its close.
        limits = httpx2.Limits(max_connections=0, keepalive_expiry=4)
        is_local = self._url.startswith("http:") and urlsplit(self._url).hostname in _LOOPBACK
        # $HTTP_PROXY cannot reach this machine's loopback.
        self._http = self._sdk.DefaultAioHttpClient(limits=limits, trust_env=not is_local)
        make = getattr(self._sdk, self._client_name)
        self._clients = {
            key: make(api_key=key, base_url=self._url, max_retries=0, http_client=self._http)
            for key in self._config.keys_in_use()
        }

    async def close(self) -> None:
        opening, self._opening = self._opening, None
        if opening is not None and not opening.done():
            await asyncio.wait([opening])
        if self._clients:
            self._clients = {}
            await self._http.aclose()

    async def send(self, request: Request, assembler: Assembler) -> Json:
        import aiohttp
        import httpx2

        silence = total = self._config.timeout
        if request.stream:
            silence, total = min(silence, self._config.stall_timeout), max(total, _LEAST_TIME_FOR_A_STREAM)
        connect = _CONNECT_TIMEOUT + _CONNECT_TIMEOUT_PER_OPEN_CALL * self._open_calls
        options = {
            "headers": {"Content-Type": "application/json", **request.headers},
            "params": request.query,
            "timeout": httpx2.Timeout(None, connect=connect, read=silence),
        }
        self._open_calls += 1
        try:
            async with asyncio.timeout(total):
                response = await self._post(request, options)
                try:
                    return await _read(response, assembler)
                finally:
                    await response.aclose()
        except self._sdk.APIStatusError as error:
            response = error.response
            raise failures.from_status(response.status_code, response.content, response.headers) from None
        except (self._sdk.APIError, httpx2.HTTPError, aiohttp.ClientError, OSError) as error:
            raise _connection_failure(error, silence) from None
        finally:
            self._open_calls -= 1

    async def _post(self, request: Request, options: Json) -> Any:
        import aiohttp
        import httpx2

        post = self._clients[request.key].post
        arguments = {"cast_to": httpx2.Response, "content": request.body, "options": options, "stream": True}
        path = self._url.removesuffix("/v1") + request.root_path if request.root_path else self._path
        started = time.monotonic()
        try:
            return await post(path, **arguments)
        except self._sdk.APIConnectionError as error:
            cause = _aiohttp_cause(error)
            was_dropped = isinstance(cause, aiohttp.ServerDisconnectedError | aiohttp.ClientOSError)
            was_open = not isinstance(cause, aiohttp.ClientConnectorError)
            if not (was_dropped and was_open and time.monotonic() - started < _STALE_CONNECTION_FAILS_WITHIN):
                raise
        # The server had closed a kept connection, as llama.cpp does after each stream. That is no fault.
        return await post(path, **arguments)


async def _read(response: Any, assembler: Assembler) -> Json:
    content_type = response.headers.get("content-type", "")
    if "text/html" in content_type:
        raise Failure(Kind.UNREACHABLE, "it answers with a web page, not as a model API")
    try:
        if "text/event-stream" in content_type:  # some servers ignore what was asked for
            return await _read_stream(response, assembler)
        body: Json = wire.decode(await response.aread())
        failures.raise_if_error(body)
    except MALFORMED as error:
        raise malformed(error) from None
    return body


async def _read_stream(response: Any, assembler: Assembler) -> Json:
    splitter = wire.EventSplitter()
    async for chunk in response.aiter_bytes():
        for data in splitter.feed(chunk):
            if data != b"[DONE]":
                event = wire.decode(data)
                failures.raise_if_error(event)
                assembler.add(event)
    body = assembler.body()
    if body is None:
        raise Failure(Kind.BROKEN_REPLY, "the stream ended before the reply did")
    failures.raise_if_error(body)
    return body


def malformed(error: Exception) -> Failure:
    return Failure(Kind.BROKEN_REPLY, f"the reply is malformed ({type(error).__name__}: {error})")


def _aiohttp_cause(error: BaseException) -> BaseException:
    """The SDKs call every lost connection a timeout; aiohttp's error, down the chain, knows better."""
    import aiohttp

    while error.__cause__ and not isinstance(error, aiohttp.ClientError | TimeoutError):
        error = error.__cause__
    return error


def _connection_failure(error: BaseException, silence: float) -> Failure:
    import aiohttp

    error = _aiohttp_cause(error)
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError | aiohttp.InvalidURL):
        return Failure(Kind.UNREACHABLE, str(error))
    if isinstance(error, TimeoutError):
        return Failure(Kind.BROKEN_REPLY, f"the reply stalled (the limit is {silence:g} s)")
    if isinstance(error, aiohttp.ClientResponseError):  # its text would show the request's headers
        return Failure(Kind.UNREACHABLE, f"it does not answer as an HTTP server ({error.message})")
    return Failure(Kind.BROKEN_REPLY, f"the connection was cut ({type(error).__name__}: {error})")
