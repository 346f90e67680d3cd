"""The one tool loop. A native agent type is a profile of it: a config class with its own defaults."""

from typing import Any

from pydantic import NonNegativeInt, PositiveInt, field_validator

from mimoagent import registry
from mimoagent.agents.base import Agent, AgentConfig, AgentContext, AgentResult
from mimoagent.agents.templates import Template, render
from mimoagent.config.secrets import mask_fields
from mimoagent.errors import LimitExceededError
from mimoagent.tools.base import ToolContext, ToolEntry
from mimoagent.tools.toolbox import Answer, Toolbox
from mimoagent.trajectory.messages import Message, text_of


class NativeConfig(AgentConfig):
    system_template: Template
    instance_template: Template
    tools: list[ToolEntry]
    show_tool_metadata: bool = True
    max_observation_length: NonNegativeInt = 40_000
    tool_parallel_workers: PositiveInt = 8

    @field_validator("tools")
    @classmethod
    def _distinct_names(cls, entries: list[ToolEntry]) -> list[ToolEntry]:
        names = [registry.resolve("tool", entry.tool).name for entry in entries]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"more than one tool is called {min(repeated)!r}")
        return entries


class NativeAgent(Agent):
    config: NativeConfig

    def __init__(self, config: NativeConfig, context: AgentContext) -> None:
        super().__init__(config, context)
        shared = ToolContext(context.environment)
        self.toolbox = Toolbox(
            [registry.resolve("tool", entry.tool)(entry.config, shared) for entry in config.tools],
            workers=config.tool_parallel_workers,
            max_length=config.max_observation_length,
            show_metadata=config.show_tool_metadata,
        )
        self.segment = context.recorder.segment(context.name, self.toolbox.schemas, role=context.role)

    async def run(self, task: str | Message) -> AgentResult:
        self._open_turn(task)
        while True:
            reply = await self.context.query(self.segment)
            if calls := reply.message.get("tool_calls"):
                await self.toolbox.answer(calls, self._record_answer)
                continue
            text = text_of(reply.message)
            stop_reason = {"length": "output_limit", "content_filter": "content_filter"}.get(
                reply.finish_reason
            )
            if not text.strip():
                raise LimitExceededError(
                    "The model's reply was empty.", stop_reason=stop_reason or "empty_reply"
                )
            return AgentResult(text, stop_reason=stop_reason or "finished")

    def _open_turn(self, task: str | Message) -> None:
        if not self.segment.messages:
            variables = self._variables(task if isinstance(task, str) else text_of(task))
            if system := render(self.config.system_template, variables):
                self._say({"role": "system", "content": system})
            if isinstance(task, str):
                task = render(self.config.instance_template, variables)
        self._say({"role": "user", "content": task} if isinstance(task, str) else {"role": "user", **task})

    def _variables(self, task: str) -> dict[str, Any]:
        environment = self.context.environment
        blocks = (self.config, environment.config, self.context.model.config)
        settings = {
            key: value for block in blocks for key, value in block.model_dump(exclude_none=True).items()
        }
        return {**mask_fields(settings, set()), "cwd": environment.cwd, "task": task}

    def _say(self, message: Message) -> None:
        self.context.recorder.append(self.segment, message)

    def _record_answer(self, answer: Answer) -> None:
        self.context.recorder.append(self.segment, answer.message, **answer.note)
