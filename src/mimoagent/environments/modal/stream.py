"""A process in a Modal Sandbox as a stream. The SDK bridges short breaks of the connection by itself."""

import asyncio
import contextlib

from modal import exception
from modal.container_process import ContainerProcess

from mimoagent import clock
from mimoagent.environments.modal.errors import SDK_ERRORS
from mimoagent.environments.stream import Stream

_PIECE = 1 << 20
_KEPT_STDERR = 2000
_GRACE = 5


class ModalStream(Stream):
    def __init__(self, process: ContainerProcess[bytes]) -> None:
        self._process = process
        self._stderr = ""
        self._reading: asyncio.Task[bytes] | None = None
        self._ended = self._closed = False

    async def read(self) -> bytes:
        """The wait is a task, so that `close` can end it and a cancelled reader loses nothing."""
        if self._ended:
            return b""
        self._reading = reading = self._reading or asyncio.create_task(self._receive())
        await asyncio.wait([reading])
        self._reading = None
        data = b"" if reading.cancelled() else reading.result()
        self._ended |= not data
        return data

    async def write(self, data: bytes) -> None:
        stdin = self._process.stdin
        for start in range(0, len(data), _PIECE):
            if self._closed:
                raise BrokenPipeError("the stream has been closed")
            try:
                stdin.write(data[start : start + _PIECE])
                await stdin.drain.aio()
            except exception.ConflictError as error:  # The process has ended, and its output says why.
                raise BrokenPipeError(str(error)) from None
            except SDK_ERRORS as error:
                self._break(error)
                self._end()
                raise ConnectionError(self._stderr) from None

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        if reading := self._end():
            await asyncio.wait([reading])
        with contextlib.suppress(*SDK_ERRORS):
            async with clock.timeout(_GRACE):
                await self._process.stdout.aclose()  # type: ignore[no-untyped-call]
                self._process.stdin.write_eof()
                await self._process.stdin.drain.aio()

    @property
    def stderr(self) -> str:
        return self._stderr.strip()

    async def _receive(self) -> bytes:
        try:
            return await anext(self._process.stdout)
        except StopAsyncIteration:
            await self._fetch_stderr()
        except SDK_ERRORS as error:
            self._break(error)
        return b""

    async def _fetch_stderr(self) -> None:
        """Fetches the process's stderr from Modal.

        That costs a call, so it is done only when a process ends by itself.
        """
        with contextlib.suppress(*SDK_ERRORS):
            async with clock.timeout(_GRACE):
                async for data in self._process.stderr:
                    self._stderr = (self._stderr + data.decode(errors="replace"))[-_KEPT_STDERR:]

    def _break(self, error: Exception) -> None:
        self.broken, self._stderr = True, str(error) or type(error).__name__

    def _end(self) -> asyncio.Task[bytes] | None:
        self._ended = True
        if self._reading:
            self._reading.cancel()
        return self._reading
