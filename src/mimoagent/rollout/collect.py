"""The third phase: what the agent left becomes a submission."""

import dataclasses
from contextlib import suppress

from mimoagent.datasets.base import has_patches
from mimoagent.environments.base import Environment
from mimoagent.errors import MimoagentError
from mimoagent.rollout.attempt import Attempt
from mimoagent.rollout.keeping import keep
from mimoagent.rollout.outcome import (
    AGENT_MAY_HAVE_CAUSED,
    NO_REPOSITORY,
    PROCESSES_LEFT,
    Doubt,
    Submission,
    Work,
)


async def collect(attempt: Attempt, environment: Environment, work: Work) -> Submission:
    submission = Submission(work.ending, wreck=work.wreck, cut_short=work.cut_short)
    with attempt.timing("grade"), attempt.watch.allowing_for_load():
        if work.cut_short:
            with suppress(MimoagentError, OSError):
                submission = await _take(attempt, environment, submission)
            return submission
        try:
            if not work.wreck:
                submission = await _take(attempt, environment, submission)
        except AGENT_MAY_HAVE_CAUSED as error:
            submission = dataclasses.replace(submission, wreck=Doubt.of(error))
        if environment.runs_commands:
            await attempt.watch.check_disk(environment)
            await keep(attempt, environment)
    if saved := attempt.act.submission:
        return dataclasses.replace(saved, wreck=saved.wreck or submission.wreck)
    return dataclasses.replace(submission, flags=attempt.all_flags())


async def _take(attempt: Attempt, environment: Environment, submission: Submission) -> Submission:
    if not environment.runs_commands:
        return dataclasses.replace(submission, patch="")
    dataset, left = attempt.dataset, 0
    if dataset.keeps_processes:
        left = await environment.count_processes()
    else:
        await environment.stop_processes()
    if left:
        attempt.flags.add("processes_left")
    patch = await dataset.take_patch(environment)
    if not isinstance(patch, str):
        raise TypeError(f"`take_patch` must return text, not {patch!r:.200}")
    left_out = dataset.repository.left_out if dataset.repository else []
    causes = {
        NO_REPOSITORY: not has_patches(dataset),
        PROCESSES_LEFT: left,
        "the task has several steps, and the patch holds only their end": dataset.task_step_count > 1,
        "the task has services of Compose, whose state no patch holds": environment.spec.compose,
        "a secret is masked in the saved patch": attempt.folder.mask(patch) != patch,
    }
    lost = next((why for why, holds in causes.items() if holds), None)
    partly = f"the patch leaves out ignored or outside files, such as {', '.join(left_out[:3])}"
    return dataclasses.replace(
        submission,
        patch=patch,
        extra={"processes_left": left} if left else {},
        beyond_patch=lost or (partly if left_out else None),
        may_be_whole=not lost,
    )
