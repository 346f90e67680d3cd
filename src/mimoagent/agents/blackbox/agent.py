"""The lifecycle that all coding CLIs share. An adapter only declares its package and how to launch it."""

import asyncio
import dataclasses
import posixpath
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, ClassVar

from mimoagent.agents.base import Agent, AgentContext, AgentResult, Briefing
from mimoagent.agents.blackbox import payloads
from mimoagent.agents.blackbox.config import CliConfig
from mimoagent.agents.blackbox.launch import Launch, Protocol, Turn
from mimoagent.agents.blackbox.payloads.packages import Package
from mimoagent.agents.blackbox.payloads.store import MANIFEST, described
from mimoagent.agents.blackbox.workspace import Workspace
from mimoagent.agents.mcp import mcp_servers_of
from mimoagent.agents.replies import STOP_REASONS, empty_reply
from mimoagent.agents.skills import Skill
from mimoagent.environments.spec import CommandResult
from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import (
    ContextOverflowError,
    InfraError,
    InputError,
    MimoagentError,
    SandboxWreckedError,
)
from mimoagent.tools import mcp
from mimoagent.trajectory.messages import Message, text_of
from mimoagent.trajectory.recorder import Segment
from mimoagent.trajectory.views import model_calls

_TICK = 0.25
# Only a backstop: `_watch` ends the CLI, and may give it the time that a failing endpoint took.
_COMMAND_TIMEOUT = 7 * 24 * 3600


@dataclasses.dataclass(frozen=True, slots=True)
class _Failure:
    stop_reason: str
    why: str


