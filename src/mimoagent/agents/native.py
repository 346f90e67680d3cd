"""The one tool loop. A native agent type is a profile of it: a config class with its own defaults."""

import asyncio
import dataclasses
import itertools
import weakref
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, ClassVar, cast

from mimoagent import registry
from mimoagent.agents import textual_calls
from mimoagent.agents.base import Agent, AgentContext, AgentResult, Briefing
from mimoagent.agents.compaction import Compactor
from mimoagent.agents.mcp import mcp_servers_of
from mimoagent.agents.replies import STOP_REASONS, RefusedError, empty_reply
from mimoagent.agents.settings import NativeConfig, wire_name
from mimoagent.agents.templates import names_in, render, row_variable, uses
from mimoagent.config.secrets import mask_fields
from mimoagent.errors import ContextOverflowError, InfraError, InputError, LimitExceededError, ToolError
from mimoagent.models.base import Reply
from mimoagent.tools import mcp
from mimoagent.tools.base import Tool, ToolResult
from mimoagent.tools.context import Engine, ToolContext, current_call
from mimoagent.tools.guard import Guard
from mimoagent.tools.toolbox import Answer, Toolbox
from mimoagent.trajectory.messages import Message, ToolSchema, text_of
from mimoagent.trajectory.recorder import Segment

_MOST_CORRECTIONS = 3
"""In a row. A model that cannot make a call, or a server that cannot parse one, must not go on for ever."""
_MOST_PAUSES = 20
"""In a row. A turn that the provider pauses more often ends there."""
_CUT_CALL = (
    "your reply reached its token limit, so this call may be incomplete and was not run. Send it again, in "
    "smaller parts if it is long."
)
_UNREADABLE_CALL = "your tool call could not be parsed, so nothing was run. Send it again, well-formed."
_CALL_IN_TEXT = (
    "your reply has a tool call as plain text, so nothing was run. Send it as a real tool call. If you only "
    "meant to quote it, give your answer again with the call in a code block."
)


@dataclasses.dataclass(frozen=True, slots=True)
class Origin:
    """What makes an agent a subagent."""

    parent: "NativeAgent"
    call_id: str
    step_limit: int


