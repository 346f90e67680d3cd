"""A loopback port in a sandbox whose connections are served in this process, over an exec stream."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Sequence
from typing import NoReturn

import msgspec

from mimoagent import clock
from mimoagent.environments.base import Environment
from mimoagent.environments.pool import SHELL
from mimoagent.environments.stream import Stream
from mimoagent.errors import InfraError
from mimoagent.gateway.tunnel import launch
from mimoagent.gateway.tunnel.connections import Connections
from mimoagent.gateway.tunnel.frames import Frame, Kind, Splitter

log = logging.getLogger(__name__)

_ATTEMPTS = 3
_HELLO_TIMEOUT = 60.0
_PING_INTERVAL = 15.0
_MISSED_PINGS = 4
_BYE_TIMEOUT = 2.0
_REOPEN_PAUSE = 0.05
_OUTAGE_TIMEOUT = 600.0
_LINGER = 900
"""Seconds that a relay waits for a new stream: longer than a remote sandbox's lease."""


class RelayError(Exception):
    """The relay cannot be started, though the sandbox runs commands."""


class _Hello(msgspec.Struct, frozen=True):
    port: int = 0
    join_port: int = 0
    name: str = ""


class Tunnel:
    def __init__(
        self, environment: Environment, runtime: Sequence[str], serve: Callable[[], asyncio.Protocol]
    ) -> None:
        self.restarts = 0
        """How often the relay was found dead. The connections that it had were lost."""
        self.reopening = False
        self.opened_at = 0.0
        self._environment = environment
        self._runtime = runtime
        self._serve = serve
        self._relay = _Hello()
        self._has_output = asyncio.Event()
        self._connections = Connections(serve, self._has_output.set)
        self._stream: Stream | None = None
        self._writer: asyncio.Task[None] | None = None
        self._signals: list[Kind] = []
        self._missed_pings = 0
        self._closing: set[asyncio.Task[None]] = set()

    @property
    def port(self) -> int:
        return self._relay.port

    async def open(self) -> None:
        """Starts the relay, or joins the one that runs. Raises `RelayError`, or the environment's errors."""
        for attempt in range(_ATTEMPTS):
            await asyncio.sleep(attempt * _REOPEN_PAUSE)
            try:
                async with clock.timeout(_HELLO_TIMEOUT):
                    return await self._greet()
            except (OSError, ValueError, InfraError) as error:
                stream = self._drop_stream()
                await asyncio.gather(*self._closing, return_exceptions=True)
                complaint = (stream and stream.stderr) or str(error) or "it does not answer"
            await self._wait_for_engine(complaint)
        raise RelayError(f"the relay does not start on {' '.join(self._runtime)}: {complaint}")

    async def run(self) -> NoReturn:
        """Carries the traffic, on a new stream whenever one breaks. Raises as `open` does."""
        while True:
            assert self._stream is not None and self._writer is not None
            tasks = [self._writer, *map(asyncio.create_task, (self._read(self._stream), self._ping()))]
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for task in tasks[1:]:
                    task.cancel()
            for task in done:
                task.result()
            log.info("The stream to the relay broke; opening another.")
            self._drop_stream()
            self.reopening = True
            try:
                await asyncio.sleep(_REOPEN_PAUSE)
                await self.open()
            finally:
                self.reopening = False

    async def close(self) -> None:
        """Ends the relay. `run` must have ended."""
        self._connections.close_all()
        if self._writer:
            self._signal(Kind.BYE)
            await asyncio.wait([self._writer], timeout=_BYE_TIMEOUT)
        self._drop_stream()
        await asyncio.gather(*self._closing, return_exceptions=True)

    async def _wait_for_engine(self, complaint: str) -> None:
        """Returns once a new stream works, so that an engine's outage is never blamed on the relay."""
        deadline, pause = clock.now() + _OUTAGE_TIMEOUT, _REOPEN_PAUSE
        while not await self._streams_work():
            # This raises if the sandbox is lost.
            await self._environment.execute("true", cwd="/", timeout=_HELLO_TIMEOUT)
            if clock.now() >= deadline:
                raise await self._environment.explain_loss(f"no stream to it opens: {complaint}")
            await asyncio.sleep(pause := min(2 * pause, _PING_INTERVAL))

    async def _streams_work(self) -> bool:
        with contextlib.suppress(OSError, InfraError):
            async with clock.timeout(_HELLO_TIMEOUT):
                stream = await self._environment.open_stream([SHELL, "-c", "echo"])
                try:
                    return await stream.read() == b"\n"
                finally:
                    await stream.close()
        return False

    async def _greet(self) -> None:
        # On the host nothing else would end the relay of an owner that was killed.
        linger = _LINGER if self._environment.isolated else 0
        argv, script = launch.command(
            self._runtime, {**msgspec.structs.asdict(self._relay), "linger": linger}
        )
        self._stream = stream = await self._environment.open_stream(argv)
        await stream.write(script)
        splitter, frames = Splitter(), list[Frame]()
        # The relay sends nothing after its greeting until we answer, so no further frame is lost here.
        while not frames:
            if not (data := await stream.read()):
                raise ConnectionError("it ended at once")
            frames = splitter.feed(data)
        relay = msgspec.json.decode(frames[0].payload, type=_Hello)
        if self._relay.name not in ("", relay.name):
            self.restarts += 1
            self._connections.close_all()
            self._connections = Connections(self._serve, self._has_output.set)
        self._relay, ledger = relay, self._connections.ledger
        ledger.confirm(frames[0].received)
        ledger.rewind()
        await stream.write(Frame(Kind.HELLO, received=ledger.received).encode())
        self._missed_pings, self.opened_at = 0, clock.now()
        self._has_output.set()
        self._writer = asyncio.create_task(self._write(stream))

    async def _read(self, stream: Stream) -> None:
        splitter = Splitter()
        with contextlib.suppress(OSError, ValueError):
            while data := await stream.read():
                self._missed_pings = 0
                for frame in splitter.feed(data):
                    self._connections.take(frame)

    async def _write(self, stream: Stream) -> None:
        ledger, signals = self._connections.ledger, list[Kind]()
        with contextlib.suppress(OSError):
            while Kind.BYE not in signals:
                await self._has_output.wait()
                self._has_output.clear()
                signals, self._signals = self._signals, []
                frames = (Frame(kind, received=ledger.received).encode() for kind in signals)
                if data := b"".join([ledger.take_unwritten(), *frames]):
                    await stream.write(data)

    async def _ping(self) -> None:
        """Returns when the stream has gone silent: a lost connection does not always say so."""
        while self._missed_pings < _MISSED_PINGS:
            await asyncio.sleep(_PING_INTERVAL)
            self._missed_pings += 1
            self._signal(Kind.PING)

    def _signal(self, kind: Kind) -> None:
        self._signals.append(kind)
        self._has_output.set()

    def _drop_stream(self) -> Stream | None:
        stream, self._stream = self._stream, None
        if self._writer:
            self._writer.cancel()
            self._writer = None
        if stream:
            closing = asyncio.create_task(stream.close())
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)
        return stream
