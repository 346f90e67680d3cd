"""Decides which earlier results a run keeps, and refuses to mix results that are not comparable."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence

from mimoagent.errors import InputError
from mimoagent.rollout.unit import Profile, Unit
from mimoagent.runner.options import RunOptions
from mimoagent.store.directory import RunDirectory
from mimoagent.store.result import Result
from mimoagent.store.saved import SavedRollout, SavedRun

log = logging.getLogger(__name__)
_SHOWN = 5
_GRADING_KEYS = (
    "rewards",
    "environment.judge_agent.",
    "environment.reward_mode",
    "environment.pass_threshold",
)


def plan_resume(
    directory: RunDirectory, units: Sequence[Unit], options: RunOptions
) -> tuple[dict[str, Result], list[Unit]]:
    """The results that are kept, and the units that are left. Of those, some have only to be graded again."""
    if not directory.results:
        return {}, list(units)
    kept = _kept_results(directory, units, options)
    # A group reward compares all rollouts of a task, so a new one changes the rewards of the others.
    unfinished = {unit.task.id for unit in units if unit.id not in kept and unit.profile.group_rewards}
    run, pending = SavedRun(directory.path, directory.path.name), []
    for unit in units:
        result = directory.results.get(unit.id)
        if unit.id in kept and not (unit.task.id in unfinished and _was_compared(unit, kept[unit.id])):
            continue
        if result and not options.redo_existing and _can_go_on(unit, result, directory):
            kept.pop(unit.id, None)
            same = result.config_digest == unit.profile.digest
            unit = dataclasses.replace(unit, earlier=SavedRollout(run, result), keeps_parts=same)
        pending.append(unit)
    return kept, pending


def _was_compared(unit: Unit, result: Result) -> bool:
    parts = (entry.part in result.reward_parts for entry in unit.profile.group_rewards)
    return result.config_digest == unit.profile.digest and any(parts) and _same_task(unit, result)


def _same_task(unit: Unit, result: Result) -> bool:
    return result.task_digest == unit.task.digest()


def _can_go_on(unit: Unit, result: Result, directory: RunDirectory) -> bool:
    """Whether the work behind `result` is what the policy would be asked for now. The rewards may differ."""
    if unit.profile.replay:
        return unit.profile.has_trajectories and not result.error and _was_compared(unit, result)
    if result.stop_reason == "error" or not _same_task(unit, result):
        return False
    if result.config_digest == unit.profile.digest:
        return True
    before = directory.manifest["configs"].get(result.config_digest, {}).get("settings")
    return all(key.startswith(_GRADING_KEYS) for key in _differing(before, unit.profile))


def _kept_results(directory: RunDirectory, units: Sequence[Unit], options: RunOptions) -> dict[str, Result]:
    """The earlier results that stand in for units of this run."""
    planned = {unit.id: unit for unit in units}
    _check_group_size(directory, units)
    staying = {
        unit_id: result
        for unit_id, result in directory.results.items()
        if _is_final(result, options.no_retry) and not (options.redo_existing and unit_id in planned)
    }
    if changes := list(_changes(directory, list(staying.values()), planned)):
        message = f"{directory.path} holds results from before a change: {'; '.join(changes)}."
        if not options.keep_changed:
            raise InputError(
                f"{message}\nChoose another -o, replace them with --redo-existing, "
                "or keep them and go on with --keep-changed."
            )
        log.warning("%s They are kept.", message)
    return {unit_id: result for unit_id, result in staying.items() if unit_id in planned}


def _is_final(result: Result, no_retry: Sequence[str]) -> bool:
    return result.error is None or any(part.lower() in result.exit_status.lower() for part in no_retry)


def _check_group_size(directory: RunDirectory, units: Sequence[Unit]) -> None:
    """One rollout per task is laid out otherwise than several, so neither could replace the other."""
    grouped = bool(units[0].suffix)
    if any((result.unit_id != result.instance_id) != grouped for result in directory.results.values()):
        had = "one rollout" if grouped else "several rollouts"
        raise InputError(
            f"--num-rollouts has changed: {directory.path} holds {had} per task. Choose another -o."
        )


def _changes(directory: RunDirectory, results: Sequence[Result], planned: dict[str, Unit]) -> Iterator[str]:
    profiles = {unit.profile.digest: unit.profile for unit in planned.values()}
    labels = {profile.label: profile for profile in profiles.values()}
    earlier = directory.manifest["configs"]
    keys: set[str] = set()
    rows: set[str] = set()
    compared: set[tuple[str, str]] = set()
    for result in results:
        if not result.config_digest:  # the original's, which says nothing of its config
            continue
        unit = planned.get(result.unit_id)
        if unit and unit.task.digest() != result.task_digest:
            rows.add(result.instance_id)
        now = unit.profile if unit else profiles.get(result.config_digest) or labels.get(result.config)
        now = now or next(iter(profiles.values()))
        if now.digest != result.config_digest and (result.config_digest, now.digest) not in compared:
            compared.add((result.config_digest, now.digest))
            keys |= _differing(earlier.get(result.config_digest, {}).get("settings"), now)
    if compared:
        yield f"the config has changed ({_some(keys)})"
    if rows:
        yield f"the rows of {len(rows)} tasks have changed ({_some(rows)})"


def _differing(before: dict[str, object] | None, now: Profile) -> set[str]:
    if before is None:
        return {"the earlier one was not saved"}
    return {key for key in before.keys() | now.settings.keys() if before.get(key) != now.settings.get(key)}


def _some(names: set[str]) -> str:
    return ", ".join(sorted(names)[:_SHOWN]) + (", ..." if len(names) > _SHOWN else "")
