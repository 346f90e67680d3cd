"""A server's tools, as a native agent's."""

import base64
import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from mcp import types
from pydantic import RootModel

from mimoagent.errors import ToolError
from mimoagent.tools.base import SandboxTool, Tool, ToolConfig, ToolResult
from mimoagent.tools.context import ToolContext, current_call
from mimoagent.tools.mcp.connection import Connection
from mimoagent.tools.media import image_part

_LONGEST_NAME = 64


class McpTool(SandboxTool):
    class Arguments(RootModel[dict[str, Any]]):
        """The server checks them."""

    def __init__(self, context: ToolContext, connection: Connection, listed: types.Tool, name: str) -> None:
        super().__init__(ToolConfig(), context)
        self._connection, self._listed = connection, listed
        is_harmless = listed.annotations and listed.annotations.read_only_hint
        vars(self).update(name=name, description=listed.description or "", exclusive=not is_harmless)

    def parameters(self) -> dict[str, Any]:
        return {"type": "object", "properties": {}, **self._listed.input_schema}

    def guarded(self, arguments: Arguments) -> Iterable[tuple[str, Any]]:
        return arguments.root.items()

    async def run(self, arguments: Arguments) -> ToolResult:
        result = await self._connection.call(self._listed.name, arguments.root)
        parts = [_part(block) for block in result.content]
        text = "\n".join(part for part in parts if isinstance(part, str))
        if not parts and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        if result.is_error:
            current_call.get().note["failed"] = True
            text = f"Error: {text}"
        return ToolResult(text, media=[part for part in parts if isinstance(part, dict)])


def name_tools(connections: Sequence[Connection], context: ToolContext) -> list[Tool]:
    """Under names that every API takes, and that a script of code mode can call."""
    tools: dict[str, Tool] = {}
    for connection in connections:
        for listed in connection.tools:
            whole = f"mcp__{connection.server.name}__{listed.name}"
            name = re.sub(r"[^A-Za-z0-9_]", "_", whole)
            if len(name) > _LONGEST_NAME or name in tools:
                name = f"{name[: _LONGEST_NAME - 9]}_{hashlib.sha256(whole.encode()).hexdigest()[:8]}"
            tools[name] = McpTool(context, connection, listed, name)
    return list(tools.values())


def _part(block: types.ContentBlock) -> str | dict[str, Any]:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[resource: {block.uri}]"
    if isinstance(block, types.EmbeddedResource) and isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    if isinstance(block, types.ImageContent):
        try:
            return image_part("This", base64.b64decode(block.data))
        except (ToolError, ValueError) as error:
            return f"[an image cannot be shown: {error}]"
    return f"[{block.type} content, which cannot be shown]"
