"""One attempt at one rollout: start a sandbox, let the agent work, grade what it left.

A reward is a number only when the policy earned it. Whatever the agent cannot have caused ends as an error
with no reward; whatever it may have caused is settled by a control, and never becomes an error by default.
"""

import dataclasses
import logging
import math
from contextlib import AsyncExitStack, suppress

from mimoagent import registry
from mimoagent.agents.base import Agent, AgentContext, AgentResult
from mimoagent.agents.budget import Budget
from mimoagent.agents.user import SimulatedUser
from mimoagent.datasets.base import Dataset, Grade
from mimoagent.datasets.rubric.judge import Judge
from mimoagent.datasets.rubric.scoring import combine
from mimoagent.environments.base import Environment
from mimoagent.errors import (
    InconclusiveError,
    InfraError,
    InputError,
    LimitExceededError,
    MimoagentError,
    ModelQueryError,
    RewardError,
    RolloutError,
    SandboxWreckedError,
)
from mimoagent.models.base import Reply
from mimoagent.runner.config import grading_config, masked
from mimoagent.runner.outcome import Outcome
from mimoagent.runner.replay import saved_patch
from mimoagent.runner.resources import Resources, dataset_for, judge_for
from mimoagent.runner.unit import Replay, Unit
from mimoagent.trajectory.recorder import Recorder
from mimoagent.trajectory.storage import Folder

log = logging.getLogger(__name__)

