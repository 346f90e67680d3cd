"""Decides which earlier results a run keeps, and refuses to mix results that are not comparable."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from mimoagent.errors import InputError
from mimoagent.grading.rewards.config import TASK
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
    directory: RunDirectory, planned: Mapping[str, Unit], options: RunOptions, redone: Collection[str]
) -> tuple[dict[str, Result], list[Unit]]:
    """The results that are kept, and the units that are left. Of those, some have only to be graded again."""
    if not directory.results:
        return {}, list(planned.values())
    kept = _kept_results(directory, planned, options, redone)
    regrouped = _regrouped(directory, planned, kept)
    run, pending = SavedRun(directory.path, directory.path.name), []
    for unit_id, unit in planned.items():
        if unit_id in kept and not (regrouped and (unit.task.id, unit.request) in regrouped):
            continue
        result = directory.results.get(unit_id)
        if result and (
            kept.pop(unit_id, None) or (unit_id not in redone and _is_reusable(unit, result, directory))
        ):
            parts = _unchanged_parts(unit, result, directory)
            unit = msgspec.structs.replace(unit, earlier=SavedRollout(run, result), kept_parts=parts)
        pending.append(unit)
    return kept, pending


def _regrouped(
    directory: RunDirectory, planned: Mapping[str, Unit], kept: dict[str, Result]
) -> set[tuple[str, int | None]]:
    """The groups that get a new rollout. A group reward compares all, so the others' rewards change too."""
    units = planned.values()
    if not any(profile.group_rewards for profile in {unit.profile for unit in units}):
        return set()
    groups = {(unit.task.id, unit.request) for unit in units if unit.id not in kept}
    for result in directory.results.values():
        unit = planned.get(result.unit_id)
        differs = unit is None or (unit.id in kept and not _is_current(unit, result))
        if differs and (result.instance_id, result.request) in groups:
            raise InputError(
                f"a group reward cannot compare new rollouts of {result.instance_id} with "
                f"{result.unit_id}, which has another config or row, or is beyond --num-rollouts. "
                "Use --redo-existing on whole groups"
            )
    return groups


def _is_current(unit: Unit, result: Result) -> bool:
    return (result.config_digest, result.task_digest) == (unit.profile.digest, unit.task.digest())


def _settings_of(result: Result, directory: RunDirectory) -> dict[str, Any] | None:
    settings: dict[str, Any] | None = (
        directory.manifest["configs"].get(result.config_digest, {}).get("settings")
    )
    return settings


def _is_reusable(unit: Unit, result: Result, directory: RunDirectory) -> bool:
    """Whether the work behind `result` is what the policy would be asked for now. The rewards may differ."""
    if unit.profile.replay or result.stop_reason == "error" or result.task_digest != unit.task.digest():
        return False
    return all(
        key.startswith(_GRADING_KEYS) for key in _differing(_settings_of(result, directory), unit.profile)
    )


def _unchanged_parts(unit: Unit, result: Result, directory: RunDirectory) -> set[str]:
    before, profile = _settings_of(result, directory) or {}, unit.profile
    was, now = (
        [
            {key: value for key, value in entry.items() if key != "weight"}
            for entry in settings.get("rewards", [{"function": TASK}])
        ]
        for settings in (before, profile.settings)
    )
    same_environment = _differing(before, profile) <= {"rewards"}
    return {
        entry.part
        for entry, described in zip(profile.config.rewards, now, strict=True)
        if described in was
        and (same_environment or not entry.is_task)
        and not (entry.is_for_groups and result.error)
    }


def _kept_results(
    directory: RunDirectory, planned: Mapping[str, Unit], options: RunOptions, redone: Collection[str]
) -> dict[str, Result]:
    """The earlier results that stand in for units of this run."""
    _check_group_size(directory, grouped=bool(next(iter(planned.values())).suffix))
    staying = [
        result
        for unit_id, result in directory.results.items()
        if _is_final(result, options.no_retry) and unit_id not in redone
    ]
    if changes := list(_changes(directory, staying, planned)):
        message = f"{directory.path} holds results from before a change: {'; '.join(changes)}."
        if not options.keep_changed:
            raise InputError(
                f"{message}\nChoose another -o, replace them with --redo-existing, "
                "or keep them and go on with --keep-changed."
            )
        log.warning("%s They are kept.", message)
    return {result.unit_id: result for result in staying if result.unit_id in planned}


def _is_final(result: Result, no_retry: Sequence[str]) -> bool:
    return result.error is None or any(part.lower() in result.exit_status.lower() for part in no_retry)


def _check_group_size(directory: RunDirectory, *, grouped: bool) -> None:
    """One rollout per task is laid out otherwise than several, so neither could replace the other."""
    if any((result.unit_id != result.instance_id) != grouped for result in directory.results.values()):
        had = "one rollout" if grouped else "several rollouts"
        raise InputError(
            f"--num-rollouts has changed: {directory.path} holds {had} per task. Choose another -o."
        )


def _changes(
    directory: RunDirectory, results: Sequence[Result], planned: Mapping[str, Unit]
) -> Iterator[str]:
    profiles = {unit.profile.digest: unit.profile for unit in planned.values()}
    labels = {profile.label: profile for profile in profiles.values()}
    earlier = directory.manifest["configs"]
    keys: set[str] = set()
    rows: set[str] = set()
    replaced: set[str] = set()
    compared: set[tuple[str, str]] = set()
    for result in results:
        if not result.config_digest:  # the original's, which says nothing of its config
            continue
        unit = planned.get(result.unit_id)
        if unit and unit.task.digest() != result.task_digest:
            rows.add(result.instance_id)
        if (
            unit
            and isinstance(unit.earlier, SavedRollout)
            and unit.profile.has_trajectories
            and _work(unit.earlier.result) != _work(result)
        ):
            replaced.add(result.unit_id)
        now = unit.profile if unit else profiles.get(result.config_digest) or labels.get(result.config)
        now = now or next(iter(profiles.values()))
        if now.digest != result.config_digest and (result.config_digest, now.digest) not in compared:
            compared.add((result.config_digest, now.digest))
            keys |= _differing(earlier.get(result.config_digest, {}).get("settings"), now)
    if compared:
        yield f"the config has changed ({_some(keys)})"
    if rows:
        yield f"the rows of {len(rows)} tasks have changed ({_some(rows)})"
    if replaced:
        yield f"{len(replaced)} of the rollouts to grade are not those that were graded ({_some(replaced)})"


def _work(result: Result) -> object:
    """Tells one rollout from another by what `regrade` copies of it."""
    return result.tokens, [result.seconds.get(phase) for phase in ("start", "setup", "agent")]


def _differing(before: dict[str, object] | None, now: Profile) -> set[str]:
    if before is None:
        return {"the earlier one was not saved"}
    return {key for key in before.keys() | now.settings.keys() if before.get(key) != now.settings.get(key)}


def _some(names: set[str]) -> str:
    return ", ".join(sorted(names)[:_SHOWN]) + (", ..." if len(names) > _SHOWN else "")
