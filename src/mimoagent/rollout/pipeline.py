"""One attempt at one rollout: set up, act, collect, grade. Each further step repeats the last three.

A rollout, `regrade`, `--recalc-input`, `validate` and a control are all this pipeline, each with its own
`act`. A reward is a number only when the policy earned it. What the agent cannot have caused ends as a
failure with no reward, and what it may have caused is settled by `rollout.settle`.
"""

import asyncio

from mimoagent.rollout.attempt import Attempt
from mimoagent.rollout.collect import collect
from mimoagent.rollout.grade import grade
from mimoagent.rollout.keeping import discard, with_kept_sandbox
from mimoagent.rollout.outcome import Failure, Grading, Outcome
from mimoagent.rollout.set_up import set_up
from mimoagent.rollout.settle import settle
from mimoagent.rollout.steps import go_on, marked_if_unfinished


async def run_attempt(attempt: Attempt) -> Outcome:
    """Raises nothing but cancellation, because one bad rollout must not stop the others."""
    submission, grading = attempt.act.submission, Grading(goes_on=True)
    try:
        async with attempt.phase("set_up"):
            environment = await set_up(attempt)
        while grading.goes_on:
            async with attempt.phase("act"):
                work = await attempt.act(attempt, environment)
            async with attempt.phase("collect"):
                submission = await collect(attempt, environment, work)
            if submission.cut_short:
                grading = Grading(failure=submission.cut_short)
                break
            async with attempt.phase("grade", submission):
                between_steps = await go_on(attempt, environment, submission)
                grading = between_steps or await grade(attempt, environment, submission)
                if grading.doubt:
                    grading = await settle(attempt, submission, grading, run_attempt)
    except Exception as error:  # noqa: BLE001
        grading = Grading(grading.parts, failure=Failure.of(error))
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            await attempt.tear_down()
            await discard(attempt)
            raise
        stray = RuntimeError("something that the rollout waited for was cancelled")
        stray.__cause__ = error
        grading = Grading(failure=Failure.of(stray))
    finally:
        attempt.resources.tear_down_later(attempt.tear_down())
    submission = marked_if_unfinished(attempt, submission, grading)
    return await with_kept_sandbox(
        attempt, Outcome(submission, grading, attempt.all_flags(), attempt.seconds)
    )
