"""Plans `regrade`: a unit for each rollout of a saved run, with the config that is to grade it."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mimoagent import registry
from mimoagent.config import files
from mimoagent.config.block import parse_block
from mimoagent.config.secrets import MASK
from mimoagent.datasets.task import Task
from mimoagent.errors import InputError
from mimoagent.rollout.config import AGENT_BLOCKS, Config, masked
from mimoagent.rollout.unit import Profile, Replay, Unit
from mimoagent.store.directory import read_manifest
from mimoagent.store.result import Result
from mimoagent.store.saved import SavedRollout, read_groups

log = logging.getLogger(__name__)
_SUFFIX = re.compile(r"(/\w+)?")


def plan_regrade(
    run: Path,
    results_file: str,
    tasks: Sequence[Task],
    configs: Mapping[str, Config],
    overrides: Mapping[str, Any],
) -> list[Unit]:
    """With no `configs`, each rollout is graded by the one that made it."""
    saved: dict[str, list[SavedRollout]] = {}
    for group in read_groups([run], results_file):
        saved.setdefault(group[0].result.instance_id, []).extend(group)
    manifest = read_manifest(run)["configs"]
    profiles: dict[tuple[str, str, str | None], Profile] = {}

    def unit(task: Task, rollout: SavedRollout) -> Unit:
        result = rollout.result
        key = result.config_digest, result.config, result.model_name_or_path
        if key not in profiles:
            made_by = manifest.get(result.config_digest, {}).get("config")
            config = _given(configs, result) if configs else saved_config(made_by, overrides, run)
            blocks = {name: block for name, block in (made_by or {}).items() if name in AGENT_BLOCKS}
            same = (made_by or {}).get("environment") == masked(config).get("environment")
            replay = Replay("regrade", result.model_name_or_path, run.resolve(), blocks, same)
            profiles[key] = Profile(result.config, config, replay)
        suffix = result.unit_id.removeprefix(result.instance_id)
        if not _SUFFIX.fullmatch(suffix):
            raise InputError(
                f"{run}: {result.unit_id!r} is not the name of a rollout of {result.instance_id!r}"
            )
        return Unit(
            task,
            profiles[key],
            result.rollout,
            suffix,
            request=result.request,
            metadata=result.metadata,
            earlier=rollout,
            policy_version=result.policy_version,
        )

    units = [unit(task, rollout) for task in tasks for rollout in saved.get(task.id, ())]
    if not units:
        raise InputError(f"{run} has no rollout of any of the {len(tasks)} selected tasks")
    if lacking := saved.keys() - {task.id for task in tasks}:
        log.warning(
            "%d tasks of %s, such as %s, are not selected and are left out", len(lacking), run, min(lacking)
        )
    return units


def _given(configs: Mapping[str, Config], result: Result) -> Config:
    if len(configs) == 1:
        return next(iter(configs.values()))
    if result.config not in configs:
        raise InputError(
            f"with several -c, each grades the rollouts of its name, and none is called {result.config!r}"
        )
    return configs[result.config]


def saved_config(saved: Mapping[str, Any] | None, overrides: Mapping[str, Any], run: Path) -> Config:
    if saved is None:
        raise InputError(f"{run} has not saved its config. Give one with -c")
    # The saved values had their variables expanded once already.
    merged = files.merge(saved, files.expand(overrides, "--override-config"))
    data = {name: block for name, block in merged.items() if name not in AGENT_BLOCKS}
    if unsaved := _masked_keys(data):
        raise InputError(
            f"{run} has not saved the secret or Python object in {', '.join(unsaved)}. "
            "Give it with --override-config, or -c"
        )
    return parse_block(Config, data, f"the config of {run}")


def _masked_keys(value: Any, path: str = "") -> list[str]:
    if isinstance(value, str):
        return (
            [path]
            if value == MASK or registry.OBJECT in value or value.endswith(f"={MASK}") or f":{MASK}@" in value
            else []
        )
    items = (
        value.items() if isinstance(value, Mapping) else enumerate(value) if isinstance(value, list) else ()
    )
    return [found for key, item in items for found in _masked_keys(item, f"{path}.{key}".lstrip("."))]
