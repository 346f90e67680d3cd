"""What the tools that act on the agent itself have in common: starting a subagent, and compaction."""

from typing import Any

from pydantic import BaseModel, Field

from mimoagent.errors import ToolError
from mimoagent.tools.base import MalformedCallError, Tool, ToolResult

TYPE_DESCRIPTION = "The kind of subagent."
TITLE_DESCRIPTION = "The job in three to five words."
PROMPT_DESCRIPTION = "The whole job: the goal, what you know already, and what to report back."


class Delegation(Tool):
    description = (
        "Hand a job to a subagent and wait for its report. It works in the same sandbox but sees nothing of "
        "this conversation, and you see only its last message. That suits a search or a side job whose "
        "details you will not need."
    )

    def describe(self) -> str:
        types = "".join(f"\n- {name}: {use}" for name, use in self.context.subagent_types.items())
        return f"{self.description} The kinds:{types}"

    def parameters(self) -> dict[str, Any]:
        return self._with_types(super().parameters())

    def _with_types(self, schema: dict[str, Any]) -> dict[str, Any]:
        if "properties" not in schema:
            return schema
        types = {"enum": list(self.context.subagent_types)}
        properties = {
            name: item | types if name == "subagent_type" else self._with_types(item)
            for name, item in schema["properties"].items()
        }
        return schema | {"properties": properties}

    async def delegate(self, subagent_type: str, prompt: str) -> ToolResult:
        if self.context.spawn is None:
            raise ToolError("a subagent cannot start subagents.")
        if subagent_type not in self.context.subagent_types:
            types = ", ".join(self.context.subagent_types)
            raise MalformedCallError(f"unknown subagent_type {subagent_type!r}. The kinds are: {types}.")
        if not prompt.strip():
            raise MalformedCallError("the prompt is empty.")
        return await self.context.spawn(subagent_type, prompt)


class Compaction(Tool):
    description = (
        "Replace the conversation so far with a summary of it, to free context. The task is kept word for "
        "word, and files are untouched. Use it when context runs low, best between two stages of the work."
    )

    class Arguments(BaseModel):
        instructions: str | None = Field(None, description="What the summary must be sure to keep.")

    async def run(self, arguments: Arguments) -> str:
        self.context.compact(arguments.instructions or "")
        return "The conversation will be compacted before your next step."
