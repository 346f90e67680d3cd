"""Decides which earlier results a run keeps, and refuses to mix results that are not comparable."""

import logging
from collections.abc import Iterator, Sequence

from mimoagent.errors import InputError
from mimoagent.rollout.unit import Profile, Unit
from mimoagent.runner.options import RunOptions
from mimoagent.store.directory import RunDirectory
from mimoagent.store.result import Result

log = logging.getLogger(__name__)
_SHOWN = 5


def kept_results(directory: RunDirectory, units: Sequence[Unit], options: RunOptions) -> dict[str, Result]:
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
    earlier = directory.manifest()["configs"]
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
