"""Grades a sandbox by the verifier and the judge, and settles an unclear failure by a control."""

import errno
import logging
import math

from mimoagent.agents.base import AgentContext
from mimoagent.datasets.base import Dataset
from mimoagent.environments.base import Environment
from mimoagent.errors import InputError, RewardError, RolloutError
from mimoagent.grading.grade import Grade
from mimoagent.grading.rubric.judge import Judge, NoVerdictError
from mimoagent.grading.rubric.scoring import combine
from mimoagent.rollout.outcome import AGENT_MAY_HAVE_CAUSED, Outcome
from mimoagent.rollout.resources import Resources, dataset_for, rubric_for
from mimoagent.rollout.sandbox import TaskSandbox
from mimoagent.rollout.unit import Unit
from mimoagent.trajectory.messages import text_of
from mimoagent.trajectory.recorder import Recorder
from mimoagent.trajectory.storage import to_json
from mimoagent.worktree.repository import work_root

log = logging.getLogger(__name__)

_HOST_IS_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class Grader:
    def __init__(self, unit: Unit, dataset: Dataset, resources: Resources) -> None:
        self._unit = unit
        self._dataset = dataset
        self._rubric = rubric_for(unit, dataset)
        self._resources = resources
        self.without_verdict: Grade | None = None
        """The grade with a 0 from the judge, if it gave no verdict. It holds only if `control` agrees."""

    @property
    def is_wanted(self) -> bool:
        return bool(self._dataset.has_verifier or self._rubric) and not self._unit.profile.skip_reward

    @property
    def _uses_verifier(self) -> bool:
        return self._dataset.has_verifier and self._dataset.config.reward_mode != "rubric"

    def _judge(self, environment: Environment) -> Judge | None:
        dataset = self._dataset
        if not (self._rubric and dataset.config.judge_agent):
            return None
        task = "\n\n".join(
            turn if isinstance(turn, str) else text_of(turn) for turn in dataset.row.user_turns()
        )
        return Judge(
            dataset.config.judge_agent, self._rubric, task, work_root(dataset.repository, environment)
        )

    async def grade(self, environment: Environment, outcome: Outcome, recorder: Recorder) -> Grade:
        async with self._resources.limits.grading:
            with outcome.timing("grade"):
                return await self._grade(environment, outcome, recorder)

    async def _grade(self, environment: Environment, outcome: Outcome, recorder: Recorder) -> Grade:
        if (judge := self._judge(environment)) is None:
            return await self._verify(environment)
        # The judge goes first, because the verifier brings in the tests and undoes some of the work.
        try:
            judged = await self._ask(judge, environment, recorder, outcome.patch or "", outcome.submission)
        except NoVerdictError as error:
            self.without_verdict = await self._with_verifier(judge, environment, Grade(0.0, str(error)))
            raise
        return await self._with_verifier(judge, environment, judged)

    async def _ask(
        self, judge: Judge, environment: Environment, recorder: Recorder, patch: str, response: str
    ) -> Grade:
        model = self._resources.model(judge.config.model)
        context = AgentContext(
            model, environment, recorder, flags=self._dataset.flags, before_query=self._resources.count_call
        )
        return await judge.grade(context, patch, response)

    async def _with_verifier(self, judge: Judge, environment: Environment, judged: Grade) -> Grade:
        if not self._uses_verifier:
            return judged
        return combine(await self._verify(environment), judged, judge.config)

    async def control(self) -> str | None:
        """Why the untouched task cannot be graded either, or None if it can."""
        if self.without_verdict:  # asked each time: a judge that worked an hour ago proves nothing
            return await self._fresh()._try(ask_judge=True)
        return await self._resources.control(self._unit, self._grade_untouched)

    async def _grade_untouched(self) -> str | None:
        """Unsolved, a sound task may hang its tests or get no reward file. Its reference shows that."""
        fault = await self._fresh()._try()
        if fault and self._dataset.has_reference and not await self._fresh()._try(reference=True):
            return None
        return fault

    def _fresh(self) -> "Grader":
        return Grader(self._unit, dataset_for(self._unit), self._resources)

    async def _try(self, *, reference: bool = False, ask_judge: bool = False) -> str | None:
        sandbox = TaskSandbox(self._unit.profile.config, self._resources)
        try:
            environment = await sandbox.set_up(self._dataset, Outcome(0))
            if reference:
                await self._dataset.apply_reference(environment)
            await self._dataset.take_patch(environment)
            async with self._resources.limits.grading:
                judge = self._judge(environment)
                if judge and ask_judge:
                    await self._ask(judge, environment, Recorder(), "", "")
                    return None
                if judge:
                    await judge.check(environment)
                if judge is None or self._uses_verifier:
                    await self._verify(environment)
        except (RewardError, InputError, *AGENT_MAY_HAVE_CAUSED) as error:
            if isinstance(error, RewardError) and error.fatal:
                raise
            return str(error) or repr(error)
        finally:
            await sandbox.tear_down()
        return None

    async def _verify(self, environment: Environment) -> Grade:
        new_sandbox = self._resources.sandbox_factory(self._unit.profile.config, self._unit.task.row.routing)
        try:
            grade = await self._dataset.grade(environment, new_sandbox)
            finite = math.isfinite(grade.reward)
        except Exception as error:
            if isinstance(error, (RolloutError, *AGENT_MAY_HAVE_CAUSED)) and not _is_the_hosts(error):
                raise
            raise RewardError(f"the grader crashed: {error!r}", cause="grader_crashed") from error
        if not finite:
            raise RewardError(f"the grader gave the reward {grade.reward}", cause="reward_not_finite")
        return _saveable(grade)


def _is_the_hosts(error: Exception) -> bool:
    """A lost connection or a timeout is an `OSError` too, but one from a sandbox always names a file."""
    return isinstance(error, OSError) and (error.filename is None or error.errno in _HOST_IS_EXHAUSTED)


def _saveable(grade: Grade) -> Grade:
    """The details may come from the sandbox, so a fault in them must cost neither the reward nor the run."""
    try:
        extra = dict(grade.extra or {})
        to_json(extra, indent=2)
    except (TypeError, ValueError, RecursionError) as error:
        log.warning("The grader's details cannot be saved as JSON: %s", error)
        extra = {"extra_error": str(error)}
    return Grade(grade.reward, str(grade.output or ""), extra)
