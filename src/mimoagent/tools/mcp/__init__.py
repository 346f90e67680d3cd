"""MCP servers in a sandbox or its network. The SDK is an extra, imported only once a server is named."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from mimoagent.config import extras
from mimoagent.environments.base import Environment
from mimoagent.tools.base import Tool
from mimoagent.tools.context import ToolContext
from mimoagent.tools.mcp.config import CALL_TIMEOUT, SERVER_FAILED, START_TIMEOUT, McpServer

if TYPE_CHECKING:
    from mimoagent.tools.mcp.connection import Connection

__all__ = [
    "CALL_TIMEOUT",
    "SERVER_FAILED",
    "START_TIMEOUT",
    "McpServer",
    "connected",
    "require_sdk",
    "tools_of",
]


def require_sdk() -> "type[Connection]":
    """Raises `InputError`."""
    with extras.required("mcp", "an MCP server"):
        from mimoagent.tools.mcp.connection import Connection
    return Connection


@asynccontextmanager
async def connected(
    servers: Sequence[McpServer], environment: Environment
) -> AsyncIterator[list["Connection"]]:
    """Raises `InfraError` unless each has listed its tools, or the policy would be blamed."""
    async with AsyncExitStack() as opened:
        connections = [require_sdk()(server, environment) for server in servers]
        for connection in connections:
            opened.push_async_callback(connection.close)
            await connection.start()
        yield connections


def tools_of(connections: Sequence["Connection"], context: ToolContext) -> list[Tool]:
    from mimoagent.tools.mcp.tool import name_tools

    return name_tools(connections, context)