class NativeAgent(Agent):
    honours = ("system_prompt", "messages", "tools")
    mcp_transports: ClassVar[Collection[str]] = ("stdio", "streamable-http", "sse")
    config: NativeConfig
    segment: Segment
    """The conversation in progress. A compaction starts the next."""

    def __init__(self, config: NativeConfig, context: AgentContext, origin: Origin | None = None) -> None:
        super().__init__(config, context)
        self.steps = 0
        self._origin = origin
        # A row briefs the policy alone. Subagents, the judge and the simulated user have their own prompts.
        self._briefing = context.briefing if context.role == "policy" and not origin else Briefing()
        self._tool_entries = config.tools_called(self._briefing.tools)
        self._variables: dict[str, Any] = {}
        self._compactor = Compactor(config, context)
        self._subagent_slots = asyncio.Semaphore(config.actor_max_concurrency)
        self._subagent_queue = asyncio.Lock()
        self._subagent_numbers = itertools.count(1)
        self.guard = Guard(config.antihack, context.flags) if config.antihack.enabled else None
        self.tool_context: ToolContext = ToolContext(
            origin.parent.tool_context.engine if origin else Engine(context.environment),
            {name: subagent.description for name, subagent in config.subagents.items()},
            None if origin else _without_holding(self._spawn),
            self._compactor.request,
        )
        self._mcp_servers = [] if origin else mcp_servers_of(config, self._briefing)
        self._connections = AsyncExitStack()
        # A segment's tools are fixed, and a server's are known only once it has started.
        if not self._mcp_servers:
            self._equip()

    def _equip(self, served: Sequence[Tool] = ()) -> None:
        config, context, origin = self.config, self.context, self._origin
        tools = [
            registry.resolve("tool", entry.tool)(entry.config, self.tool_context)
            for entry in self._tool_entries
        ]
        self.toolbox = Toolbox(
            self.offered([*tools, *served]),
            workers=config.tool_parallel_workers,
            max_length=config.max_observation_length,
            show_metadata=config.show_tool_metadata,
            guard=self.guard,
        )
        link: dict[str, Any] = {}
        if origin:
            link = {"parent": origin.parent.segment, "reason": "subagent", "call_id": origin.call_id}
        self.segment = context.recorder.segment(
            context.name, self._tools_in_request(), role=context.role, **link
        )

    @classmethod
    def check_task(cls, config: NativeConfig, briefing: Briefing, *, has_sandbox: bool) -> None:
        tools = config.tools_called(briefing.tools)
        if not has_sandbox:
            config.check_need_no_sandbox(tools)
        if briefing.system_prompt is not None and _opens_with_system(briefing):
            raise InputError("the row has both a `system_prompt` and a system message in `messages`")
        if (
            (briefing.system_prompt is not None or _opens_with_system(briefing))
            and uses(config.system_template, "task")
            and not uses(config.instance_template, "task")
        ):
            raise InputError(
                "the row's system prompt replaces system_template, the only template that shows the task. "
                "Put `{{ task }}` in instance_template."
            )

    def offered(self, tools: Sequence[Tool]) -> Sequence[Tool]:
        """The tools that the model sees, given the configured ones."""
        return tools

    def _tools_in_request(self) -> Sequence[ToolSchema]:
        return self.toolbox.schemas

    async def start(self) -> None:
        async with AsyncExitStack() as opened:
            if self._mcp_servers:
                connections = await opened.enter_async_context(
                    mcp.connected(self._mcp_servers, self.context.environment)
                )
                self._equip(mcp.tools_of(connections, self.tool_context))
            try:
                await self.toolbox.start()
            except ToolError as error:
                raise InfraError(f"the tools could not be set up: {error}", cause="install_failed") from error
            self._connections = opened.pop_all()

    async def stop(self) -> None:
        async with self._connections:
            await self.toolbox.stop()
        if not self._origin:
            await self.tool_context.engine.scratch.remove()

    async def run(self, task: str | Message) -> AgentResult:
        self._open_turn(task)
        text, corrections, pauses = "", 0, 0
        while True:
            reply = await self._step()
            pauses = (
                pauses + 1 if reply.finish_reason == "paused" and not reply.message.get("tool_calls") else 0
            )
            text += text_of(reply.message)
            calls = reply.message.get("tool_calls") or ()
            if reply.finish_reason == "content_filter":
                self.toolbox.decline(calls, "the reply was stopped, so nothing was run.", self._record_answer)
                raise RefusedError
            if await self._run_calls(reply):
                text, corrections = "", 0
            elif 0 < pauses <= _MOST_PAUSES:
                continue
            elif mistake := self._mistake(reply):
                self._correct(reply, mistake)
                if corrections == _MOST_CORRECTIONS:
                    cut = reply.finish_reason == "length"
                    return AgentResult(text, "LimitsExceeded", "output_limit" if cut else "malformed_calls")
                text, corrections = "", corrections + 1
            elif text.strip():
                return AgentResult(text, stop_reason=STOP_REASONS.get(reply.finish_reason, "finished"))
            else:
                raise empty_reply(reply.finish_reason)

    async def _run_calls(self, reply: Reply) -> bool:
        """Whether there were any to run. A server may mend a cut call into one that means something else."""
        calls = reply.message.get("tool_calls") or ()
        whole = calls[:-1] if reply.finish_reason == "length" else calls
        if not whole or reply.finish_reason == "malformed":
            return False
        try:
            await self.toolbox.answer(whole, self._record_answer)
        finally:
            self.toolbox.decline(calls[len(whole) :], _CUT_CALL, self._record_answer)
        self._hint_at_wrapping_up(reply)
        return True

    def _mistake(self, reply: Reply) -> str | None:
        """What to tell the model, if it meant to make a call and none could be run."""
        if reply.finish_reason == "malformed":
            return _UNREADABLE_CALL
        if reply.message.get("tool_calls"):
            return _CUT_CALL
        # A model that makes its call before it has closed its reasoning leaves the text empty.
        written = text_of(reply.message).strip() or reply.message.get("reasoning_content") or ""
        if not textual_calls.holds_call(written, self.toolbox.tools):
            return None
        if reply.finish_reason == "length":  # No parser could have read it.
            return _CUT_CALL
        if self.context.role == "policy":
            self.context.flags.add(textual_calls.FLAG)
        return _CALL_IN_TEXT

    def _correct(self, reply: Reply, mistake: str) -> None:
        if calls := reply.message.get("tool_calls"):
            self.toolbox.decline(calls, mistake, self._record_answer)
        else:
            self._tell(f"Error: {mistake}", malformed=True)

    async def _step(self) -> Reply:
        """History is only ever compacted here, between whole rounds."""
        if self._origin and 0 < self._origin.step_limit <= self.steps:
            raise LimitExceededError(f"Reached the limit of {self.steps} steps.", stop_reason="step_limit")
        trigger = self._compactor.due(self.segment)
        if trigger and not await self._compact(trigger) and trigger == "model":
            self._tell("The compaction failed, so the conversation is as it was.")
        try:
            reply = await self.context.query(self.segment)
        except ContextOverflowError:
            if not (self._compactor.may_rescue_overflow and await self._compact("overflow")):
                raise
            reply = await self.context.query(self.segment)
        self.steps += 1
        self._compactor.count_step()
        return reply

    async def _compact(self, trigger: str) -> bool:
        compacted = await self._compactor.compact(self.segment, trigger, self._render)
        self.segment = compacted or self.segment
        return compacted is not None

    def _hint_at_wrapping_up(self, reply: Reply) -> None:
        config = self.config
        threshold = (
            config.wrap_up_hint_context_window or config.context_budget
        ) * config.wrap_up_hint_fraction
        if (
            config.wrap_up_hint
            and reply.usage.total_tokens >= threshold
            and not self._compactor.due(self.segment)
        ):
            self._tell(self._render(config.wrap_up_hint_template), hint=True)

    async def _spawn(self, subagent_type: str, prompt: str) -> ToolResult:
        """A subagent draws on this agent's budget. If it uses that up, this agent's next step is refused."""
        async with self._place_for(subagent_type):
            prefix = "" if self.context.name == "main" else f"{self.context.name}."
            name = f"{prefix}{subagent_type}_{next(self._subagent_numbers)}"
            call = current_call.get()
            call.note["subagent"] = name
            child = type(self)(
                self.config.for_subagent(subagent_type),
                dataclasses.replace(self.context, name=name),
                Origin(self, call.id, self.config.subagents[subagent_type].step_limit),
            )
            try:
                await child.toolbox.start()  # a failure now may be the agent's doing
                result = await child.run(prompt)
            except RefusedError:
                raise
            except LimitExceededError as limit:
                result = AgentResult(str(limit), "LimitsExceeded")
            finally:
                await child.stop()
        if result.status == "LimitsExceeded":
            result = dataclasses.replace(result, text=f"Error: the subagent did not finish. {result.text}")
            call.note["failed"] = True
        metadata = {"subagent_type": subagent_type, "exit_status": result.status, "steps": child.steps}
        return ToolResult(result.text, metadata | {"log_file": f"agent_msgs/{name}.log"})

    @asynccontextmanager
    async def _place_for(self, subagent_type: str) -> AsyncIterator[None]:
        """Subagents start in the order of their calls. One that must run alone takes every slot."""
        config = self.config
        async with AsyncExitStack() as slots:
            async with self._subagent_queue:
                for _ in range(config.actor_max_concurrency if config.runs_alone(subagent_type) else 1):
                    await slots.enter_async_context(self._subagent_slots)
            yield

    def _open_turn(self, task: str | Message) -> None:
        if not self.segment.messages:
            self._variables = {
                "task": task if isinstance(task, str) else text_of(task)
            } | self._first_variables()
            if system := self._system_prompt():
                self.context.recorder.append(self.segment, {"role": "system", "content": system})
            for message in self._briefing.messages:
                self.context.recorder.append(self.segment, message, prefix=True)
            if isinstance(task, str):
                task = self._render(self.config.instance_template)
        turn = {"role": "user", "content": task} if isinstance(task, str) else {"role": "user", **task}
        self._compactor.user_turns.append(turn)
        self.context.recorder.append(self.segment, turn)

    def _system_prompt(self) -> str | None:
        if self._briefing.system_prompt is not None or _opens_with_system(self._briefing):
            return self._briefing.system_prompt
        return self._render(self.config.system_template)

    def _render(self, template: str, /, **more: Any) -> str:
        variables = self._variables | more
        named = {name for name in names_in(template) if name not in variables}
        return render(template, self._settings(named) | variables if named else variables)

    def template_variables(self) -> dict[str, Any]:
        return self._settings(None) | self._facts()

    def _first_variables(self) -> dict[str, Any]:
        """Unless a subclass may want all settings, `_render` looks up the few that a template names."""
        is_overridden = type(self).template_variables is not NativeAgent.template_variables
        return self.template_variables() if is_overridden else self._facts()

    def _settings(self, names: set[str] | None) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        for block in (self.config, self.context.environment.config, self.context.model.config):
            settings |= block.model_dump(include=names, exclude_none=True)
        return {**mask_fields(settings, set())}

    def _facts(self) -> dict[str, Any]:
        environment = self.context.environment
        return {
            "cwd": environment.cwd,
            "has_sandbox": environment.runs_commands,
            "tool_names": [wire_name(entry) for entry in self._tool_entries],
            "row": row_variable(self.context.briefing.row),
        }

    def _tell(self, text: str, **note: Any) -> None:
        self.context.recorder.append(self.segment, {"role": "user", "content": text}, **note)

    def _record_answer(self, answer: Answer) -> None:
        message = answer.message
        if usage := self._compactor.usage_note(self.segment, message):
            content = message["content"]
            ending = usage if isinstance(content, str) else [{"type": "text", "text": usage.lstrip()}]
            message = message | {"content": content + ending}
        self.context.recorder.append(self.segment, message, **answer.note)


def _without_holding(method: Callable[..., Any]) -> Callable[..., Any]:
    """If a tool held its agent, that cycle would keep a whole history until a full garbage collection."""
    reference = weakref.WeakMethod(method)
    return lambda *arguments, **keywords: cast(Callable[..., Any], reference())(*arguments, **keywords)


def _opens_with_system(briefing: Briefing) -> bool:
    return any(message.get("role") in ("system", "developer") for message in briefing.messages[:1])
