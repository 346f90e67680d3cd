"""One agent's session with one server. It is opened again if it breaks, as the agent may end any process."""

import asyncio
from typing import Any

from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

from mimoagent import clock
from mimoagent.environments.base import Environment
from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import InfraError, ToolError
from mimoagent.tools.mcp import transports
from mimoagent.tools.mcp.config import CALL_TIMEOUT, SERVER_FAILED, START_TIMEOUT, McpServer

_CLOSE_TIMEOUT = 10
_PAUSE = 0.5


class Connection:
    def __init__(self, server: McpServer, environment: Environment) -> None:
        self.server = server
        self.tools: list[types.Tool] = []
        self._environment = environment
        self._client: Client | None = None
        self._holder: asyncio.Task[None] | None = None
        self._settled, self._done, self._opening = asyncio.Event(), asyncio.Event(), asyncio.Lock()
        self._failure = self._stderr = ""

    async def start(self) -> None:
        """Raises `InfraError`. A `url` is tried again, since a sidecar may not be listening yet."""
        try:
            async with clock.timeout(START_TIMEOUT):
                while not (client := await self._open()) and self.server.url:
                    await asyncio.sleep(_PAUSE)
                if client:
                    return await self._list_tools(client)
        except TimeoutError:
            self._failure = self._failure or f"it gave no answer in {START_TIMEOUT} s"
        except (MCPError, ValidationError) as error:
            self._failure = f"it lists no tools: {error}"
        await self.close()
        raise InfraError(
            f"the MCP server {self.server.name} did not start: {self._why()}", cause=SERVER_FAILED
        )

    async def answers(self) -> bool:
        """Opens a session and closes it again."""
        try:
            async with clock.timeout(START_TIMEOUT):
                return bool(await self._open())
        except TimeoutError:
            return False
        finally:
            await self.close()

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """Raises `ToolError`. A call whose fate is unknown is never sent again."""
        try:
            async with clock.timeout(CALL_TIMEOUT):
                if client := await self._open():
                    return await client.call_tool(name, arguments)
        except TimeoutError:
            raise ToolError(f"the MCP server gave no answer in {CALL_TIMEOUT} s.") from None
        except (ConnectionClosedError, SessionNotFoundError) as error:
            self._failure = str(error)
            async with self._opening:
                if self._client is client:
                    await self.close()
        except (MCPError, ValidationError, UnicodeError) as error:
            raise ToolError(str(error)) from None
        await self._environment.execute(":")  # This raises if the sandbox itself is lost.
        raise ToolError(f"the connection to the MCP server broke: {self._why()}")

    async def close(self) -> None:
        holder, self._holder, self._client = self._holder, None, None
        if holder:
            await uninterrupted(self._end(holder))

    async def _end(self, holder: asyncio.Task[None]) -> None:
        is_open = self._settled.is_set()
        self._done.set()
        await asyncio.wait([holder], timeout=_CLOSE_TIMEOUT if is_open else 0)
        holder.cancel()
        await asyncio.wait([holder])

    async def _open(self) -> Client | None:
        async with self._opening:
            if not self._client:
                await self.close()
                self._settled, self._done = asyncio.Event(), asyncio.Event()
                self._holder = asyncio.create_task(self._hold())
                await self._settled.wait()
            return self._client

    async def _hold(self) -> None:
        """The SDK's client has to be entered and left by one task."""
        carrier = transports.http if self.server.url else transports.stdio
        try:
            # Every server knows the handshake, and some end at a request that they do not know.
            transport = carrier(self.server, self._environment, self._hear)
            async with Client(transport, mode="legacy", validate_tool_results=False) as self._client:
                self._settled.set()
                await self._done.wait()
        except Exception as error:  # noqa: BLE001  (the SDK groups the errors of several libraries)
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            self._failure = str(cause) or type(cause).__name__
        finally:
            self._client = None
            self._settled.set()

    async def _list_tools(self, client: Client) -> None:
        cursor = None
        while client.server_capabilities.tools:
            page = await client.list_tools(cursor=cursor)
            self.tools += page.tools
            if not (cursor := page.next_cursor):
                break

    def _hear(self, stderr: str) -> None:
        self._stderr = stderr or self._stderr

    def _why(self) -> str:
        return f"{self._failure} ({self._stderr[-500:]})" if self._stderr else self._failure
