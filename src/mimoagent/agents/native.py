"""The one tool loop. A native agent type is a profile of it: a config class with its own defaults."""

import asyncio
import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

from mimoagent import registry
from mimoagent.agents.base import Agent, AgentContext, AgentResult, Briefing
from mimoagent.agents.compaction import Compactor
from mimoagent.agents.settings import NativeConfig, wire_name
from mimoagent.agents.templates import render, row_variable
from mimoagent.config.secrets import mask_fields
from mimoagent.errors import ContextOverflowError, InfraError, InputError, LimitExceededError, ToolError
from mimoagent.models.base import Reply
from mimoagent.tools.base import Tool, ToolResult
from mimoagent.tools.context import Engine, ToolContext, current_call
from mimoagent.tools.guard import Guard
from mimoagent.tools.toolbox import Answer, Toolbox
from mimoagent.trajectory.messages import Message, text_of
from mimoagent.trajectory.recorder import Segment

_CUT_REPLIES = {"length": "output_limit", "content_filter": "content_filter"}


@dataclasses.dataclass(frozen=True, slots=True)
class Origin:
    """What makes an agent a subagent."""

    parent: "NativeAgent"
    call_id: str
    step_limit: int


class NativeAgent(Agent):
    honours = ("system_prompt", "messages", "tools")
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
        self._subagent_numbers = itertools.count(1)
        self.guard = Guard(config.antihack, context.flags) if config.antihack.enabled else None
        self.tool_context: ToolContext = ToolContext(
            origin.parent.tool_context.engine if origin else Engine(context.environment),
            {name: subagent.description for name, subagent in config.subagents.items()},
            None if origin else self._spawn,
            self._compactor.request,
        )
        tools = [
            registry.resolve("tool", entry.tool)(entry.config, self.tool_context)
            for entry in self._tool_entries
        ]
        self.toolbox = Toolbox(
            self.offered(tools),
            workers=config.tool_parallel_workers,
            max_length=config.max_observation_length,
            show_metadata=config.show_tool_metadata,
            guard=self.guard,
        )
        link: dict[str, Any] = {}
        if origin:
            link = {"parent": origin.parent.segment, "reason": "subagent", "call_id": origin.call_id}
        self.segment = context.recorder.segment(context.name, self.toolbox.schemas, role=context.role, **link)

    @classmethod
    def check_task(cls, config: NativeConfig, briefing: Briefing, *, has_sandbox: bool) -> None:
        tools = config.tools_called(briefing.tools)
        if not has_sandbox:
            config.check_need_no_sandbox(tools)
        if briefing.system_prompt is not None and _opens_with_system(briefing):
            raise InputError("the row has both a `system_prompt` and a system message in `messages`")

    def offered(self, tools: Sequence[Tool]) -> Sequence[Tool]:
        """The tools that the model sees, given the configured ones."""
        return tools

    async def start(self) -> None:
        try:
            await self.toolbox.start()
        except ToolError as error:
            raise InfraError(f"the tools could not be set up: {error}", cause="install_failed") from error

    async def stop(self) -> None:
        await self.toolbox.stop()
        if not self._origin:
            await self.tool_context.engine.scratch.remove()

    async def run(self, task: str | Message) -> AgentResult:
        self._open_turn(task)
        while True:
            reply = await self._step()
            text = text_of(reply.message)
            if calls := reply.message.get("tool_calls"):
                await self.toolbox.answer(calls, self._record_answer)
                self._hint_at_wrapping_up(reply)
            elif self.config.corrects_textual_calls and "<tool_call>" in text:
                self._tell(
                    "Error: unknown tool. Your reply holds a <tool_call> as text, so nothing was run. "
                    f"The tools are: {', '.join(self.toolbox.tools)}.",
                    malformed=True,
                )
            elif text.strip():
                return AgentResult(text, stop_reason=_CUT_REPLIES.get(reply.finish_reason, "finished"))
            else:
                stop_reason = _CUT_REPLIES.get(reply.finish_reason, "empty_reply")
                raise LimitExceededError("The model's reply was empty.", stop_reason=stop_reason)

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
        compacted = await self._compactor.compact(self.segment, trigger, self._variables)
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
            self._tell(render(config.wrap_up_hint_template, self._variables), hint=True)

    async def _spawn(self, subagent_type: str, prompt: str) -> ToolResult:
        """A subagent draws on this agent's budget. If it uses that up, this agent's next step is refused."""
        async with self._subagent_slots:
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
            except LimitExceededError as limit:
                result = AgentResult(f"Error: the subagent did not finish. {limit}", "LimitsExceeded")
                call.note["failed"] = True
            finally:
                await child.stop()
        metadata = {"subagent_type": subagent_type, "exit_status": result.status, "steps": child.steps}
        return ToolResult(result.text, metadata | {"log_file": f"agent_msgs/{name}.log"})

    def _open_turn(self, task: str | Message) -> None:
        if not self.segment.messages:
            self._variables = {
                "task": task if isinstance(task, str) else text_of(task)
            } | self.template_variables()
            if system := self._system_prompt():
                self.context.recorder.append(self.segment, {"role": "system", "content": system})
            for message in self._briefing.messages:
                self.context.recorder.append(self.segment, message, prefix=True)
            if isinstance(task, str):
                task = render(self.config.instance_template, self._variables)
        turn = {"role": "user", "content": task} if isinstance(task, str) else {"role": "user", **task}
        self._compactor.user_turns.append(turn)
        self.context.recorder.append(self.segment, turn)

    def _system_prompt(self) -> str | None:
        if self._briefing.system_prompt is not None or _opens_with_system(self._briefing):
            return self._briefing.system_prompt
        return render(self.config.system_template, self._variables)

    def template_variables(self) -> dict[str, Any]:
        environment = self.context.environment
        blocks = (self.config, environment.config, self.context.model.config)
        settings = {
            key: value for block in blocks for key, value in block.model_dump(exclude_none=True).items()
        }
        return {
            **mask_fields(settings, set()),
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


def _opens_with_system(briefing: Briefing) -> bool:
    return any(message.get("role") in ("system", "developer") for message in briefing.messages[:1])
