"""The tools with which `mimocode-agent` organises its work: `task`, `actor` and `compact`."""

from typing import Literal

from pydantic import BaseModel, Field

from mimoagent.tools.base import Tool, ToolResult
from mimoagent.tools.delegation import (
    PROMPT_DESCRIPTION,
    TITLE_DESCRIPTION,
    TYPE_DESCRIPTION,
    Compaction,
    Delegation,
)
from mimoagent.tools.task_list import Status

_ID = "The task's id, such as T1 or T1.2."


class Create(BaseModel):
    action: Literal["create"]
    summary: str = Field(min_length=1, description="The task in one line.")
    parent_id: str | None = Field(None, description="Makes it a part of that task.")


class List(BaseModel):
    action: Literal["list"]
    status: Status | None = Field(None, description="List only these.")
    include_terminal: bool | None = Field(None, description="Also list what is done or abandoned.")


class Get(BaseModel):
    action: Literal["get"]
    id: str = Field(description=_ID)


class Advance(BaseModel):
    action: Literal["start", "block", "unblock", "done", "abandon"]
    id: str = Field(description=_ID)
    event_summary: str | None = Field(None, description="What happened, in one line.")


class Rename(BaseModel):
    action: Literal["rename"]
    id: str = Field(description=_ID)
    summary: str = Field(min_length=1, description="The task in one line.")


class Task(Tool):
    name = "task"
    description = (
        "Keep a list of tasks for work that has several steps. Start a task when you take it up, and mark it "
        "done once you have checked it. The list outlasts compaction, and subagents share it."
    )

    class Arguments(BaseModel):
        operation: Create | List | Get | Advance | Rename = Field(
            discriminator="action", description="What to do with the list."
        )

    async def run(self, arguments: Arguments) -> str:
        tasks, operation = self.context.engine.tasks, arguments.operation
        match operation:
            case Create():
                return str(tasks.create(operation.summary, operation.parent_id))
            case List():
                items = tasks.select(operation.status, bool(operation.include_terminal))
                return "\n".join(map(str, items)) or "No tasks."
            case Get():
                item = tasks.get(operation.id)
                return "\n".join([str(item), *(f"  {event}" for event in item.events)])
            case Advance():
                return str(tasks.advance(operation.id, operation.action, operation.event_summary))
            case Rename():
                item = tasks.get(operation.id)
                item.summary = operation.summary
                return str(item)


class Run(BaseModel):
    action: Literal["run"]
    subagent_type: str = Field(description=TYPE_DESCRIPTION)
    description: str = Field(description=TITLE_DESCRIPTION)
    prompt: str = Field(description=PROMPT_DESCRIPTION)


class Actor(Delegation):
    name = "actor"

    class Arguments(BaseModel):
        operation: Run

    async def run(self, arguments: Arguments) -> ToolResult:
        return await self.delegate(arguments.operation.subagent_type, arguments.operation.prompt)


class Compact(Compaction):
    name = "compact"
