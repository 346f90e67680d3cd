"""The tool of the rollouts that have no sandbox. It answers at once, with what the command would print."""

from pydantic import BaseModel
from script import OUTPUT

from mimoagent import Tool, ToolResult


class CannedTool(Tool):
    name = "bash"
    description = "Runs a command."

    class Arguments(BaseModel):
        command: str

    async def run(self, arguments: Arguments) -> ToolResult:
        # Each result is a string of its own, as a real tool's would be.
        return ToolResult(OUTPUT + "\n")
