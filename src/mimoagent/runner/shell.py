"""`mimoagent shell`: one pass through the pipeline, with a person as the act. Nothing is saved."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mimoagent import registry
from mimoagent.agents.base import AgentResult
from mimoagent.datasets.loading import load_tasks
from mimoagent.datasets.task import Task
from mimoagent.errors import InputError
from mimoagent.rollout.attempt import Attempt
from mimoagent.rollout.config import Config
from mimoagent.rollout.earlier import Earlier
from mimoagent.rollout.opening import open_record
from mimoagent.rollout.outcome import Submission
from mimoagent.rollout.outputs import Made
from mimoagent.rollout.person import Person
from mimoagent.rollout.pipeline import run_attempt
from mimoagent.rollout.preflight import check_units
from mimoagent.rollout.unit import Profile, Replay, Unit
from mimoagent.runner.options import RunOptions
from mimoagent.runner.regrade import saved_config
from mimoagent.runner.scheduler import Scheduler
from mimoagent.store.directory import read_manifest
from mimoagent.store.saved import SavedRollout, read_groups

log = logging.getLogger(__name__)


def find_rollout(run: Path, name: str, results_file: str) -> SavedRollout:
    """By its id or its directory, or by the id of a task that has no other."""
    near: list[SavedRollout] = []
    ids = []
    for group in read_groups([run], results_file):
        for saved in group:
            if name.rstrip("/") in (saved.result.unit_id, saved.result.directory):
                return saved
            near += [saved] * (saved.result.instance_id == name)
            ids.append(saved.result.unit_id)
    if len(near) == 1:
        return near[0]
    guess = near[0].result.unit_id if near else registry.nearest(name, ids[:5000])
    raise InputError(f"{run} has no rollout {name!r}" + (f" (did you mean {guess!r}?)" if guess else ""))


def config_of(saved: SavedRollout, overrides: Mapping[str, Any]) -> Config:
    made_by = read_manifest(saved.run.path)["configs"].get(saved.result.config_digest, {})
    return saved_config(made_by.get("config"), overrides, saved.run.path)


def task_of(saved: SavedRollout) -> Task:
    """From where the run had read it."""
    about = read_manifest(saved.run.path).get("datasets", {}).get(saved.result.dataset, {})
    if not (place := about.get("place")):
        raise InputError(f"{saved.run.path} does not say where its rows are. Give them with --dataset")
    try:
        options = {name: place.get(name) for name in ("split", "subset")} | {"revision": about["revision"]}
        return load_tasks(place["source"], ids=[saved.result.instance_id], **options)[0]
    except InputError as error:
        raise InputError(f"{error}\nIf the run's rows have moved, give them with --dataset.") from None


def only_task(tasks: Sequence[Task], name: str) -> Task:
    """The one with this id, or else the only one."""
    if found := [task for task in tasks if task.id == name] or (len(tasks) == 1 and tasks):
        return found[0]
    raise InputError(f"{len(tasks)} tasks are selected, such as {tasks[0].id!r}. Name one with --filter ID")


async def open_shell(
    config: Config, task: Task, saved: SavedRollout | None, say: Callable[[str], object], *, skip_reward: bool
) -> Made:
    earlier, work = (Earlier.read(saved), _work_of(saved, task)) if saved else (None, None)
    replay = Replay("regrade" if saved else "untouched", None)
    unit = Unit(task, Profile("shell", config, replay, skip_reward))
    check_units([unit])
    if saved and unit.new_dataset().task_step_count > 1:  # Their end alone cannot be graded.
        unit = Unit(task, Profile("shell", config, replay, skip_reward=True))
    async with Scheduler([unit.profile], RunOptions()) as scheduler:
        folder = scheduler.nowhere
        recorder = open_record(unit, folder, earlier)
        person = Person(say, (earlier and earlier.outcome.submission) or work)
        outcome = await run_attempt(Attempt(unit, person, scheduler.resources, recorder, folder))
    return Made(unit, outcome, recorder, folder, attempts=1)


def _work_of(saved: SavedRollout, task: Task) -> Submission:
    """As much as was saved even of a rollout that its endpoint cut short."""
    result = saved.result
    if (patch := saved.patch()) is None:
        raise InputError(f"{result.unit_id} has no saved work: {result.error or result.exit_status}")
    if result.task_digest != task.digest():
        log.warning("The row of %s has changed since the rollout was made.", task.id)
    return Submission(AgentResult(), patch)
