"""Runs a task's collect hooks and packs its artifacts, in `main` and then in each sidecar."""

import logging
from collections.abc import Sequence

from mimoagent.datasets.folders.manifest import Artifact, Hook
from mimoagent.datasets.harbor.row import PRE_ARTIFACTS, HarborRow
from mimoagent.datasets.harbor.steps import Step
from mimoagent.environments.base import Environment
from mimoagent.environments.spec import MAIN_SERVICE
from mimoagent.errors import InconclusiveError
from mimoagent.worktree.artifacts import Parcel, pack

log = logging.getLogger(__name__)

_ARTIFACTS = "/logs/artifacts"
_PRE_ARTIFACTS_TIMEOUT = 300


async def collect(
    environment: Environment, row: HarborRow, step: Step, image_user: str | None, flags: set[str]
) -> list[Parcel]:
    """What crosses to a separate verifier. For a shared one, only the hooks run."""
    verifier = step.manifest.verifier
    hooks = [*await _pre_artifacts(environment, row), *verifier.collect]
    listed = step.manifest.artifacts if verifier.separate else []
    if verifier.separate and all(
        (a.service, a.source.rstrip("/")) != (MAIN_SERVICE, _ARTIFACTS) for a in listed
    ):
        listed = [Artifact(source=_ARTIFACTS), *listed]
    await _run_hooks(environment, MAIN_SERVICE, hooks, image_user, flags)
    if verifier.separate and step is row.task_steps[-1]:
        await environment.stop_processes()
    parcels = await _pack(environment, MAIN_SERVICE, listed)
    for service in sorted(
        {hook.service for hook in hooks}.union(each.service for each in listed) - {MAIN_SERVICE}
    ):
        async with environment.sidecar(service) as sidecar:
            await _run_hooks(sidecar, service, hooks, None, flags)
            parcels += await _pack(sidecar, service, listed)
    if verifier.separate and not any(parcel.files for parcel in parcels):
        flags.add("nothing_crossed")
    if any(parcel.dropped for parcel in parcels):
        flags.add("artifact_dropped")
    return parcels


async def _pre_artifacts(environment: Environment, row: HarborRow) -> list[Hook]:
    if PRE_ARTIFACTS not in row.present:
        return []
    path = f"/logs/{PRE_ARTIFACTS}"
    try:
        await environment.write_file(path, row.pre_artifacts, mode=0o755, replace=True, user="root")
    except OSError as error:
        raise InconclusiveError(f"cannot write {path}: {error}", cause="artifact_capture_failed") from error
    return [Hook(command=path, timeout_sec=_PRE_ARTIFACTS_TIMEOUT, user=environment.agent_user)]


async def _run_hooks(
    environment: Environment, service: str, hooks: Sequence[Hook], default_user: str | None, flags: set[str]
) -> None:
    """As in Harbor, a hook that fails does not stop the grading."""
    for hook in (hook for hook in hooks if hook.service == service):
        result = await environment.execute(
            hook.command, timeout=hook.timeout_sec, user=hook.user or default_user
        )
        if not result.ok:
            flags.add("collect_hook_failed")
            log.info("The hook %r failed (%s): %s", hook.command, result.reason, result.output[-2000:])


async def _pack(environment: Environment, service: str, listed: Sequence[Artifact]) -> list[Parcel]:
    return [await pack(environment, each.source, each.exclude) for each in listed if each.service == service]
