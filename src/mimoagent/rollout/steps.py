"""The way from one step of a task to the next. Only the last step that is reached gets all its rewards."""

import dataclasses

from mimoagent.environments.base import Environment
from mimoagent.errors import InfraError, RolloutError
from mimoagent.grading.rewards.config import TASK, RewardEntry
from mimoagent.rollout.attempt import Attempt
from mimoagent.rollout.grade import SHORT_OF_MEMORY, agent_may_have_caused, crashed, verifying
from mimoagent.rollout.outcome import Doubt, Grading, Submission


async def go_on(attempt: Attempt, environment: Environment, submission: Submission) -> Grading | None:
    """None if the task ends with this step. Otherwise the next step is ready, or there is a doubt."""
    dataset = attempt.dataset
    last = attempt.settles.step if attempt.settles else dataset.task_step_count - 1
    if dataset.task_step >= last or submission.wreck or attempt.act.submission:
        return None
    task = next((entry for entry in attempt.rewards if entry.is_task), None)
    try:
        # A control has to get to the step in doubt, which the untouched task would seldom earn.
        if task and not await _earns_next_step(attempt, environment) and not attempt.settles:
            return None
        dataset.task_step += 1
        with attempt.timing("setup"), attempt.watch.allowing_for_load():
            await dataset.begin_step(environment)
    except Exception as error:
        entry = task or RewardEntry.model_validate(TASK)
        if agent_may_have_caused(error, entry):
            await attempt.watch.check_disk(environment)
            return Grading(doubt=Doubt.of(error, task.part if task else None))
        if isinstance(error, RolloutError):
            raise
        raise crashed(entry, error) from error
    return Grading(goes_on=True)


def marked_if_unfinished(
    attempt: Attempt, submission: Submission | None, grading: Grading
) -> Submission | None:
    """A failure may leave an earlier step's submission, which a retry or a resume must not take for whole."""
    if not (submission and grading.failure) or attempt.act.submission or attempt.dataset.task_step_count == 1:
        return submission
    has_ended = attempt.unit.profile.task_part in grading.parts
    return submission if has_ended else dataclasses.replace(submission, cut_short=grading.failure)


async def _earns_next_step(attempt: Attempt, environment: Environment) -> bool:
    """A step cannot be graded a second time, so one that the machine may have spoilt ends the attempt."""
    async with attempt.resources.limits.grading, verifying(attempt) as new_sandbox:
        attempt.watch.restart()
        earned = await attempt.dataset.earns_next_step(environment, new_sandbox)
    await attempt.watch.check_disk(environment)
    if attempt.watch.was_short_of_memory:
        raise InfraError("the machine ran short of memory while the tests ran", cause=SHORT_OF_MEMORY)
    return earned
