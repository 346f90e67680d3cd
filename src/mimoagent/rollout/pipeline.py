"""One attempt at one rollout: start a sandbox, let the agent work, grade what it left.

A reward is a number only when the policy earned it. Whatever the agent cannot have caused ends as an error
with no reward; whatever it may have caused is settled by a control, and never becomes an error by default.
"""

import asyncio
import dataclasses
import logging
from contextlib import suppress

from mimoagent import registry
from mimoagent.agents.base import Agent, AgentContext, AgentResult
from mimoagent.agents.budget import Budget
from mimoagent.agents.user import SimulatedUser
from mimoagent.datasets.base import Dataset
from mimoagent.environments.base import Environment
from mimoagent.errors import (
    InconclusiveError,
    InfraError,
    LimitExceededError,
    MimoagentError,
    ModelQueryError,
    RewardError,
    SandboxWreckedError,
)
from mimoagent.grading.grade import Grade
from mimoagent.models.base import Reply
from mimoagent.rollout.config import grading_config, masked
from mimoagent.rollout.grade import Grader
from mimoagent.rollout.outcome import AGENT_MAY_HAVE_CAUSED, Outcome
from mimoagent.rollout.replay import saved_patch
from mimoagent.rollout.resources import Resources, dataset_for
from mimoagent.rollout.sandbox import TaskSandbox
from mimoagent.rollout.unit import Replay, Unit
from mimoagent.trajectory.recorder import Recorder
from mimoagent.trajectory.storage import Folder

log = logging.getLogger(__name__)


