"""The simulated user: an agent in the same sandbox that looks at the work and writes the next request.

Its workspace exists only during its own turns. In between, the host keeps it, out of the policy's sight.
"""

import asyncio
import logging
from collections.abc import Collection, Mapping
from shlex import quote
from typing import Any, Self

from pydantic import Field, NonNegativeInt, model_validator

from mimoagent.agents.base import Agent, AgentContext, AgentResult, Briefing
from mimoagent.agents.default import DefaultConfig
from mimoagent.agents.native import NativeAgent
from mimoagent.agents.templates import Template
from mimoagent.config.block import ShortName
from mimoagent.errors import InputError, LimitExceededError, ToolError
from mimoagent.models.base import AnyModelConfig
from mimoagent.tools.base import ToolEntry, catalogue
from mimoagent.tools.transaction import pack
from mimoagent.trajectory.messages import Message, text_of
from mimoagent.trajectory.recorder import Segment
from mimoagent.trajectory.transcript import render_message

log = logging.getLogger(__name__)

FAILED_FLAG = "user_agent_failed"
_TRAJECTORIES = "trajectory"
_LARGEST_WORKSPACE = 64 << 20
_TRANSFER_TIMEOUT = 300
_SHOWN_FIELDS = ("role", "content", "tool_calls", "name", "tool_call_id")

SYSTEM_TEMPLATE = """\
You play a developer who has asked a coding agent for some work. You share its sandbox. Look at what it did, \
then write your next message to it, as that developer would: short, concrete, and in your own voice. Point \
out what is wrong or missing, or ask for the natural next step. Do not do the work for it.

Change nothing outside your workspace. There you may keep notes for your later rounds; the agent never sees \
them. A reply without a tool call ends your round."""

_THIS_ROUND = """\
The agent's conversation is in:
{% for file in trajectory_files %}- {{ file }}
{% endfor %}
Your workspace is {{ workspace_dir }}. Write your message, and nothing else, to {{ query_file }}: it is sent \
word for word. If you have nothing more to ask, leave that file empty."""

FIRST_PROMPT_TEMPLATE = f"""\
You asked for this, in {{{{ cwd }}}}:

<request>
{{{{ task }}}}
</request>

The agent has answered. This is round 1 of {{{{ rounds }}}}. {_THIS_ROUND}"""

FOLLOWUP_PROMPT_TEMPLATE = (
    "The agent has answered your last message. This is round {{ round }} of {{ rounds }}. " + _THIS_ROUND
)


class UserConfig(DefaultConfig):
    enabled: bool = True
    """With false, there is no simulated user."""
    rounds: NonNegativeInt = 1
    """The most turns that it adds. An empty query ends the conversation sooner."""
    model: AnyModelConfig | None = None
    """Its own `model` block, which is required."""
    name: ShortName = "user_agent"
    """The name of its segment in the record."""
    workspace_dir: str = Field("/tmp/.mimo-user-agent", pattern=r"^/[^\n]*[^/\n]$")
    """Its directory in the sandbox. If that exists already, a new one beside it is used."""
    step_limit: NonNegativeInt = 500
    """Its most model calls, over all rounds."""
    tools: list[ToolEntry] = catalogue("bash", "read")
    system_template: Template = SYSTEM_TEMPLATE
    """Its system prompt. Its three templates also get `trajectory_files`, `workspace_dir`, `query_file`,
    `round` and `rounds`."""
    first_prompt_template: Template = FIRST_PROMPT_TEMPLATE
    """What it is asked in the first round."""
    followup_prompt_template: Template = FOLLOWUP_PROMPT_TEMPLATE
    """What it is asked in later rounds."""

    @model_validator(mode="after")
    def _check_usable(self) -> Self:
        if self.enabled and self.model is None:
            raise ValueError("`model` is required: the simulated user has a model of its own")
        if self.name == "main":
            raise ValueError("the name `main` is the policy's")
        if "instance_template" in self.model_fields_set:
            log.warning("user_agent.instance_template has no effect; set first_prompt_template instead")
        return self

    def variables_of(self, key: str, config: Any) -> Collection[str]:
        of_round = ("trajectory_files", "query_file", "round")
        return {*super().variables_of(key, config), *of_round}


