"""Carries the SDK's messages over streams into the sandbox. Nothing connects to a server from our host."""

import asyncio
import math
import shlex
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from mimoagent.environments.base import Environment
from mimoagent.environments.commands import VARIABLE_NAME, encode
from mimoagent.environments.pool import SHELL
from mimoagent.environments.stream import Stream
from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import MimoagentError
from mimoagent.tools.mcp.config import START_TIMEOUT, McpServer

MAX_MESSAGE = 32 << 20
_TOO_LONG = f"its answer is longer than the limit of {MAX_MESSAGE >> 20} MiB"
_CHUNK = 1 << 16
# Joins its stdin and stdout to port $2 of host $1. Where there is no bash there is busybox, which has `nc`.
_CONNECT = """command -v bash >/dev/null || exec nc "$1" "$2"
exec bash -c 'exec 3<>"/dev/tcp/$1/$2" || exit
cat <&3 & cat <&0 >&3 & wait -n; kill $(jobs -p) 2>&-' bash "$@"
"""

Complain = Callable[[str], None]
"""Takes what may explain a failure, such as what a process in the sandbox wrote to stderr."""


@asynccontextmanager
async def stdio(server: McpServer, environment: Environment, complain: Complain) -> AsyncIterator[Any]:
    script = await _launch_script(server, environment)
    stream = await environment.open_stream([SHELL], environment.agent_user)
    to_client, from_server = anyio.create_memory_object_stream[SessionMessage | Exception](0)
    to_server, from_client = anyio.create_memory_object_stream[SessionMessage](0)

    async def read() -> None:
        async for line in lines:
            with suppress(ValueError):  # Many servers also print a banner or a log there.
                await to_client.send(
                    SessionMessage(jsonrpc_message_adapter.validate_json(line, by_name=False))
                )

    async def write() -> None:
        async for each in from_client:
            await stream.write(
                each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"
            )

    async def carry() -> None:
        with to_client, from_client:
            await _until_one_ends(read(), write())

    try:
        with to_client, from_server, to_server, from_client:
            lines = _lines(stream, complain)
            await stream.write(script)
            await anext(lines, None)  # Until it says so, the shell would take our messages for commands.
            async with anyio.create_task_group() as group:
                group.start_soon(carry)
                yield from_server, to_server
                group.cancel_scope.cancel()
    finally:
        await uninterrupted(stream.close())
        complain(stream.stderr)


@asynccontextmanager
async def http(server: McpServer, environment: Environment, complain: Complain) -> AsyncIterator[Any]:
    """The SDK's client talks to a private socket, and the sandbox carries each connection on."""
    bridges: set[asyncio.Task[None]] = set()
    # Over `sse` one response carries all messages, and the SDK limits each. It reads other responses whole.
    limit = math.inf if server.transport == "sse" else MAX_MESSAGE

    async def bridge(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        argv = [SHELL, "-c", _CONNECT, "sh", *map(str, server.address)]
        try:
            stream = await environment.open_stream(argv, environment.agent_user)
            try:
                await _relay(reader, writer, stream, limit, complain)
            finally:
                await uninterrupted(stream.close())
                complain(stream.stderr)
        except (OSError, MimoagentError) as error:
            complain(str(error))
        finally:
            writer.close()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        bridges.add(task := asyncio.create_task(bridge(reader, writer)))
        task.add_done_callback(bridges.discard)

    async def end_bridges() -> None:
        for task in bridges:
            task.cancel()
        await asyncio.gather(*bridges, return_exceptions=True)

    def new_client(*_: Any, **__: Any) -> httpx2.AsyncClient:
        transport = httpx2.AsyncHTTPTransport(uds=path, trust_env=False)
        return httpx2.AsyncClient(transport=transport, headers=server.headers, timeout=None, trust_env=False)

    async with AsyncExitStack() as stack:
        path = stack.enter_context(tempfile.TemporaryDirectory(prefix="mimoagent-mcp-")) + "/s"
        stack.push_async_callback(lambda: uninterrupted(end_bridges()))
        stack.callback((await asyncio.start_unix_server(accept, path)).close)
        if server.transport == "sse":
            streams = sse_client(
                server.url or "", httpx_client_factory=new_client, max_sse_event_size=MAX_MESSAGE
            )
        else:
            client = await stack.enter_async_context(new_client())
            streams = streamable_http_client(
                server.url or "", http_client=client, max_sse_event_size=MAX_MESSAGE
            )
        yield await stack.enter_async_context(streams)


async def _launch_script(server: McpServer, environment: Environment) -> bytes:
    """A bare stream has neither the task's variables nor its directory, so a command is asked for them."""
    found = await environment.execute(
        "printf '\\0'; env -0 2>/dev/null || cat /proc/self/environ", timeout=START_TIMEOUT
    )
    entries = found.data.decode(errors="surrogateescape").split("\0")[1:]
    variables = [entry for entry in entries if VARIABLE_NAME.fullmatch(entry.partition("=")[0])]
    command = shlex.join(["env", *variables, server.command or "", *server.args])
    return encode(f"{{ cd {shlex.quote(environment.cwd)} || exit; echo; exec {command}; }}\n")


async def _lines(stream: Stream, complain: Complain) -> AsyncIterator[bytes]:
    pending = bytearray()
    while data := await stream.read():
        stream.acknowledge()
        *ends, rest = data.split(b"\n")
        for end in ends:
            yield bytes(pending + end)
            pending.clear()
        pending += rest
        if len(pending) > MAX_MESSAGE:
            complain(_TOO_LONG)
            return


async def _relay(
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    stream: Stream,
    limit: float,
    complain: Complain,
) -> None:
    """Carries one connection, until it ends or a response is longer than `limit`."""
    since_request = 0

    async def send() -> None:
        nonlocal since_request
        while data := await reader.read(_CHUNK):
            since_request = 0
            await stream.write(data)

    async def receive() -> None:
        nonlocal since_request
        while data := await stream.read():
            stream.acknowledge()
            if (since_request := since_request + len(data)) > limit:
                complain(_TOO_LONG)
                break
            writer.write(data)
            await writer.drain()
        writer.close()

    await _until_one_ends(send(), receive())


async def _until_one_ends(*directions: Awaitable[None]) -> None:
    """However it ends, the connection has, and the SDK reports that."""
    tasks = [asyncio.ensure_future(direction) for direction in directions]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
