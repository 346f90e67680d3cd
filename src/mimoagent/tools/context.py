"""What tools work with. Anything that belongs to the agent above them is passed down as a callback."""

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from mimoagent.environments.base import Environment
from mimoagent.tools.files import Files
from mimoagent.tools.ripgrep import Ripgrep
from mimoagent.tools.scratch import Scratch
from mimoagent.tools.task_list import TaskList

if TYPE_CHECKING:
    from mimoagent.tools.base import ToolResult


@dataclass(frozen=True, slots=True)
class CallInProgress:
    id: str
    note: dict[str, Any]
    """Goes into the record beside the call's answer."""


current_call: ContextVar[CallInProgress] = ContextVar("current_call")


class Engine:
    """The operations on which all tools are built. An agent shares them with its subagents."""

    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.files = Files(environment)
        self.scratch = Scratch(environment)
        self.ripgrep = Ripgrep(environment, self.scratch)
        self.tasks = TaskList()


@dataclass
class ToolContext:
    """What the tools of one agent share."""

    engine: Engine
    subagent_types: Mapping[str, str] = field(default_factory=dict)
    """What each is good for."""
    spawn: Callable[[str, str], Awaitable["ToolResult"]] | None = None
    """Runs a subagent of a type on a prompt, to its end."""
    compact: Callable[[str], None] = lambda instructions: None
    """Asks for a compaction before the next step."""
    known_files: set[str] = field(default_factory=set)
    """The paths that this agent has read or written."""

    @property
    def environment(self) -> Environment:
        return self.engine.environment

    @property
    def files(self) -> Files:
        return self.engine.files
