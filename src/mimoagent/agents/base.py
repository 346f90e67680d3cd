"""The interface of an agent, and what a rollout gives it to work with."""

import functools
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, SerializeAsAny

from mimoagent.agents.budget import Budget
from mimoagent.agents.replies import checked, reading_reply
from mimoagent.agents.skills import Skill
from mimoagent.config.block import Block, plugin_block
from mimoagent.environments.base import Environment
from mimoagent.errors import InputError
from mimoagent.models.base import Model, Reply, WindowFilledError
from mimoagent.tools.mcp import McpServer
from mimoagent.trajectory.messages import Message, Usage
from mimoagent.trajectory.recorder import Recorder, Role, Segment
from mimoagent.trajectory.storage import Folder

log = logging.getLogger(__name__)


class AgentConfig(Block):
    type: str = "default"
    """A native agent, a coding CLI, an entry point of `mimoagent.agents`, or the dotted path of a class."""
    step_limit: NonNegativeInt = 0
    """The most model calls in a rollout, over all turns, subagents and summaries. 0 is no limit."""
    token_limit: NonNegativeInt = 0
    """The most input and output tokens, summed over a rollout's calls. 0 is no limit."""
    time_limit: NonNegativeFloat = 0
    """Seconds that the agent may work; 0 is no limit. A task's own limit applies if it is lower. The clock
    stops while the endpoint is failing, a pool is paused or our process stands still."""
    mcp_servers: list[McpServer] = Field(default_factory=list)
    """Servers in the sandbox or its network, whose tools the agent gets beside its own and the task's."""

    def default_protocol(self) -> str:
        """The model's, if the config names none."""
        return "chat"


AnyAgentConfig = Annotated[SerializeAsAny[AgentConfig], plugin_block("agent", "type", "default")]


@dataclass(frozen=True, slots=True)
class AgentResult:
    text: str = ""
    status: str = "Idle"
    stop_reason: str = "finished"


@dataclass(frozen=True, slots=True)
class Briefing:
    """What a task's row tells the agent beside the task itself."""

    system_prompt: str | None = None
    messages: Sequence[Message] = ()
    """The conversation before the task. The policy did not sample it, so it is not trained on."""
    tools: Sequence[str] | None = None
    """The names of those of the agent's tools that this task gets. None is all of them."""
    row: Mapping[str, Any] = field(default_factory=dict)
    """For templates: the row without its reference and its tests."""
    mcp_servers: Sequence[McpServer] = ()
    """The task's own."""

    def given(self) -> list[str]:
        """The names of the fields that ask something of the agent."""
        fields = {"system_prompt": self.system_prompt, "messages": self.messages or None, "tools": self.tools}
        return [name for name, value in fields.items() if value is not None]


@dataclass
class AgentContext:
    """Use `dataclasses.replace` to derive the context of a subagent, a judge or a simulated user."""

    model: Model
    environment: Environment
    recorder: Recorder = field(default_factory=Recorder)
    budget: Budget = field(default_factory=Budget)
    flags: set[str] = field(default_factory=set)
    """Suspicious acts, for the result's `flags`."""
    name: str = "main"
    role: Role = "policy"
    row: Mapping[str, Any] = field(default_factory=dict)
    """The task's row. It holds the answer too, so it must never be shown to the model as a whole."""
    folder: Folder = field(default_factory=Folder)
    """The rollout's output directory, for logs of the agent's own."""
    before_query: Callable[[], None] = lambda: None
    after_query: Callable[[Reply], None] = lambda reply: None
    briefing: Briefing = field(default_factory=Briefing)
    around_query: Callable[[Callable[[], Awaitable[Reply]]], Awaitable[Reply]] | None = None
    """Makes each model call, so that a pool can hold it back and note the policy's version on its reply."""
    count_usage: Callable[[Usage, Role], None] = lambda usage, role: None
    """Hears of every reply that is paid for, also of one that is discarded."""

    async def query(self, segment: Segment, options: Mapping[str, Any] | None = None) -> Reply:
        """Asks the model to continue `segment`, within the budget, and records its reply there."""
        note: dict[str, Any] = {"options": dict(options)} if options else {}

        async def ask() -> Reply:
            try:
                return checked(await self.model.query(segment.messages, segment.tools, options))
            except WindowFilledError as full:
                if _has_replies(segment):
                    raise
                return checked(full.reply)  # Nothing can be compacted, and a reply that long is the policy's.

        with self.budget.model_call():
            started = time.monotonic()
            self.before_query()
            try:
                reply = await (self.around_query(ask) if self.around_query else ask())
            except WindowFilledError as full:
                self._charge(lost := checked(full.reply))
                earlier = segment.notes[-1].get("discarded", [])
                self.recorder.amend(segment, discarded=earlier + _discarded([*lost.discarded, lost]))
                raise
            if reply.discarded:
                note["discarded"] = _discarded(reply.discarded)
            if reply.tokens:
                with reading_reply():
                    note["tokens"] = segment.differ.note(reply.tokens, reply.usage)
            self._charge(reply)
        self.flags |= reply.flags
        self.recorder.append(
            segment,
            reply.message,
            usage=reply.usage.as_dict(),
            finish_reason=reply.finish_reason,
            seconds=round(time.monotonic() - started, 4),
            waited=round(reply.waited, 4),
            **note,
        )
        self.after_query(reply)
        return reply

    def _charge(self, reply: Reply) -> None:
        self.budget.charge(reply)
        for sampled in (*reply.discarded, reply):
            self.count_usage(sampled.usage, self.role)


