"""A sandbox that is a Docker container."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import ClassVar

from mimoagent.environments.base import Environment, EnvironmentConfig
from mimoagent.environments.docker import belongings, compose, facts, images, new_files, snapshots
from mimoagent.environments.docker.config import DockerConfig
from mimoagent.environments.docker.container import Container
from mimoagent.environments.docker.engine import Engine
from mimoagent.environments.docker.mounts import mount_option
from mimoagent.environments.gpus import warn_of_gpu_types
from mimoagent.environments.owner import OWNER_LABEL, is_dead, owner_of
from mimoagent.environments.pool import SHELL
from mimoagent.environments.snapshots import SNAPSHOT_MISSING, Snapshot, Survey
from mimoagent.environments.spec import CommandResult, Leftover, SandboxSpec
from mimoagent.environments.stream import Stream
from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import InfraError, InputError, MimoagentError, SandboxWreckedError, SnapshotError

_COMPOSE_IS_NOT_SAVED = "a snapshot cannot hold the services and volumes of a Compose project"


class DockerEnvironment(Environment):
    Config = DockerConfig
    runs_compose = gives_gpus = True
    starts_at_once = 8
    snapshot_seconds: ClassVar[float | None] = 0.4
    config: DockerConfig
    _engine: Engine

    def __init__(self, config: EnvironmentConfig, spec: SandboxSpec | None = None) -> None:
        super().__init__(_own(config), spec)
        self._container: Container | compose.Project | None = None
        self._held = contextlib.AsyncExitStack()
        self._outage_before: float | None = None
        self._twins: list[Callable[[], Container]] = []

    @property
    def container_name(self) -> str:
        return self._running().name

    @property
    def outage(self) -> float:
        return 0 if self._outage_before is None else self._engine.outage - self._outage_before

    @classmethod
    def check_spec(cls, config: EnvironmentConfig, spec: SandboxSpec) -> None:
        super().check_spec(_own(config), spec)
        if not (spec.build or config.image_for(spec)):
            raise InputError("no image to run: give the task a docker_image, or set environment.image")
        warn_of_gpu_types(spec, "name the GPUs with --gpus in environment.run_args")
        if spec.compose:
            compose.check(_own(config), spec, spec.compose)

    @classmethod
    async def check_engine(cls, config: EnvironmentConfig) -> None:
        await facts.check(_engine(config), _own(config))

    @classmethod
    async def storage(cls, config: EnvironmentConfig) -> list[Path]:
        return await facts.storage(_engine(config))

    @classmethod
    async def leftovers(cls, config: EnvironmentConfig) -> list[Leftover]:
        return await _ownerless(await belongings.owners(_engine(config)))

    @classmethod
    async def sandboxes_of(cls, config: EnvironmentConfig, run: str) -> list[Leftover]:
        return [sandbox for sandbox in await belongings.owners(_engine(config)) if sandbox.run == run]

    @classmethod
    async def kept_snapshots(cls, config: EnvironmentConfig) -> list[Leftover]:
        return await _ownerless(await snapshots.owners(_engine(config), snapshots.KEPT))

    @classmethod
    async def remove_snapshot(cls, config: EnvironmentConfig, snapshot_id: str) -> None:
        await snapshots.remove(_engine(config), snapshot_id)

    @classmethod
    async def remove_leftovers(cls, config: EnvironmentConfig, leftovers: Iterable[Leftover]) -> None:
        await belongings.remove(_engine(config), {leftover.id for leftover in leftovers})

    async def start(self) -> None:
        self.check_spec(self.config, self.spec)
        engine = self._engine = _engine(self.config)
        self._outage_before = engine.outage
        await self._held.enter_async_context(engine.watched())
        while True:
            image, refusals = await self._image(), engine.refusals
            try:
                return await self._start_container(image)
            except (InfraError, SandboxWreckedError) as error:
                if isinstance(error, InfraError) and error.fatal:
                    raise
                images.forget(self.config, image)
                await engine.require()
                if self.spec.snapshot and not await snapshots.exists(engine, image):
                    raise InfraError(f"the engine has no snapshot {image}", cause=SNAPSHOT_MISSING) from None
                if engine.refusals == refusals:
                    raise InfraError(str(error), cause="sandbox_start_failed") from None
            await self._remove_container()

    async def _start_container(self, image: str) -> None:
        engine = self._engine
        if self.spec.gpus and not self.config.names_gpus and (await facts.of(engine)).is_podman:
            raise InfraError(
                "Podman may ignore --gpus; add --device nvidia.com/gpu=all to environment.run_args"
            )
        labels = {**self.spec.labels, OWNER_LABEL: owner_of(os.getpid())}
        ours = ["--pull=never", *(f"--label={key}={value}" for key, value in labels.items())]
        options = [*self.config.run_options(self.spec), *ours]
        if self.spec.mounts and (await facts.of(engine)).is_local:
            self._provided = dict(self.spec.mounts)
        options += [mount_option(target, source) for target, source in self._provided.items()]
        # Some engines need the user's options, and some options, such as a port, cannot be had twice.
        self._twins = [
            partial(Container, engine, image, each) for each in (["--network=none", *ours], options)
        ]
        if self.spec.compose:
            self._container = compose.Project(engine, self.config, self.spec, self.spec.compose)
            await self._container.up(image, labels, self.env, self._provided)
            pool = await self._connect()
            # What the entrypoint, the command and the health check run is not the agent's.
            pool.exclusive, pool.spare_untagged = self._container.has_own_processes, True
            return
        self._container = Container(engine, image, options)
        pool = await self._connect(self._container.first_shell)
        self._container.watch()
        # With `--pid host`, "every other process" would be the host's.
        pool.exclusive = self.config.run_option("--pid") is None and pool.first.session == 1

    async def stop(self) -> None:
        async with self._held:
            await self._remove_container()

    async def _remove_container(self) -> None:
        try:
            if self._runner:
                await self._runner.close()
        finally:
            container, self._container = self._container, None
            if container:
                await container.remove()

    async def open_stream(self, argv: Sequence[str], user: str | None = None) -> Stream:
        return self._running().exec(argv, user)

    async def open_shell(self, user: str | None) -> Stream:
        # gVisor leaves an exec's first program with root's capabilities, whatever its user, until it execs.
        return await self.open_stream([SHELL, "-c", f"exec {SHELL}"], user)

    def terminal_command(self, argv: Sequence[str], user: str | None) -> Sequence[str]:
        return [self.config.executable, *self._running().exec_arguments(argv, user, "--tty")]

    async def survey(self) -> Survey:
        survey = await super().survey()
        if self.spec.compose:
            return Survey(survey.surroundings, _COMPOSE_IS_NOT_SAVED)
        lost = survey.unsaved or (await self._as_root(snapshots.LOST_IN_A_COMMIT)).output.strip()
        return Survey(survey.surroundings, lost or None)

    async def save_files(self, *, kept: bool, max_bytes: int) -> str:
        if self.spec.compose:
            raise SnapshotError(_COMPOSE_IS_NOT_SAVED)
        base = await snapshots.check(self._engine, self.container_name, max_bytes)
        try:
            await new_files.note(self._as_root, self.cwd)
            return await snapshots.commit(self._engine, self.container_name, base, kept=kept)
        finally:
            with contextlib.suppress(MimoagentError):  # The next command meets the same error.
                await self._as_root(new_files.FORGET)

    async def _resume(self, snapshot: Snapshot) -> None:
        await super()._resume(snapshot)
        if not (result := await self._as_root(new_files.RESTORE)).ok:
            raise InfraError(f"cannot restore {snapshot.id}: {result.output}", cause=SNAPSHOT_MISSING)

    async def _as_root(self, script: str, stdin: bytes = b"") -> CommandResult:
        """System directories come first, so that nothing planted earlier on the image's PATH runs as root."""
        script = f"PATH=/usr/bin:/bin:/usr/sbin:/sbin:$PATH\n{script}"
        return await self._transfer(script, "root", stdin, new_files.MAX_LISTING)

    def sidecar(self, service: str) -> Environment:
        project = self._running()
        return project.sidecar(service) if isinstance(project, compose.Project) else super().sidecar(service)

    async def check_sidecars(self) -> None:
        if isinstance(self._container, compose.Project):
            await self._container.check_sidecars()

    async def rule_out_host(self) -> bool:
        """Asks a fresh container, which nothing of the agent's has reached, for what this one refuses."""
        refusals = self._engine.refusals
        for new_twin in self._twins:
            if self._running().has_ended:
                return False
            twin = new_twin()
            try:
                if await twin.takes_a_second_shell():
                    return True
            finally:
                await uninterrupted(twin.remove())
        if self._running().has_ended:
            return False
        await self._engine.require()
        if self._engine.refusals != refusals:
            return await self.rule_out_host()
        raise InfraError("the engine starts no shell, even in a fresh container", cause="engine_overloaded")

    async def explain_loss(self, detail: str) -> MimoagentError:
        return await self._running().explain_loss(detail)

    async def image_entrypoint(self) -> Sequence[str]:
        return await images.entrypoint(self.config, await self._image())

    async def _image(self) -> str:
        if not (snapshot := self.spec.snapshot):
            return await self._tasks_image()
        if not snapshots.NAME.fullmatch(snapshot.id):  # It may come from a run's files.
            raise InfraError(f"{snapshot.id} is no snapshot of Docker's", cause=SNAPSHOT_MISSING)
        if snapshot.id.startswith(snapshots.KEPT):
            await snapshots.check_base(self._engine, snapshot.id, await self._tasks_image())
        return snapshot.id

    async def _tasks_image(self) -> str:
        """An image that the task names is used as it is, even if the task could also be built."""
        if self.spec.build and not self.spec.image:
            return await images.build(self.config, self.spec.build)
        image = self.config.image_for(self.spec) or ""
        await images.pull(self.config, image)
        return image

    def _running(self) -> Container | compose.Project:
        if self._container is None:
            raise InfraError("the sandbox is not running", cause="sandbox_stopped")
        return self._container


async def _ownerless(owners: dict[Leftover, str]) -> list[Leftover]:
    dead = await asyncio.to_thread(lambda: set(filter(is_dead, set(owners.values()))))
    return [leftover for leftover, owner in owners.items() if owner in dead]


def _own(config: EnvironmentConfig) -> DockerConfig:
    if isinstance(config, DockerConfig):
        return config
    return DockerConfig(**config.model_dump(exclude_unset=True))


def _engine(config: EnvironmentConfig) -> Engine:
    return Engine.of(_own(config))
