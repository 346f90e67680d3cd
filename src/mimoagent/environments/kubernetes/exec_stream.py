"""One exec, as a WebSocket whose messages start with the number of their channel."""

import contextlib
import json
import re

import aiohttp

from mimoagent import clock
from mimoagent.environments.stream import Stream

_STDIN, _STDOUT, _STDERR, _STATUS, _CLOSE = b"\0", b"\1", b"\2", b"\3", b"\xff"
_PIECE = 1 << 18
_KEPT_STDERR = 2000
_CLOSE_TIMEOUT = 2
# A runtime that cannot start the program and an API server that cannot reach the node are both reported
# as an InternalError, so only the words tell them apart.
_RUNTIME_REFUSED = re.compile(r"exec failed|failed to start exec|executable file|no such file", re.IGNORECASE)


class ExecStream(Stream):
    has_heartbeat = True

    def __init__(self, socket: "aiohttp.ClientWebSocketResponse") -> None:
        self._socket = socket
        self._stderr = b""
        self._ended = False

    async def read(self) -> bytes:
        while not self._ended:
            message = await self._socket.receive()
            if message.type != aiohttp.WSMsgType.BINARY:
                self._end(broken=True, why="the connection to the API server broke")
                break
            channel, data = message.data[:1], bytes(message.data[1:])
            if channel == _STDOUT and data:
                return data
            if channel == _STDERR:
                self._stderr = (self._stderr + data)[-_KEPT_STDERR:]
            elif channel == _STATUS and data:
                self._take_status(data)
        return b""

    async def write(self, data: bytes) -> None:
        try:
            for start in range(0, len(data), _PIECE):
                await self._socket.send_bytes(_STDIN + data[start : start + _PIECE])
        except aiohttp.ClientError as error:
            raise BrokenPipeError(str(error)) from None

    async def close(self) -> None:
        self._ended = True
        try:
            with contextlib.suppress(OSError, aiohttp.ClientError):
                async with clock.timeout(_CLOSE_TIMEOUT):
                    if not self._socket.closed and self._socket.protocol == "v5.channel.k8s.io":
                        await self._socket.send_bytes(_CLOSE + _STDIN)
                    await self._socket.close()
        finally:
            # A socket with unsent data would otherwise stay open for as long as nobody reads it.
            if connection := self._socket._response.connection:
                if connection.transport:
                    connection.transport.abort()
                self._socket._response.close()

    @property
    def stderr(self) -> str:
        return self._stderr.decode(errors="replace").strip()

    def _take_status(self, data: bytes) -> None:
        try:
            status = json.loads(data)
        except ValueError:
            status = {"message": data.decode(errors="replace")}
        if status.get("status") == "Success" or status.get("reason") == "NonZeroExitCode":
            self._end(broken=False, why="")
        else:
            why = status.get("message", "")
            self._end(broken=not _RUNTIME_REFUSED.search(why), why=why)

    def _end(self, *, broken: bool, why: str) -> None:
        self._ended, self.broken = True, broken
        self._stderr += f"\n{why}".encode()