class Agent(ABC):
    """Works on a task in a sandbox. An instance serves one rollout."""

    Config: ClassVar[type[AgentConfig]] = AgentConfig
    honours: ClassVar[Collection[str] | None] = None
    """Which of the briefing's `system_prompt`, `messages` and `tools` it acts on.

    A row that has another of them is refused. If the class does not say, there is only a warning.
    """
    mcp_transports: ClassVar[Collection[str]] = ()
    """Those of the MCP servers that it can use. It is refused any other server."""

    def __init__(self, config: Any, context: AgentContext) -> None:
        self.config = config
        self.context = context

    @classmethod
    def check_task(cls, config: Any, briefing: Briefing, *, has_sandbox: bool) -> None:
        """Called for each task before the run. Raises `InputError` if this agent cannot work on it."""
        for name in briefing.given():
            if cls.honours is None:
                _warn_once_of_ignored(cls, name)
            elif name not in cls.honours:
                raise InputError(
                    f"the agent {config.type} cannot take a row's `{name}`. "
                    "Remove that field, or choose a native agent such as `default`."
                )

    @classmethod
    async def mounts(cls, config: Any) -> Mapping[str, Path]:
        """The host directories that `start` will ask the sandbox to `provide`, by target.

        It is called before each sandbox starts, so that a backend can mount them.
        """
        return {}

    async def load_skills(self, skills: Sequence[Skill]) -> bool:
        """Called after `start` if the task has any. After False they are listed at the end of the task."""
        return False

    async def start(self) -> None:  # noqa: B027  (optional to override)
        """Installs what the agent needs. This is set-up: it uses none of the agent's time."""

    @abstractmethod
    async def run(self, task: str | Message) -> AgentResult:
        """Works until the turn is done. It is called again for each further turn of the user.

        Let our errors pass: the runner turns each into its outcome.
        """

    async def stop(self) -> None:  # noqa: B027  (optional to override)
        """Called before grading, however the agent ended, while the sandbox is still there."""


def _has_replies(segment: Segment) -> bool:
    """A row's own `messages` do not count, since every compaction keeps them."""
    pairs = zip(segment.messages, segment.notes, strict=True)
    return any(message["role"] == "assistant" and not note.get("prefix") for message, note in pairs)


def _discarded(replies: Sequence[Reply]) -> list[dict[str, Any]]:
    """The record's form of replies that were sampled, but are in no conversation."""
    return [{"message": reply.message, "usage": reply.usage.as_dict()} for reply in replies]


@functools.cache
def _warn_once_of_ignored(agent: type[Agent], name: str) -> None:
    log.warning(
        "Rows have `%s`, which %s may ignore. It should read `context.briefing.%s` and list it in `honours`.",
        *(name, agent.__name__, name),
    )
