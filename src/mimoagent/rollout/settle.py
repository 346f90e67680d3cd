"""Decides whose fault an unclear failure is. It becomes a 0 only once the machine and the task are ruled out.

Every witness is heard at the time of the failure: an older control says nothing of a slow moment.
"""

import dataclasses
import logging
from collections.abc import Awaitable, Callable
from contextlib import nullcontext

from mimoagent.environments.base import SIDECAR_FAILED
from mimoagent.errors import InfraError, RewardError
from mimoagent.grading.grade import Grade
from mimoagent.rollout.attempt import Act, Attempt
from mimoagent.rollout.grade import JUDGE_FAULTS, SHORT_OF_MEMORY
from mimoagent.rollout.outcome import Doubt, Failure, Grading, Outcome, Submission
from mimoagent.rollout.replay import Reference, Restore, Untouched
from mimoagent.rollout.services import SERVER_LOST, control_for

log = logging.getLogger(__name__)

Pipeline = Callable[[Attempt], Awaitable[Outcome]]
# A slow or crowded moment brings these about, and may have passed before a control can see it.
_MAY_PASS = ("verifier_timeout", "verifier_killed", "verifier_crashed", SHORT_OF_MEMORY)


async def settle(attempt: Attempt, submission: Submission, grading: Grading, run: Pipeline) -> Grading:
    assert grading.doubt is not None
    doubt = dataclasses.replace(grading.doubt, step=attempt.dataset.task_step)
    log.info("%s", doubt.message)
    if attempt.is_control or not attempt.unit.rewards(attempt.dataset):
        return grading
    with attempt.timing("grade"):
        # The next steps may need the sandbox's directory or its memory, and must not feel its load.
        timed_out = doubt.cause == "verifier_timeout"
        was_strained = await attempt.watch.rule_out_strain(attempt.tear_down, timed_out=timed_out)
    if attempt.settles:
        return grading
    async with attempt.resources.limits.after_strain if was_strained else nullcontext():
        with attempt.timing("grade"):
            return await _hear_witnesses(attempt, submission, grading, doubt, run)


async def _hear_witnesses(
    attempt: Attempt, submission: Submission, grading: Grading, doubt: Doubt, run: Pipeline
) -> Grading:
    if doubt.cause != SHORT_OF_MEMORY and (fault := await _control(attempt, doubt, run)):
        error = RewardError(f"{doubt.message}; the untouched task fails too: {fault}", cause=doubt.cause)
        failure = dataclasses.replace(Failure.of(error), traceback=doubt.traceback)
        return Grading(_sure_parts(grading, doubt), failure, doubt)
    if doubt.cause in _MAY_PASS and not (submission.beyond_patch or submission.wreck):
        act = Restore(submission, _sure_parts(grading, doubt))
        second = await run(dataclasses.replace(_aside(attempt, act, doubt), recorder=attempt.recorder))
        attempt.flags |= {*second.flags, "graded_twice"}
        if not second.grading.doubt:
            return second.grading
        grading, doubt = second.grading, second.grading.doubt
    elif doubt.cause == SHORT_OF_MEMORY:
        raise InfraError(f"{doubt.message} while the tests ran", cause=doubt.cause)
    log.info("The machine and the task are sound, so this failure is the rollout's own.")
    if doubt.cause in (*JUDGE_FAULTS, SHORT_OF_MEMORY, SERVER_LOST):
        return grading
    zero = Grade(0.0, doubt.output or doubt.message)
    parts = {**grading.parts, doubt.part or attempt.unit.profile.task_part: zero}
    return Grading(parts, doubt=doubt, forfeited=True)


def _sure_parts(grading: Grading, doubt: Doubt) -> dict[str, Grade]:
    return {name: grade for name, grade in grading.parts.items() if doubt.part and name != doubt.part}


async def _control(attempt: Attempt, doubt: Doubt, run: Pipeline) -> str | None:
    """Why the untouched task cannot be graded either, or None if it can."""
    about_judge, wait = doubt.cause in JUDGE_FAULTS, control_for(attempt, doubt)

    async def fault_with(act: Act) -> Failure | Doubt | None:
        grading = (await run(_aside(attempt, act, doubt))).grading
        if (failure := grading.failure) and (failure.fatal or failure.is_infrastructure):
            raise failure.error()
        return grading.failure or grading.doubt

    async def find_fault() -> str | None:
        if not (fault := await fault_with(wait or Untouched())):
            return None
        # Unsolved, a sound task may hang its tests or get no reward file. Its reference shows that.
        may_be_sound = attempt.dataset.has_reference and not about_judge and fault.cause != SIDECAR_FAILED
        if may_be_sound and not await fault_with(Reference()):
            return None
        return fault.message or fault.cause

    key = (attempt.unit.profile, attempt.unit.task.digest(), doubt.part, doubt.step, about_judge, wait)
    return await attempt.resources.controls.share(key, find_fault)


def _aside(attempt: Attempt, act: Act, doubt: Doubt) -> Attempt:
    return Attempt(attempt.unit, act, attempt.resources, settles=doubt)
