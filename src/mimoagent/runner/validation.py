"""Finds the tasks worth training on: the reference passes, and the untouched task does not."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from mimoagent.datasets.skipping import Tasks
from mimoagent.datasets.task import Task
from mimoagent.rollout.config import Config
from mimoagent.rollout.grade import JUDGE_FAULTS
from mimoagent.rollout.preflight import without_invalid
from mimoagent.rollout.replay import LEAK_FLAG
from mimoagent.rollout.unit import Profile, Unit
from mimoagent.runner.options import RunOptions
from mimoagent.runner.recalc import REFERENCE, UNTOUCHED
from mimoagent.runner.run import run_units
from mimoagent.store.result import Result

WORTH_TRAINING_ON = ("valid", "unverified")


@dataclass(frozen=True, slots=True)
class Validation:
    instance_id: str
    verdict: str
    """`valid`, `unverified` (no reference), `broken`, `trivial`, `flaky`, `leaky`, `skipped` or `error`."""
    reason: str


async def validate(
    config: Config, tasks: Sequence[Task], repeats: int, options: RunOptions
) -> list[Validation]:
    # Where the task's own reward decides a pass, the others only shape it, and may need a conversation.
    config = config.model_copy(update={"rewards": [e for e in config.rewards if e.is_task] or config.rewards})
    reference, untouched = (Profile(replay.kind, config, replay) for replay in (REFERENCE, UNTOUCHED))
    skipped_on_loading = tasks.skipped if isinstance(tasks, Tasks) else None
    runnable, skipped = without_invalid([Unit(task, untouched) for task in tasks], skipped_on_loading)
    tasks, units = [unit.task for unit in runnable], []
    for task in tasks:
        profiles = (
            [reference, untouched] if Unit(task, reference).new_dataset().has_reference else [untouched]
        )
        units += [Unit(task, p, k, f"/{p.label}_{k}") for p in profiles for k in range(repeats)]
    # Mending tasks and validating again is the point, so nothing is resumed.
    options = dataclasses.replace(options, redo_existing=True, keep_changed=True, skipped=skipped)
    by_task: dict[str, list[Result]] = {task.id: [] for task in tasks}
    for result in await run_units(units, options):
        by_task[result.instance_id].append(result)
    findings = [Validation(instance_id, *_verdict(results)) for instance_id, results in by_task.items()]
    return findings + [
        Validation(each.instance_id, "skipped", each.message.removeprefix(f"{each.instance_id}: "))
        for each in skipped
    ]


def _says_nothing_of_the_task(result: Result) -> bool:
    return bool(result.error) and (not result.error_category or result.error_cause in JUDGE_FAULTS)


def _verdict(results: list[Result]) -> tuple[str, str]:
    if failed := next(filter(_says_nothing_of_the_task, results), None):
        return "error", str(failed.error)
    reference, untouched = ([r for r in results if r.config == label] for label in ("reference", "untouched"))
    for name, group in (("the reference", reference), ("the untouched task", untouched)):
        if len({result.reward for result in group}) > 1:
            return "flaky", f"{name} gives {', '.join(str(result.reward) for result in group)}"
    if ungraded := next((result for result in results if result.reward is None), None):
        return "broken", ungraded.error or "there is nothing to grade it by"
    if untouched[0].passed:
        return "trivial", "the untouched task passes"
    if not reference:
        return "unverified", "the untouched task fails, but there is no reference to try"
    if not reference[0].passed:
        return "broken", f"the reference gives {reference[0].reward}"
    flags = (flag for result in untouched for flag in result.flags)
    if places := [flag.removeprefix(LEAK_FLAG) for flag in flags if flag.startswith(LEAK_FLAG)]:
        return "leaky", f"an agent can read the reference's added lines in {', '.join(places[:3])}"
    return "valid", "the reference passes and the untouched task fails"
