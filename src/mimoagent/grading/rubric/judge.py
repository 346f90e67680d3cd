"""Runs the judge in the agent's sandbox, before the dataset's verifier."""

import dataclasses
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from mimoagent.agents.base import AgentContext
from mimoagent.agents.budget import Budget
from mimoagent.agents.default import DefaultAgent, DefaultConfig
from mimoagent.agents.templates import render, row_variable
from mimoagent.environments.base import Environment
from mimoagent.errors import (
    InconclusiveError,
    LimitExceededError,
    MimoagentError,
    ModelQueryError,
    RewardError,
)
from mimoagent.grading.grade import Grade
from mimoagent.grading.rubric.config import JudgeConfig, Rubric
from mimoagent.grading.rubric.scoring import Verdicts, read_verdicts, score
from mimoagent.grading.rubric.workspace import Workspace
from mimoagent.models.failures import Kind
from mimoagent.trajectory.recorder import Segment
from mimoagent.trajectory.storage import to_json

_MEND_STEPS = 10
# What the judge has read can bring these about, through a content filter or a broken image.
_REFUSALS = {kind.value for kind in (Kind.BAD_CONVERSATION, Kind.BAD_REQUEST, Kind.FORBIDDEN)}
_MAX_VERDICT_BYTES = 4 << 20
_DESCRIPTIONS = {
    "task.md": "the task",
    "rubrics.json": "the items to decide",
    "solution.json": "the levels of a solution, best first",
    "response.md": "the agent's last message",
    "model_patch.diff": "what the agent changed",
    "trajectory.json": "the agent's messages, tool calls and their results",
}
# Not the reasoning: a reward that reads it teaches the policy to write it for the judge.
_SHOWN_FIELDS = ("role", "content", "tool_calls", "name", "tool_call_id")


class NoVerdictError(InconclusiveError):
    """The judge's endpoint is up, yet this work got no verdict. The work may be made to have that effect."""

    grade: Grade | None = None
    """The grade with a 0 from the judge. It holds only if the judge can decide the untouched task."""


@dataclass(frozen=True, slots=True)
class Judge:
    config: JudgeConfig
    rubric: Rubric
    task: str
    """What the user asked of the agent."""
    root: str
    """The directory that the judge may change, and that is put back after it."""

    async def check(self, environment: Environment) -> None:
        """For a control: all that `grade` does before the judge's model has a say."""
        async with self._workspace(environment, {"task.md": self.task}):
            pass

    async def grade(self, context: AgentContext, patch: str, response: str) -> Grade:
        """`context` has the judge's own model, whose outage is a `RewardError`.

        A `NoVerdictError`, or a sandbox that breaks meanwhile, is left to the control: the judge reads and
        runs what the agent wrote. A judge may also just slip, so a fresh one is asked first.
        """
        files = self._files(context.recorder.segments, patch, response)
        with suppress(NoVerdictError):
            return await self._attempt(context, files)
        return await self._attempt(context, files)

    async def _attempt(self, context: AgentContext, files: Mapping[str, str]) -> Grade:
        environment, refusal = context.environment, None
        async with self._workspace(environment, files) as workspace:
            # Processes that the task lets the agent leave must survive the judge.
            with environment.keeping_processes():
                try:
                    status, verdicts = await self._ask(context, workspace.directory, list(files))
                except ModelQueryError as error:
                    refusal = f"the judge failed: {error}"
                    if error.fatal or error.cause not in _REFUSALS:
                        raise RewardError(refusal, cause="judge_failed", fatal=error.fatal) from error
                await environment.stop_processes()
            await workspace.restore()
        if refusal:
            raise NoVerdictError(refusal, cause="judge_failed")
        if not verdicts.entries:
            message = f"the judge left no usable verdict file: {'; '.join(verdicts.defects)}"
            raise NoVerdictError(message, cause="judge_verdicts_missing")
        if verdicts.defects:
            context.flags.add("judge_verdicts_incomplete")
        grade = score(verdicts, self.rubric, self.config)
        return dataclasses.replace(grade, extra={**grade.extra, "judge_exit_status": status})

    @asynccontextmanager
    async def _workspace(
        self, environment: Environment, files: Mapping[str, str]
    ) -> AsyncIterator[Workspace]:
        encoded = {name: text.encode(errors="replace") for name, text in files.items()}
        workspace = await Workspace.create(environment, self.config.workspace_dir, self.root, encoded)
        try:
            yield workspace
        finally:
            with suppress(MimoagentError):  # If this fails, the directory still goes with the sandbox.
                await workspace.remove()

    async def _ask(self, context: AgentContext, directory: str, names: list[str]) -> tuple[str, Verdicts]:
        path = f"{directory}/verdicts.json"
        variables = {
            "task": self.task,
            "row": row_variable(context.briefing.row),
            "num_rubrics": len(self.rubric.rubrics),
            "workspace_dir": directory,
            "verdicts_path": path,
            "has_solution": self.rubric.solution is not None,
            "repo_path": context.environment.cwd,
            "workspace_files": [
                {"path": f"{directory}/{name}", "desc": _DESCRIPTIONS[name]} for name in names
            ],
        }
        context = dataclasses.replace(
            context, name=self.config.name, role="judge", budget=Budget(self.config.step_limit), flags=set()
        )
        agent = DefaultAgent(DefaultConfig(tools=self.config.tools), context)
        await agent.start()
        context.recorder.append(
            agent.segment, {"role": "system", "content": render(self.config.system_template, variables)}
        )
        status = await _turn(agent, render(self.config.prompt_template, variables))
        verdicts = await self._read(context.environment, path)
        if verdicts.defects:
            context.budget = Budget(_MEND_STEPS)
            request = f"{path} cannot be used: {'; '.join(verdicts.defects)}. Write it again, whole."
            status = await _turn(agent, request)
            verdicts = await self._read(context.environment, path)
        await agent.stop()
        return status, verdicts

    async def _read(self, environment: Environment, path: str) -> Verdicts:
        try:
            return read_verdicts(await environment.read_file(path, max_bytes=_MAX_VERDICT_BYTES), self.rubric)
        except OSError as error:
            return Verdicts(defects=[f"it cannot be read ({error.strerror})"])

    def _files(self, segments: Mapping[str, Segment], patch: str, response: str) -> dict[str, str]:
        items = [
            {"id": number, "rubric": item.text, **item.model_dump(exclude={"text"}, exclude_none=True)}
            for number, item in enumerate(self.rubric.rubrics)
        ]
        files = {"task.md": self.task, "rubrics.json": to_json(items, indent=2), "model_patch.diff": patch}
        if solution := self.rubric.solution:
            levels = [
                {"level": n, **level.model_dump(exclude_none=True)} for n, level in enumerate(solution.levels)
            ]
            files["solution.json"] = to_json({"text": solution.text, "levels": levels}, indent=2)
        if response:
            files["response.md"] = response
        conversations: dict[str, Any] = {
            name: [
                {key: message[key] for key in _SHOWN_FIELDS if key in message} for message in segment.messages
            ]
            for name, segment in segments.items()
            if segment.role == "policy"
        }
        if conversations:
            files["trajectory.json"] = to_json(conversations, indent=2)
        return files


async def _turn(agent: DefaultAgent, request: str) -> str:
    try:
        return (await agent.run(request)).status
    except LimitExceededError:  # The judge may have written its verdicts before it reached the limit.
        return "LimitsExceeded"