class CliAgent(Agent):
    Config: ClassVar[type[CliConfig]] = CliConfig
    config: CliConfig

    package: ClassVar[Package]
    protocols: ClassVar[tuple[Protocol, ...]] = ("chat", "responses", "anthropic")
    """What the CLI can speak. It speaks the model's protocol if it can, and else the first."""
    resumes: ClassVar[bool] = True
    """Whether a further turn continues the conversation."""
    tool_names: ClassVar[tuple[str, ...]] = ()
    """If it honours a row's `tools`, those that a row may name. The CLI would skip any other in silence."""
    skills_folder: ClassVar[str | None] = None
    """Where the CLI looks for skills, within its own directory."""

    def __init__(self, config: Any, context: AgentContext) -> None:
        super().__init__(config, context)
        self.turns = 0
        self.mcp_servers = mcp_servers_of(config, context.briefing)
        self._open, self._connection = AsyncExitStack(), AsyncExitStack()

    @abstractmethod
    def launch(self, turn: Turn) -> Launch: ...

    def chosen_protocol(self) -> Protocol | None:
        """The protocol that the CLI's own keys ask for, if it has such keys."""
        return None

    def is_side_call(self, headers: Mapping[str, str], body: Mapping[str, Any]) -> bool:
        """Whether a request is beside the task, although it looks like a step of it."""
        return False

    async def complaint(self, turn: Turn, last: Message) -> str | None:
        """Why a CLI that exited with 0 has not finished, given the end of its conversation."""
        if last["role"] != "assistant" or last.get("tool_calls"):
            return "exited before the model had given its final reply"
        return None

    @classmethod
    def check_task(cls, config: CliConfig, briefing: Briefing, *, has_sandbox: bool) -> None:
        if not has_sandbox:
            raise InputError(
                f"environment_class is none, but {config.type} runs in a sandbox. Choose a backend such as "
                "docker, or the agent `default` with `tools: []`."
            )
        super().check_task(config, briefing, has_sandbox=has_sandbox)
        if briefing.system_prompt is not None and cls.honours and not briefing.system_prompt.strip():
            raise InputError(f"the row's `system_prompt` is empty, and {config.type} cannot do without one")
        if cls.tool_names and (unknown := set(briefing.tools or ()) - set(cls.tool_names)):
            raise InputError(
                f"the row's `tools` has {min(unknown)!r}, which is not among those that {config.type} "
                f"can be given ({', '.join(cls.tool_names)})"
            )

    @classmethod
    async def mounts(cls, config: CliConfig) -> Mapping[str, Path]:
        if config.skip_install:
            return {}
        return {cls._target(): (await payloads.obtain(cls.package, config)).directory}

    async def start(self) -> None:
        # A CLI goes on without a server that does not answer, and the policy would be blamed.
        async with mcp.connected(self.mcp_servers, self.context.environment):
            pass
        async with AsyncExitStack() as opened:
            package, root = await self._install()
            self._workspace = await Workspace.create(
                self.context.environment, package, root, self.config.extra_env
            )
            opened.push_async_callback(self._save_log)
            opened.push_async_exit(self._connection)
            await self._connect()
            self._open = opened.pop_all()

    async def load_skills(self, skills: Sequence[Skill]) -> bool:
        # A row's choice of tools leaves out the one that opens a skill.
        if not self.skills_folder or self.context.briefing.tools is not None:
            return False
        await self._workspace.link([skill.folder for skill in skills], self.skills_folder)
        return True

    async def stop(self) -> None:
        await self._open.aclose()

    async def run(self, task: str | Message) -> AgentResult:
        if self.turns and not self.resumes:
            self.context.flags.add("conversation_restarted")
            await self._connect()
        turn = self._next_turn(task)
        try:
            failure = await self._attempt(turn)
        except (SandboxWreckedError, OSError) as error:
            if not self._has_begun():
                raise InfraError(
                    f"{self.package.name} could not start: {error}", cause="cli_failed"
                ) from error
            if isinstance(error, SandboxWreckedError):
                raise
            failure = _Failure("cli_failed", f"could not be started again: {error}")
        if failure and failure.stop_reason == "cli_failed" and self._gateway.overflowed:
            raise ContextOverflowError(f"The context is full, and {self.package.name} did not compact it.")
        if failure is None:
            stop_reason = STOP_REASONS.get(self._last_finish_reason(), "finished")
            return AgentResult(self._gateway.last_text, "Completed", stop_reason)
        text = f"{self.package.name} {failure.why}. Its output ends with:\n{await self._workspace.log_tail()}"
        if not self._has_begun():
            raise InfraError(f"before its first model call, {text}", cause="cli_failed")
        status = self.package.name.title().replace("-", "").replace("Mimocode", "MimoCode") + "Error"
        return AgentResult(text, status, failure.stop_reason)

    @classmethod
    def _target(cls) -> str:
        return f"/opt/mimo-{cls.package.name}"

    async def _install(self) -> tuple[Package, str]:
        environment, target = self.context.environment, self._target()
        if not self.config.skip_install:
            payload = await payloads.obtain(self.package, self.config)
            return payload.package, await environment.provide(payload.directory, target)
        manifest = None
        with suppress(FileNotFoundError):
            manifest = await environment.read_file(f"{target}/{MANIFEST}")
        try:
            return described(payloads.wanted(self.package, self.config), manifest, target), target
        except InfraError as error:
            # Another task's image may have the payload, so this does not stop the run.
            raise InfraError(f"skip_install is set, but {error}", cause="install_failed") from None

    async def _connect(self) -> None:
        """Opens a new gateway, which records one main conversation over any number of turns."""
        # This import is late because it loads a web server.
        from mimoagent.agents.blackbox.connection import connect

        await self._connection.aclose()
        self._gateway = await self._connection.enter_async_context(
            connect(self.context, [self._workspace.runtime], is_side_call=self.is_side_call)
        )

    def _next_turn(self, task: str | Message) -> Turn:
        if not isinstance(task, str):
            parts = task.get("content") if isinstance(task.get("content"), list) else None
            if other := {str(part.get("type")) for part in parts or ()} - {"text"}:
                message = (
                    f"{self.package.name} takes a task as text, and this one has {', '.join(sorted(other))}"
                )
                raise InfraError(message, cause="task_not_text")
            task = text_of(task)
        self.turns += 1
        model = self.context.model.config
        native = next((protocol for protocol in self.protocols if protocol == model.protocol), None)
        return Turn(
            task=task,
            resume=self.turns > 1,
            model=self.config.model_alias or model.model_name,
            protocol=self.chosen_protocol() or native or self.protocols[0],
            url=self._gateway.url,
            token=self._gateway.token,
            cwd=posixpath.join(self.context.environment.cwd, self.config.cwd or "").rstrip("/") or "/",
            path=self._workspace.path,
            state=self._workspace.state,
        )

    async def _attempt(self, turn: Turn) -> _Failure | None:
        calls_before = self._gateway.calls
        ended = await self._supervise(await self._workspace.prepare(turn, self.launch(turn)), turn)
        if self._gateway.error:  # The gateway's failure may be why the CLI exited, so it comes first.
            raise self._gateway.error
        if isinstance(ended, _Failure):
            return ended
        if not ended.ok:
            how = "was cut off" if ended.returncode is None else f"exited with status {ended.returncode}"
            return _Failure("cli_failed", f"{how} {ended.output}".strip())
        if self._gateway.calls == calls_before or (main := self._main_segment()) is None:
            return _Failure("cli_failed", "exited without asking the model")
        if why := await self.complaint(turn, last := main.messages[-1]):
            return _Failure("cli_failed", why)
        if last["role"] == "assistant" and not last.get("tool_calls") and not text_of(last).strip():
            raise empty_reply(self._last_finish_reason())
        return None

    async def _supervise(self, command: str, turn: Turn) -> CommandResult | _Failure:
        """However this ends, the CLI has ended too: a cancelled command is killed with all it started."""
        running = self.context.environment.execute(
            command, cwd=turn.cwd, env=self.config.extra_env, timeout=_COMMAND_TIMEOUT
        )
        tasks: list[asyncio.Future[Any]] = [
            asyncio.ensure_future(work) for work in (self._gateway.failure(), running, self._watch())
        ]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            ended: CommandResult | _Failure = next(task for task in tasks if task.done()).result()
            return ended
        finally:
            for task in tasks:
                task.cancel()
            await uninterrupted(_finish(tasks))

    async def _watch(self) -> _Failure:
        """Returns once the CLI has run, or been silent, for too long.

        A model call is never cut short: only its end tells whether the endpoint was failing.
        """
        gateway, limit, stall = self._gateway, self.config.run_timeout, self.config.stall_timeout
        clock = self.context.budget.now
        started = active = checked = clock()
        waited_before, log_size = self._waited(), b""
        while True:
            calls, activity = gateway.calls, gateway.last_activity
            await asyncio.sleep(min(limit, stall or limit, 40) / 20 + _TICK)
            now = clock()
            between_calls = not gateway.busy or gateway.calls > calls
            if (
                between_calls
                and now - started > limit
                and now - started > limit + self._waited() - waited_before
            ):
                return _Failure("run_timeout", f"was stopped after agent.run_timeout ({limit:g} s)")
            if stall and now - max(active, checked) > stall / 10:
                checked, size = now, await self._workspace.log_size()
                if size != log_size:
                    active, log_size = now, size
            if gateway.busy or gateway.last_activity != activity:
                active = now
            if stall and checked - active > stall:
                return _Failure("stall_timeout", f"was silent for agent.stall_timeout ({stall:g} s)")

    def _waited(self) -> float:
        return sum(float(note.get("waited", 0)) for note in model_calls(self.context.recorder.segments))

    def _last_finish_reason(self) -> str:
        main = self._main_segment()
        return str(main.notes[-1].get("finish_reason")) if main else ""

    def _main_segment(self) -> Segment | None:
        """The end of the main conversation, which a compaction carries on in a new segment."""
        context = self.context
        segments = [
            segment
            for segment in context.recorder.segments.values()
            if (segment.agent, segment.role) == (context.name, context.role) and segment.messages
        ]
        return max(reversed(segments), key=lambda segment: segment.notes[-1]["time"], default=None)

    def _has_begun(self) -> bool:
        """Whether the model has replied yet. Only then can it be the cause of a failure."""
        return any(model_calls(self.context.recorder.segments, [self.context.role]))

    async def _save_log(self) -> None:
        try:
            log = await self._workspace.remove()
        except MimoagentError:  # If the sandbox is broken, grading will find that out.
            return
        await asyncio.to_thread(self.context.folder.append, f"agent_msgs/{self.package.name}.txt", log)


async def _finish(tasks: list[asyncio.Future[Any]]) -> None:
    await asyncio.gather(*tasks, return_exceptions=True)
