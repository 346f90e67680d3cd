"""Runs in the sandbox: carries the connections to a loopback port over stdin and stdout.

The standard library only. frames.py describes the framing, and relay.js is the same program. When its
stream breaks it keeps the port and the connections; the process of the next stream joins it as a pipe.
"""

from __future__ import annotations

import asyncio
import collections
import contextlib
import itertools
import json
import os
import signal
import struct
import sys
from typing import Any

HEADER = struct.Struct(">BIII")
OPEN, DATA, CLOSE, HELLO, PING, BYE = range(1, 7)
HOST = "127.0.0.1"
CHUNK = 1 << 18


class Relay:
    def __init__(self, linger: float) -> None:
        self.linger = linger
        self.name = os.urandom(16).hex()
        self.hello = b""
        self.clients: dict[int, asyncio.StreamWriter] = {}
        self.numbers = itertools.count(1)
        self.kept: collections.deque[tuple[int, int, bytes]] = collections.deque()
        self.confirmed = self.received = 0
        self.link: asyncio.WriteTransport | None = None
        self.greeted = False

    async def listen(self, port: int) -> None:
        self.servers = [
            await asyncio.start_server(self.serve_client, HOST, port, limit=CHUNK),
            await asyncio.start_server(self.serve_joiner, HOST, 0),
        ]
        port, join_port = (server.sockets[0].getsockname()[1] for server in self.servers)
        self.hello = json.dumps({"port": port, "join_port": join_port, "name": self.name}).encode()

    async def serve_client(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        number = next(self.numbers)
        self.clients[number] = writer
        self.send(OPEN, number)
        with contextlib.suppress(OSError):
            while data := await reader.read(CHUNK):
                self.send(DATA, number, data)
        if self.clients.pop(number, None):
            self.send(CLOSE, number)
        writer.close()

    async def serve_joiner(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, EOFError):
            if await reader.readexactly(len(self.name)) == self.name.encode():
                await self.serve_link(reader, writer.transport)
        writer.close()

    async def serve_link(self, reader: asyncio.StreamReader, link: asyncio.WriteTransport) -> None:
        if self.link and not self.link.is_closing():
            self.link.abort()
        self.link, self.greeted = link, False
        self.write(HELLO, 0, self.hello)
        with contextlib.suppress(OSError, EOFError):
            while True:
                kind, number, received, length = HEADER.unpack(await reader.readexactly(HEADER.size))
                payload = await reader.readexactly(length)
                if self.link is not link:
                    return
                self.take(kind, number, received, payload)
        if self.link is link:
            self.greeted = False
            await asyncio.sleep(self.linger)
            if self.link is link:
                os._exit(0)

    def take(self, kind: int, number: int, received: int, payload: bytes) -> None:
        while self.confirmed < received:
            self.kept.popleft()
            self.confirmed += 1
        if kind == HELLO:
            self.greeted = True
            for frame in self.kept:
                self.write(*frame)
        elif kind == PING:
            self.write(PING, 0, b"")
        elif kind == BYE:
            os._exit(0)
        else:
            self.received += 1
            if kind == DATA and number in self.clients:
                self.clients[number].write(payload)
            elif number in self.clients:
                self.clients.pop(number).close()

    def send(self, kind: int, number: int, payload: bytes = b"") -> None:
        self.kept.append((kind, number, payload))
        if self.greeted:
            self.write(kind, number, payload)

    def write(self, kind: int, number: int, payload: bytes) -> None:
        if self.link and not self.link.is_closing():
            self.link.write(HEADER.pack(kind, number, self.received, len(payload)) + payload)


async def pipe(reader: asyncio.StreamReader, target: asyncio.WriteTransport) -> None:
    with contextlib.suppress(OSError):
        while data := await reader.read(CHUNK):
            target.write(data)


async def run(settings: dict[str, Any]) -> None:
    loop, stdin = asyncio.get_running_loop(), asyncio.StreamReader(CHUNK)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stdin), sys.stdin)
    stdout, _ = await loop.connect_write_pipe(asyncio.Protocol, sys.stdout)
    if settings["name"]:
        # A refusal means that the earlier relay is dead, and this one then takes its port.
        with contextlib.suppress(ConnectionRefusedError):
            reader, writer = await asyncio.open_connection(HOST, settings["join_port"])
            writer.write(settings["name"].encode())
            pipes = [loop.create_task(pipe(stdin, writer.transport)), loop.create_task(pipe(reader, stdout))]
            await asyncio.wait(pipes, return_when=asyncio.FIRST_COMPLETED)
            writer.close()
            return
    relay = Relay(settings["linger"])
    await relay.listen(settings["port"])
    await relay.serve_link(stdin, stdout)
    await loop.create_future()


def main(settings: dict[str, Any]) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    asyncio.run(run(settings))