# Once the agent has acted, it may be behind any of these.
_AGENT_MAY_HAVE_CAUSED = (InconclusiveError, SandboxWreckedError, OSError)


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
        self._new_sandbox = resources.sandbox_factory(self.config)

    async def run(self) -> Outcome:
        """Raises nothing but cancellation: one bad rollout must not stop the others."""
        outcome = self.outcome
        sandbox = AsyncExitStack()
        try:
            dataset = dataset_for(self.unit)
            try:
                await self._work_and_grade(dataset, sandbox)
            finally:
                outcome.flags |= dataset.flags
        except Exception as error:  # noqa: BLE001
            outcome.error = error
        finally:
            with outcome.timing("stop"):
                await _tear_down(sandbox)
        return outcome

    async def _work_and_grade(self, dataset: Dataset, sandbox: AsyncExitStack) -> None:
        outcome, replay = self.outcome, self.unit.profile.replay
        environment = await self._prepare(dataset, sandbox, outcome, for_agent=not replay)
        judge = judge_for(self.unit, dataset)
        graded = bool(dataset.has_verifier or judge) and not self.unit.profile.skip_reward
        try:
            await (self._replay(replay, dataset, environment) if replay else self._act(dataset, environment))
            with outcome.timing("grade"):
                await self._collect(dataset, environment)
                if graded:
                    async with self._resources.grading:
                        outcome.grade = await self._grade(dataset, judge, environment)
        except ModelQueryError:
            with suppress(MimoagentError, OSError):  # the work so far is worth keeping, though not grading
                await self._collect(dataset, environment)
            raise
        except _AGENT_MAY_HAVE_CAUSED as error:
            if not outcome.status and not isinstance(error, SandboxWreckedError):
                raise  # a fault in the agent's own code
            await _tear_down(sandbox)  # the control may need the same directory, or the memory
            with outcome.timing("grade"):
                await self._settle(_as_inconclusive(error), graded)

    async def _prepare(
        self, dataset: Dataset, sandbox: AsyncExitStack, clock: Outcome, *, for_agent: bool = False
    ) -> Environment:
        try:
            async with self._resources.starting(self.config):
                with clock.timing("start"):
                    spec = dataset.sandbox()
                    if for_agent:
                        mounts = await registry.resolve("agent", self.config.agent.type).mounts(
                            self.config.agent
                        )
                        spec = dataclasses.replace(spec, mounts={**spec.mounts, **mounts})
                    environment = await sandbox.enter_async_context(self._new_sandbox(spec))
                with clock.timing("setup"):
                    await dataset.setup(environment)
        except (*_AGENT_MAY_HAVE_CAUSED, InputError) as error:  # no agent has acted yet
            raise InfraError(f"set-up failed: {error}", cause="setup_failed") from error
        environment.keep_processes()
        return environment

    async def _act(self, dataset: Dataset, environment: Environment) -> None:
        outcome = self.outcome
        agent = self._new_agent(dataset, environment)
        try:
            with outcome.timing("setup"):
                await agent.start()
        except _AGENT_MAY_HAVE_CAUSED as error:
            raise InfraError(f"the agent could not be installed: {error}", cause="install_failed") from error
        try:
            with outcome.timing("agent"):
                async with agent.context.budget.enforced():
                    result = await self._converse(agent)
        except LimitExceededError as limit:
            result = AgentResult(str(limit), "LimitsExceeded", limit.stop_reason)
        finally:
            await agent.stop()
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

    async def _grade(self, dataset: Dataset, judge: Judge | None, environment: Environment) -> Grade:
        if judge is None:
            return await self._verify(dataset, environment)
        # The judge goes first, because the verifier brings in the tests and undoes some of the agent's work.
        context = AgentContext(self._resources.model(judge.config.model), environment, self.recorder)
        context.before_query = self._resources.count_call
        judged = await judge.grade(context, self.outcome.patch or "", self.outcome.submission)
        if not judge.with_verifier:
            return judged
        return combine(await self._verify(dataset, environment), judged, judge.config)

    async def _verify(self, dataset: Dataset, environment: Environment) -> Grade:
        try:
            grade = await dataset.grade(environment, self._new_sandbox)
            finite = math.isfinite(grade.reward)
        except (RolloutError, *_AGENT_MAY_HAVE_CAUSED):
            raise
        except Exception as error:
            raise RewardError(f"the grader crashed: {error!r}", cause="grader_crashed") from error
        if not finite:
            raise RewardError(f"the grader gave the reward {grade.reward}", cause="reward_not_finite")
        return grade

    async def _settle(self, failure: InconclusiveError, graded: bool) -> None:
        outcome = self.outcome
        log.info("%s", failure)
        outcome.status = outcome.status or "SandboxWrecked"
        outcome.stop_reason = failure.cause
        outcome.extra |= failure.extra
        if outcome.patch is None:
            outcome.patch, outcome.extra["model_patch_error"] = "", str(failure)
        if not graded:
            return
        outcome.grade = Grade(0.0, failure.output or str(failure))
        if fault := await self._resources.control(self.unit, self._grade_untouched):
            raise RewardError(f"{failure}; the untouched task fails too: {fault}", cause=failure.cause)
        log.info("The untouched task can be graded, so this failure is the rollout's own.")

    async def _grade_untouched(self) -> str | None:
        dataset = dataset_for(self.unit)
        async with AsyncExitStack() as sandbox:
            environment = await self._prepare(dataset, sandbox, Outcome(0))
            try:
                await dataset.take_patch(environment)
                if judge := judge_for(self.unit, dataset):
                    await judge.check(environment)
                if judge is None or judge.with_verifier:
                    await self._verify(dataset, environment)
            except (RewardError, *_AGENT_MAY_HAVE_CAUSED) as error:
                return str(error) or repr(error)
        return None


def _as_inconclusive(error: Exception) -> InconclusiveError:
    if isinstance(error, InconclusiveError):
        return error
    return InconclusiveError(str(error), cause=getattr(error, "cause", "sandbox_wrecked"))


async def _tear_down(sandbox: AsyncExitStack) -> None:
    """A result stands even if its sandbox will not go."""
    try:
        await sandbox.aclose()
    except Exception as error:  # noqa: BLE001
        log.warning("A sandbox could not be removed (`mimoagent gc` will): %s", error)
