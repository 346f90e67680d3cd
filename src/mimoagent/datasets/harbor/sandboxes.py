"""What a Harbor task asks of its two sandboxes, and how one is made ready."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mimoagent import clock
from mimoagent.datasets.folders.files import inside
from mimoagent.datasets.folders.manifest import Healthcheck, Sandbox
from mimoagent.datasets.harbor import compose, dockerfile, tree
from mimoagent.datasets.harbor.row import HarborRow
from mimoagent.datasets.harbor.steps import Step
from mimoagent.environments.base import Environment
from mimoagent.environments.spec import CommandResult, ImageBuild, SandboxSpec
from mimoagent.errors import InconclusiveError, InfraError, InputError
from mimoagent.grading.verifier import ROLE_LABEL, resolve_variables
from mimoagent.worktree.script import run_script

_SETUP_TIMEOUT = 3600
_MAKE_LOGS = """
mkdir -p /logs/agent /logs/verifier /logs/artifacts
chmod 777 /logs/agent /logs/verifier /logs/artifacts
rm -f /logs/verifier/reward.txt /logs/verifier/reward.json
"""


def agent_spec(row: HarborRow, allowed: Collection[str]) -> SandboxSpec:
    manifest = row.manifest
    spec = _spec(manifest.environment, row.docker_image, row.cwd, row.task_dir / "environment", allowed)
    for service, key in manifest.sidecars():
        if not (spec.compose and service in spec.compose.sidecars):
            raise InputError(f"{key} is {service!r}, and environment/{compose.FILE} has no such service")
    phases = [step.manifest for step in row.task_steps]
    users = [
        *(each.agent.user for each in phases[1:]),
        *(each.verifier.user for each in phases if not each.verifier.separate),
    ]
    return replace(
        spec,
        user=phases[0].agent.user,
        later_users=[user for user in dict.fromkeys(users) if user],
        block_network=phases[0].agent_network == "no-network",
    )


def verifier_spec(row: HarborRow, step: Step, allowed: Collection[str]) -> SandboxSpec:
    """The image is the verifier's own, else built from `tests/`, else the agent's."""
    manifest = step.manifest
    own = manifest.verifier.environment
    image = step.verifier_image if step.bundle else row.docker_image
    context = row.task_dir / (step.bundle or "environment")
    return replace(
        _spec(manifest.verifier_sandbox, image, own.workdir if own else row.cwd, context, allowed),
        user=manifest.verifier.user,
        block_network=manifest.verifier_network == "no-network",
        labels={ROLE_LABEL: "harbor-eval"},
    )


async def make_logs(environment: Environment) -> None:
    await run_script(environment, _MAKE_LOGS, as_root=True, cause="setup_failed")


async def copy_files_in(environment: Environment, row: HarborRow) -> None:
    """Raises `OSError`."""
    if row.has_loose_files:
        await _copy_to_cwd(environment, row, "environment")


async def set_step_up(environment: Environment, row: HarborRow, step: Step) -> None:
    """Raises `InconclusiveError` or `OSError`, since the work of an earlier step may be why it fails."""
    if step.workdir:
        await _copy_to_cwd(environment, row, step.workdir, script="setup.sh")
    if f"{step.workdir}/setup.sh" in row.present:
        result = await environment.execute(
            '"$(command -v bash || echo sh)" ./setup.sh', timeout=_SETUP_TIMEOUT
        )
        if not result.ok:
            raise InconclusiveError(
                f"setup.sh of the step {step.name} failed: {_why(result)}", cause="setup_failed"
            )
    if step.healthcheck:
        await wait_until_healthy(environment, step.healthcheck, None)


async def _copy_to_cwd(environment: Environment, row: HarborRow, part: str, script: str = "") -> None:
    try:
        await tree.upload(environment, row.task_dir, part, environment.cwd, user=None, script=script)
    except PermissionError:
        await tree.upload(environment, row.task_dir, part, environment.cwd, user="root", script=script)


async def image_user(environment: Environment) -> str:
    """The verifier's default is the image's own user, and not the agent's."""
    answer = b""
    stream = await environment.open_stream(["id", "-u"])
    try:
        with suppress(TimeoutError):
            async with clock.timeout(120):
                while not answer.endswith(b"\n") and (chunk := await stream.read()):
                    answer += chunk
    finally:
        await stream.close()
    if not answer.strip().isdigit():
        raise InfraError("cannot tell who the image's user is", cause="setup_failed")
    return answer.strip().decode()


async def wait_until_healthy(environment: Environment, check: Healthcheck, user: str | None) -> None:
    """As Docker's: failures count only after the start period."""
    counted_from = clock.now() + check.start_period_sec
    failures = 0
    while True:
        counts = clock.now() >= counted_from
        result = await environment.execute(check.command, timeout=check.timeout_sec, user=user)
        if result.ok:
            return
        failures += counts
        if counts and failures >= check.retries:
            raise InconclusiveError(
                f"the healthcheck failed {failures} times: {_why(result)}", cause="healthcheck_failed"
            )
        await asyncio.sleep(check.interval_sec if counts else check.start_interval_sec)


def _why(result: CommandResult) -> str:
    if result.returncode is None:
        return result.reason
    return result.output[-500:].strip() or f"exit status {result.returncode}"


def _spec(
    wanted: Sandbox, image: str | None, cwd: str | None, context: Path, allowed: Collection[str]
) -> SandboxSpec:
    spec = SandboxSpec(
        image=image,
        cwd=cwd,
        build=None if image else ImageBuild(context, wanted.build_timeout_sec),
        image_cwd=True,
        entrypoint=dockerfile.entrypoint(inside(context.parent, f"{context.name}/Dockerfile")),
        env=resolve_variables(wanted.env, allowed),
        cpus=wanted.cpus,
        memory_mb=wanted.memory_mb,
        gpus=wanted.gpus or 0,
        gpu_types=wanted.gpu_types or (),
    )
    return compose.layer(spec, context, allowed, wanted.build_timeout_sec)