class SimulatedUser(NativeAgent):
    config: UserConfig

    def __init__(self, config: UserConfig, context: AgentContext) -> None:
        super().__init__(config, context)
        self._task = ""
        self._round = 0
        self._workspace = config.workspace_dir
        self._saved = b""
        """The workspace between turns, as a tar archive."""
        self._round_variables: dict[str, Any] = {}

    @classmethod
    def check_task(cls, config: Any, briefing: Briefing, *, has_sandbox: bool) -> None:
        if config.enabled and not has_sandbox:
            raise InputError(
                "environment_class is none, but the simulated user works with files in a sandbox. Choose a "
                "backend such as docker, or remove `user_agent` and give the turns as the row's `queries`."
            )

    def template_variables(self) -> dict[str, Any]:
        return super().template_variables() | self._round_variables

    async def converse(self, policy: Agent, task: str | Message) -> AgentResult:
        """Takes turns with the policy, and returns the policy's last result."""
        self._task = task if isinstance(task, str) else text_of(task)
        self._saved = _archive({"query_0.md": self._task})
        turn: str | Message | None = task
        try:
            while turn is not None:
                result = await policy.run(turn)
                if result.status not in ("Idle", "Completed"):
                    break
                with policy.context.budget.paused():
                    turn = await self._next_turn()
        finally:
            await self.stop()
        return result

    async def _next_turn(self) -> str | None:
        """The next request to the policy, or None if the conversation is over."""
        self._round += 1
        if self._round > self.config.rounds:
            return None
        try:
            await self._create_workspace()
            try:
                return await self._compose()
            finally:
                await self._shell(f"rm -rf {quote(self._workspace)}")
        except (LimitExceededError, ToolError, OSError) as error:
            # The policy may be behind any of these, so its work is graded as it stands.
            log.warning("The simulated user stopped in round %d: %s", self._round, error)
            self.context.flags.add(FAILED_FLAG)
            return None

    async def _compose(self) -> str | None:
        config, workspace = self.config, self._workspace
        segments = [
            segment for segment in self.context.recorder.segments.values() if segment.role == "policy"
        ]
        names = {f"{_TRAJECTORIES}/{segment.name.replace('/', '_')}.log": segment for segment in segments}
        transcripts = await asyncio.to_thread(lambda: _archive({n: _transcript(s) for n, s in names.items()}))
        query_file = f"{workspace}/query_{self._round}.md"
        for archive in (self._saved, transcripts):
            await self._shell(f"tar -xof - -C {quote(workspace)} && : >{quote(query_file)}", archive)
        self._round_variables = {
            "task": self._task,
            "trajectory_files": [f"{workspace}/{name}" for name in names],
            "workspace_dir": workspace,
            "query_file": query_file,
            "round": self._round,
            "rounds": config.rounds,
        }
        template = config.first_prompt_template if self._round == 1 else config.followup_prompt_template
        async with self.context.budget.enforced():
            await self.toolbox.start()
            result = await self.run({"content": self._render(template, **self.template_variables())})
        if result.status == "LimitsExceeded":
            raise LimitExceededError("None of its calls could be run.", stop_reason=result.stop_reason)
        try:
            query = (await self.context.environment.read_file(query_file)).decode(errors="replace")
        except FileNotFoundError:
            return None
        if self._round < config.rounds:
            self._saved = await self._shell(
                f"cd {quote(workspace)} && rm -rf {_TRAJECTORIES} && tar -cf - . 2>/dev/null"
            )
        return query if query.strip() else None

    async def _create_workspace(self) -> None:
        """Whatever already has its name is not ours to trust or to remove, so then it gets another."""
        base, wanted = self.config.workspace_dir, quote(self._workspace)
        script = f"""mkdir -p {quote(base.rpartition("/")[0] or "/")} || exit
if mkdir -m 700 {wanted} 2>/dev/null; then echo {wanted}; else mktemp -d {quote(base)}.XXXXXX; fi"""
        self._workspace = (await self._shell(script)).decode().splitlines()[-1]

    async def _shell(self, script: str, stdin: bytes = b"") -> bytes:
        result = await self.context.environment.execute(
            script, cwd="/", stdin=stdin, timeout=_TRANSFER_TIMEOUT, max_output=_LARGEST_WORKSPACE
        )
        if not result.ok or result.omitted:
            why = "it is too large" if result.ok else result.output[-500:].strip()
            raise OSError(f"its workspace {self._workspace} cannot be kept: {why}")
        return result.data


def _transcript(segment: Segment) -> str:
    """The policy's conversation as text, without the reasoning, which a real user would not see."""
    shown = ({key: message[key] for key in _SHOWN_FIELDS if key in message} for message in segment.messages)
    return "".join(render_message(message, number) for number, message in enumerate(shown, 1))


def _archive(files: Mapping[str, str]) -> bytes:
    return pack({name: text.encode(errors="replace") for name, text in files.items()})