class Rollout:
    def __init__(self, unit: Unit, resources: Resources, folder: Folder) -> None:
        self.unit = unit
        self.config = unit.profile.config
        self.outcome = Outcome(grading_config(self.config).pass_threshold)
        self.recorder = Recorder(
            folder if grading_config(self.config).judge_agent or not unit.profile.replay else None,
            instance_id=unit.task.id,
            unit_id=unit.id,
            config=masked(self.config),
        )
        self._folder = folder
        self._resources = resources
        self._sandbox = TaskSandbox(self.config, resources)

    async def run(self) -> Outcome:
        """Raises nothing but cancellation: one bad rollout must not stop the others."""
        outcome = self.outcome
        try:
            dataset = dataset_for(self.unit)
            try:
                await self._work_and_grade(dataset)
            finally:
                outcome.flags |= dataset.flags
        except Exception as error:  # noqa: BLE001
            outcome.error = error
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                await self._sandbox.tear_down()
                raise
            outcome.error = RuntimeError("something that the rollout waited for was cancelled")
            outcome.error.__cause__ = error
        finally:
            self._resources.tear_down_later(self._sandbox.tear_down())
        return outcome

    async def _work_and_grade(self, dataset: Dataset) -> None:
        outcome, replay = self.outcome, self.unit.profile.replay
        grader = Grader(self.unit, dataset, self._resources)
        await self._sandbox.line_up()
        environment = await self._sandbox.set_up(dataset, outcome, for_agent=not replay)
        try:
            if replay:
                await self._replay(replay, dataset, environment)
            else:
                with environment.agent_at_work():
                    await self._act(dataset, environment)
            with outcome.timing("grade"):
                await self._collect(dataset, environment)
            if grader.is_wanted:
                outcome.grade = await grader.grade(environment, outcome, self.recorder)
        except ModelQueryError:
            with suppress(MimoagentError, OSError):  # the work so far is worth keeping, though not grading
                await self._collect(dataset, environment)
            raise
        except AGENT_MAY_HAVE_CAUSED as error:
            if not outcome.status and not isinstance(error, SandboxWreckedError):
                raise  # a fault in the agent's own code
            await self._sandbox.tear_down()  # the control may need the same directory, or the memory
            with outcome.timing("grade"):
                await self._settle(_as_inconclusive(error), grader)

    async def _act(self, dataset: Dataset, environment: Environment) -> None:
        outcome = self.outcome
        agent = self._new_agent(dataset, environment)
        try:
            with outcome.timing("setup"):
                await agent.start()
        except AGENT_MAY_HAVE_CAUSED as error:
            raise InfraError(f"the agent could not be installed: {error}", cause="install_failed") from error
        try:
            async with self._sandbox.worker(environment), agent.context.budget.enforced():
                with outcome.timing("agent"):
                    result = await self._converse(agent)
        except LimitExceededError as limit:
            result = AgentResult(str(limit), "LimitsExceeded", limit.stop_reason)
        finally:
            await _stop(agent)
        outcome.status, outcome.stop_reason, outcome.submission = (
            result.status,
            result.stop_reason,
            result.text,
        )

    def _new_agent(self, dataset: Dataset, environment: Environment) -> Agent:
        limits = self.config.agent
        assert self.config.model is not None  # checked before the run starts
        seconds = min(filter(None, [limits.time_limit, dataset.time_limit]), default=0)
        model = self._resources.model(self.config.model)
        context = AgentContext(
            model.with_sampling(self.unit.sampling) if self.unit.sampling else model,
            environment,
            self.recorder,
            Budget(limits.step_limit, limits.token_limit, seconds),
            self.outcome.flags,
            row=dict(self.unit.task.row),
            briefing=self.unit.task.row.briefing(),
            folder=self._folder,
            before_query=self._resources.count_call,
            after_query=self._count_tokens,
        )
        agent: Agent = registry.resolve("agent", self.config.agent.type)(self.config.agent, context)
        return agent

    def _count_tokens(self, reply: Reply) -> None:
        self._resources.tokens += reply.usage.total_tokens

    async def _converse(self, agent: Agent) -> AgentResult:
        turns, user = self.unit.task.row.user_turns(), self.config.user_agent
        if user and user.enabled and user.model:
            budget = Budget(user.step_limit, user.token_limit, user.time_limit)
            model = self._resources.model(user.model)
            context = dataclasses.replace(
                agent.context, model=model, budget=budget, name=user.name, role="user"
            )
            return await SimulatedUser(user, context).converse(agent, turns[0])
        for turn in turns:
            result = await agent.run(turn)
            if result.status not in ("Idle", "Completed"):
                break
        return result

    async def _replay(self, replay: Replay, dataset: Dataset, environment: Environment) -> None:
        self.outcome.status, self.outcome.stop_reason = "Recalculated", "recalculated"
        async with self._sandbox.worker(environment):
            with self.outcome.timing("agent"):
                if replay.kind == "reference":
                    await dataset.apply_reference(environment)
                elif replay.run and (patch := saved_patch(replay.run, self.unit.task.id)):
                    await dataset.apply_patch(environment, patch)

    async def _collect(self, dataset: Dataset, environment: Environment) -> None:
        if not dataset.keeps_processes:
            await environment.stop_processes()
        elif left := await environment.count_processes():
            self.outcome.flags.add("processes_left")
            self.outcome.extra["processes_left"] = left
        self.outcome.patch = await dataset.take_patch(environment)

    async def _settle(self, failure: InconclusiveError, grader: Grader) -> None:
        outcome = self.outcome
        log.info("%s", failure)
        outcome.status = outcome.status or "SandboxWrecked"
        outcome.stop_reason = failure.cause
        outcome.extra |= failure.extra
        if outcome.patch is None:
            outcome.patch, outcome.extra["model_patch_error"] = "", str(failure)
        if not grader.is_wanted:
            return
        outcome.grade = grader.without_verdict or Grade(0.0, failure.output or str(failure))
        if fault := await grader.control():
            raise RewardError(f"{failure}; the untouched task fails too: {fault}", cause=failure.cause)
        log.info("The untouched task can be graded, so this failure is the rollout's own.")


def _as_inconclusive(error: Exception) -> InconclusiveError:
    if isinstance(error, InconclusiveError):
        return error
    return InconclusiveError(str(error), cause=getattr(error, "cause", "sandbox_wrecked"))


async def _stop(agent: Agent) -> None:
    """Whatever has become of the sandbox, grading will find out."""
    try:
        await agent.stop()
    except (*AGENT_MAY_HAVE_CAUSED, LimitExceededError) as error:
        log.warning("The agent could not clear up: %s", error)
