"""`--keep-sandboxes`: the files as the agent left them are saved before any test comes in."""

import asyncio
import dataclasses
import logging
from contextlib import AsyncExitStack

from mimoagent.datasets import fresh
from mimoagent.datasets.base import Dataset
from mimoagent.datasets.nothing import NoDataset
from mimoagent.datasets.shared_set_up import Recipe, Saved
from mimoagent.environments.base import Environment
from mimoagent.errors import MimoagentError, SnapshotError
from mimoagent.rollout.attempt import Attempt
from mimoagent.rollout.config import backend_for, digest
from mimoagent.rollout.outcome import KeptSandbox, Outcome

log = logging.getLogger(__name__)


async def keep(attempt: Attempt, environment: Environment) -> None:
    """Sets `attempt.kept`, if the run asks for it. A failure costs the rollout nothing else."""
    if not attempt.resources.keep_sandboxes or attempt.settles or attempt.act.submission:
        return
    await discard(attempt)
    try:
        origin = await origin_of(attempt.dataset)
        survey = await environment.survey()
        snapshot = await environment.take_snapshot(survey.surroundings, kept=True)
    except (MimoagentError, OSError) as error:
        log.warning("The sandbox is not kept: %s", error)
        return
    lacks = survey.unsaved or _beyond_files(attempt.dataset)
    attempt.kept = KeptSandbox(snapshot.id, origin, lacks, survey.surroundings)


async def with_kept_sandbox(attempt: Attempt, outcome: Outcome) -> Outcome:
    """Enters the kept sandbox in the submission, or removes it if the result is not to name one.

    A failure to keep it is flagged only now, since a reward function may look at the flags.
    """
    wanted, submission, grading = attempt.resources.keep_sandboxes, outcome.submission, outcome.grading
    if not wanted or attempt.settles:
        return outcome
    is_graded = grading.parts and not (grading.failure or grading.forfeited)
    has_passed = is_graded and attempt.unit.profile.passes(grading.parts)
    if not submission or submission.cut_short or (wanted == "failed" and has_passed):
        await discard(attempt)
        return outcome
    if kept := attempt.kept or submission.kept:
        return dataclasses.replace(outcome, submission=dataclasses.replace(submission, kept=kept))
    return dataclasses.replace(outcome, flags=outcome.flags | {"sandbox_not_kept"})


async def reopen(
    attempt: Attempt, kept: KeptSandbox, ready: Environment, recipe: Recipe[fresh.Notes]
) -> Environment | None:
    """Starts the kept files, under the baseline and the variables of `ready`, which has just been set up.

    So nothing that steers grading is read from what the agent left.
    """
    dataset = attempt.dataset
    try:
        if not attempt.act.accepts(kept, await origin_of(dataset)):
            raise SnapshotError("the task's image or set-up is no longer the same")
        # Taking the patch had brought a hidden history back before the files were saved.
        notes: fresh.Notes = fresh.notes_of(dataset) | {"flags": set(), "_hidden": None}
        if repository := dataset._hidden.as_revealed() if dataset._hidden else dataset.repository:
            notes["repository"] = dataclasses.replace(repository, has_new_index=True)
        saved = Saved(ready.as_snapshot(kept.id, kept.surroundings), notes, ready)
        async with AsyncExitStack() as held:
            environment, _ = await recipe.restore(held, saved)
            await attempt.own_sandbox.aclose()
            await attempt.own_sandbox.enter_async_context(held.pop_all())
    except SnapshotError as error:
        log.warning("The kept sandbox cannot be used: %s", error)
        return None
    return environment


async def origin_of(dataset: Dataset) -> str:
    """Stands for what the agent started from. It does not change with the tests.

    The backend sees to it that the image's name still means the same image.
    """
    baseline = dataset.repository and dataset.repository.baseline
    return digest([dataset.sandbox().image, await asyncio.to_thread(dataset._set_up_inputs), baseline])


def _beyond_files(dataset: Dataset) -> str | None:
    if dataset.task_step_count > 1:
        return "the task has several steps, and the files show only their end"
    of_any_type = {*vars(NoDataset(dataset.row, dataset.config)), "needs_sandbox"}
    if dataset.shares_set_up or vars(dataset).keys() <= of_any_type:
        return None
    return "the dataset type keeps state of its own, which another set-up may not repeat"


async def discard(attempt: Attempt) -> None:
    kept, attempt.kept = attempt.kept, None
    if kept:
        try:
            await backend_for(attempt.config).remove_snapshot(attempt.config.environment, kept.id)
        except MimoagentError as error:
            log.warning("A snapshot could not be removed (`mimoagent gc` will): %s", error)
