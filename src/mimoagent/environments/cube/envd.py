"""Streams through `envd`, the daemon in each sandbox, which speaks the Connect protocol with JSON.

The SDK's own commands block a thread, take no input and decode their output, so they cannot carry a stream.
"""

import asyncio
import base64
import contextlib
import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from mimoagent import clock
from mimoagent.environments.remote.scripts import RefusedError
from mimoagent.environments.stream import Stream

PORT = 49983
_HEADERS = {
    "Authorization": f"Basic {base64.b64encode(b'root:').decode()}",  # envd reads the user from this header.
    "Connect-Protocol-Version": "1",
    "Accept-Encoding": "identity",
}
_ENVELOPE = struct.Struct(">BI")
_LARGEST_MESSAGE = 64 << 20
_PIECE = 1 << 19  # In base64, this stays under the megabyte that nginx allows by default.
_KEPT_STDERR = 2000
_KEEP_ALIVE = 10
_SAME_OUTAGE = 120
"""Attempts that are fewer seconds apart belong to one outage."""
_CONNECT_TIMEOUT, _START_TIMEOUT = 15, 30
_GRACE = 5
_BREAKS = (aiohttp.ClientError, asyncio.IncompleteReadError, msgspec.DecodeError)


class NoDaemonError(ConnectionError):
    """The proxy answers, and does not reach envd."""


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    port: int
    headers: Mapping[str, str] = field(repr=False)


class _Start(msgspec.Struct):
    pid: int


class _Data(msgspec.Struct):
    stdout: bytes = b""
    stderr: bytes = b""


class _Event(msgspec.Struct):
    start: _Start | None = None
    data: _Data | None = None
    end: dict[str, Any] | None = None


class _Error(msgspec.Struct):
    code: str = ""
    message: str = ""


class _Message(msgspec.Struct):
    event: _Event = msgspec.field(default_factory=_Event)
    error: _Error | None = None


class Envd:
    def __init__(self, address: Address) -> None:
        self._url = URL.build(scheme="http", host=address.host, port=address.port, path="/process.Process")
        self._session = aiohttp.ClientSession(
            headers={**address.headers, **_HEADERS},
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_TIMEOUT),
        )
        self._first_attempt = self._last_attempt = -math.inf

    @property
    def trying_for(self) -> float:
        """For how many seconds we have been starting processes and heard from none of them."""
        now = clock.now()
        return 0 if now - self._last_attempt > _SAME_OUTAGE else now - self._first_attempt

    def note_answer(self) -> None:
        self._last_attempt = -math.inf

    async def start(self, argv: Sequence[str]) -> Stream:
        """Runs `argv` as root. Raises `RefusedError` if envd will not, or else another `OSError`."""
        if not self.trying_for:
            self._first_attempt = clock.now()
        self._last_attempt = clock.now()
        # A connection that died in silence is known by the keep-alives that it no longer brings.
        timeout = aiohttp.ClientTimeout(connect=_CONNECT_TIMEOUT, sock_read=4 * _KEEP_ALIVE)
        process = {"cmd": argv[0], "args": argv[1:], "cwd": "/"}
        body = msgspec.json.encode({"process": process, "stdin": True})
        headers = {"Content-Type": "application/connect+json", "Keepalive-Ping-Interval": str(_KEEP_ALIVE)}
        try:
            async with clock.timeout(_START_TIMEOUT):
                response = await self._session.post(
                    self._url / "Start",
                    data=_ENVELOPE.pack(0, len(body)) + body,
                    headers=headers,
                    timeout=timeout,
                )
                try:
                    return _EnvdStream(self, response, await _read_start(response))
                except BaseException:
                    response.close()
                    raise
        except _BREAKS as error:
            raise ConnectionError(f"the proxy was not reached: {error!r}") from None
        except TimeoutError:
            raise NoDaemonError(f"no answer in {_START_TIMEOUT} s") from None

    async def call(self, method: str, pid: int, **fields: object) -> _Error | None:
        """What envd has against it, if anything. Raises `OSError` if that is unknown."""
        body = msgspec.json.encode({"process": {"pid": pid}, **fields})
        headers = {"Content-Type": "application/json"}
        try:
            async with self._session.post(self._url / method, data=body, headers=headers) as response:
                answer = await response.read()
        except aiohttp.ClientError as error:
            raise ConnectionError(repr(error)) from None
        if response.ok:
            return None
        with contextlib.suppress(msgspec.DecodeError):
            if (refusal := msgspec.json.decode(answer, type=_Error)).code:
                return refusal
        if response.status == 404:
            return _Error("unimplemented")
        raise ConnectionError(f"the proxy answered {method} with HTTP {response.status}")

    async def close(self) -> None:
        await self._session.close()


class _EnvdStream(Stream):
    has_heartbeat = True

    def __init__(self, envd: Envd, response: aiohttp.ClientResponse, pid: int) -> None:
        self._envd = envd
        self._response = response
        self._pid = pid
        self._stderr = b""
        self._answered = self._exited = self._closed = False

    async def read(self) -> bytes:
        while not (self._exited or self._closed or self.broken):
            try:
                event = (await _read_message(self._response)).event
            except (*_BREAKS, OSError) as error:
                self._break(error)
                break
            self._exited = event.end is not None
            if (event.data or self._exited) and not self._answered:
                self._answered = True
                self._envd.note_answer()
            if event.data and event.data.stdout:
                return event.data.stdout
            if event.data:
                self._stderr = (self._stderr + event.data.stderr)[-_KEPT_STDERR:]
        return b""

    async def write(self, data: bytes) -> None:
        """A piece is never sent twice, since envd would take it twice."""
        for start in range(0, len(data), _PIECE):
            if self._closed or self.broken:
                raise BrokenPipeError("the stream has ended")
            try:
                refusal = await self._envd.call(
                    "SendInput", self._pid, input={"stdin": data[start : start + _PIECE]}
                )
            except OSError as error:
                self._break(error)
                raise
            if refusal:  # The process has ended, and its output says why.
                raise BrokenPipeError(refusal.message)

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._response.close()
        if self._exited:
            return
        # RuntimeError means that the HTTP session was closed together with the sandbox.
        with contextlib.suppress(OSError, RuntimeError):
            async with clock.timeout(_GRACE):
                refusal = await self._envd.call("CloseStdin", self._pid)
                if refusal and refusal.code == "unimplemented":  # envd before 0.5.2 lacks that call.
                    await self._envd.call("SendSignal", self._pid, signal="SIGNAL_SIGKILL")

    @property
    def stderr(self) -> str:
        return self._stderr.decode(errors="replace").strip()

    def _break(self, error: Exception) -> None:
        if not self._closed:
            self.broken, self._stderr = True, repr(error).encode()
        self._response.close()


async def _read_start(response: aiohttp.ClientResponse) -> int:
    """The id of the new process."""
    if not response.ok:
        kind = NoDaemonError if response.status in (502, 504) else ConnectionError
        complaint = (await response.content.read(200)).decode(errors="replace")
        raise kind(f"the proxy answered HTTP {response.status}: {complaint}")
    message = await _read_message(response)
    if not message.event.start:
        raise RefusedError(message.error.message if message.error else "envd started no process")
    return message.event.start.pid


async def _read_message(response: aiohttp.ClientResponse) -> _Message:
    _, size = _ENVELOPE.unpack(await response.content.readexactly(_ENVELOPE.size))
    if size > _LARGEST_MESSAGE:
        raise ConnectionError("the answer is not envd's")
    return msgspec.json.decode(await response.content.readexactly(size), type=_Message)
