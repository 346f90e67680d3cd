"""Both relay scripts as real processes, over streams that break as an exec connection does."""

import asyncio
import os
import random
import shutil
import sys
from contextlib import asynccontextmanager, suppress

import pytest

from mimoagent.environments.base import EnvironmentConfig
from mimoagent.environments.stream import Stream
from mimoagent.errors import InfraError
from mimoagent.gateway import tunnel as tunnel_module
from mimoagent.gateway.tunnel import Tunnel, connections
from tests.environments.backends import PrefixEnvironment, eventually
from tests.support import engines


@pytest.fixture(params=["python", "node", "bun"])
def runtime(request):
    if sys.platform != "linux":
        pytest.skip("a stream backend needs Linux")
    if request.param == "bun":
        return [os.environ.get("MIMOAGENT_TEST_BUN") or shutil.which("bun") or engines.missing("needs bun")]
    return [
        sys.executable if request.param == "python" else shutil.which("node") or engines.missing("needs node")
    ]


class FragileStream(Stream):
    """Breaks after some bytes, and leaves its process running. A silent one never says that it broke."""

    def __init__(self, inner, lifetime, silent):
        self.inner, self.left, self.silent = inner, lifetime, silent
        self.broken = asyncio.Event()

    def _within_lifetime(self, data):
        data, self.left = data[: max(self.left, 0)], self.left - len(data)
        if self.left <= 0:
            self.broken.set()
        return data

    async def read(self):
        tasks = [asyncio.create_task(self.inner.read()), asyncio.create_task(self.broken.wait())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        if not self.broken.is_set():
            return self._within_lifetime(tasks[0].result())
        return await asyncio.Future() if self.silent else b""

    async def write(self, data):
        await self.inner.write(self._within_lifetime(data))

    async def close(self):
        if not self.silent:
            self.inner.process.pipes[0].close()
            self.inner.process.pipes[1].close()


class Remote(PrefixEnvironment):
    isolated = True

    def __init__(self, lifetimes=(), silent=False):
        super().__init__(EnvironmentConfig(cwd="work"))
        self.lifetimes, self.silent, self.streams, self.refusals = list(lifetimes), silent, [], 0

    async def open_stream(self, argv, user=None):
        if self.refusals:
            self.refusals -= 1
            raise InfraError("the API server is away", cause="engine_failed")
        stream = await super().open_stream(argv, user)
        if argv[0] == "/bin/sh":
            return stream
        lifetime = self.lifetimes.pop(0) if self.lifetimes else 1 << 40
        self.streams.append(FragileStream(stream, lifetime, self.silent))
        return self.streams[-1]

    async def stop(self):
        await asyncio.gather(*(stream.inner.close() for stream in self.streams))
        await super().stop()


class Echo(asyncio.Protocol):
    def connection_made(self, transport):
        self.data_received = transport.write


@asynccontextmanager
async def running(remote, runtime, serve=Echo):
    async with remote:
        tunnel = Tunnel(remote, runtime, serve)
        await tunnel.open()
        tunnel.carrier = asyncio.create_task(tunnel.run())
        try:
            yield tunnel
        finally:
            tunnel.carrier.cancel()
            await asyncio.wait([tunnel.carrier])
            await tunnel.close()


async def echoed(port, chunks):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    back = []
    for chunk in chunks:
        writer.write(chunk)
        back.append(await reader.readexactly(len(chunk)))
    writer.close()
    return back


@pytest.mark.parametrize("seed", range(2))
async def test_no_byte_is_lost_or_doubled_wherever_streams_break(runtime, seed):
    chance = random.Random(seed)
    remote = Remote([chance.randrange(10_000, 900_000) for _ in range(5)])
    sent = [[chance.randbytes(chance.choice([1, 13, 70_000, 400_000])) for _ in range(8)] for _ in range(5)]
    async with running(remote, runtime) as tunnel:
        port = tunnel.port
        assert await asyncio.gather(*(echoed(port, chunks) for chunks in sent)) == sent
        assert (len(remote.streams), tunnel.restarts, tunnel.port) == (6, 0, port)
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection("127.0.0.1", port)


async def test_a_stream_that_goes_silent_is_replaced(runtime, monkeypatch):
    monkeypatch.setattr(tunnel_module, "_PING_INTERVAL", 0.2)
    data = [random.Random(0).randbytes(2_000_000)]
    async with running(remote := Remote([200_000], silent=True), runtime) as tunnel:
        assert await echoed(tunnel.port, data) == data
        assert (len(remote.streams) > 1, tunnel.restarts) == (True, 0)


async def test_a_dead_relay_is_started_again_on_its_port(runtime):
    async with running(remote := Remote(), runtime) as tunnel:
        port = tunnel.port
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"a")
        assert await reader.read(1) == b"a"
        remote.streams[0].inner.process.kill()
        await eventually(lambda: tunnel.restarts)
        assert await echoed(port, [b"again"]) == [b"again"]
        writer.close()


async def test_an_engines_outage_is_waited_out_and_never_blamed_on_the_relay(monkeypatch):
    async with running(remote := Remote(), [sys.executable]) as tunnel:
        remote.refusals = 5
        remote.streams[-1].broken.set()
        assert await echoed(tunnel.port, [b"through"]) == [b"through"]
        monkeypatch.setattr(tunnel_module, "_OUTAGE_TIMEOUT", 0.2)
        remote.refusals = 1000
        remote.streams[-1].broken.set()
        with pytest.raises(InfraError, match="API server is away"):
            await tunnel.carrier


async def test_a_flood_costs_its_connection_and_not_the_hosts_memory(monkeypatch):
    monkeypatch.setattr(connections, "MAX_UNANSWERED", 100_000)
    taken = []

    class Mute(asyncio.Protocol):
        data_received = staticmethod(taken.append)

    async with running(Remote(), [sys.executable], Mute) as tunnel:
        reader, writer = await asyncio.open_connection("127.0.0.1", tunnel.port)
        writer.write(bytes(3_000_000))
        with suppress(ConnectionError):
            assert await reader.read() == b""
        writer.close()
    assert 100_000 <= sum(map(len, taken)) < 500_000
