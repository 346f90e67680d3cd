"""The part of a backend with no daemon that does not depend on what starts its sandboxes."""

import asyncio
import contextlib
import dataclasses
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar

from mimoagent import clock
from mimoagent.environments.base import RUN_LABEL, Environment, EnvironmentConfig
from mimoagent.environments.daemonless.config import DaemonlessConfig
from mimoagent.environments.daemonless.names import ImageName
from mimoagent.environments.daemonless.network import Network
from mimoagent.environments.daemonless.store import Image, Record, Store
from mimoagent.environments.spec import Leftover, SandboxSpec
from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import InfraError, InputError

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PROBE_TIMEOUT = 120


class DaemonlessEnvironment(Environment):
    Config: ClassVar[type[DaemonlessConfig]]
    image: Image
    directory: Path
    """The sandbox's own, on the host."""

    def __init__(self, config: EnvironmentConfig, spec: SandboxSpec | None = None) -> None:
        super().__init__(self.own(config), spec)
        own = self.own(self.config)
        self.network: Network = "none" if own.block_network or self.spec.block_network else own.network
        self._held = contextlib.AsyncExitStack()

    @classmethod
    def own(cls, config: EnvironmentConfig) -> DaemonlessConfig:
        return (
            config if isinstance(config, cls.Config) else cls.Config(**config.model_dump(exclude_unset=True))
        )

    @classmethod
    @abstractmethod
    async def open_store(cls, config: EnvironmentConfig) -> Store: ...

    @abstractmethod
    async def fetch(self, name: ImageName, record: Record) -> None:
        """Records the image, and then adds the layers that the store lacks."""

    @abstractmethod
    async def launch(self) -> None:
        """Starts `image` in `directory`, connects, and leaves its end to `_held`. Raises `OSError`."""

    @abstractmethod
    def has_ended(self) -> bool: ...

    @classmethod
    def check_spec(cls, config: EnvironmentConfig, spec: SandboxSpec) -> None:
        super().check_spec(config := cls.own(config), spec)
        if spec.build and not spec.image:
            raise InputError(
                f"the task has only a Dockerfile, which the {config.environment_class} backend cannot build. "
                f"On a machine with Docker run `docker build -t NAME {spec.build.context}` and "
                "`docker push NAME`, then give the task the docker_image NAME. With no registry, run "
                "`docker save NAME -o FILE` and name it docker-archive:FILE"
            )
        if not (image := config.image_for(spec)):
            raise InputError("no image to run: give the task a docker_image, or set environment.image")
        ImageName.parse(image).check()

    @classmethod
    async def storage(cls, config: EnvironmentConfig) -> list[Path]:
        return [(await cls.open_store(config)).root]

    @classmethod
    async def leftovers(cls, config: EnvironmentConfig) -> list[Leftover]:
        found = await asyncio.to_thread((await cls.open_store(config)).scratch.survey)
        return [sandbox for sandbox, is_dead in found.items() if is_dead]

    @classmethod
    async def sandboxes_of(cls, config: EnvironmentConfig, run: str) -> list[Leftover]:
        return [sandbox for sandbox in await cls.leftovers(config) if sandbox.run == run]

    @classmethod
    async def remove_leftovers(cls, config: EnvironmentConfig, leftovers: Iterable[Leftover]) -> None:
        scratch = (await cls.open_store(config)).scratch
        if paths := [scratch.root / leftover.id for leftover in leftovers]:
            await cls.release(config, paths)
            # Another run may be removing the same ones.
            if (complaint := await scratch.remove(paths)) and any(map(Path.exists, paths)):
                raise InfraError(f"cannot remove sandboxes: {complaint}", cause="engine_failed")

    @classmethod
    async def release(cls, config: EnvironmentConfig, directories: Sequence[Path]) -> None:
        """Frees what dead sandboxes still hold outside their directories."""
        return

    async def start(self) -> None:
        self.check_spec(self.config, self.spec)
        self.store = await self.open_store(self.config)
        try:
            self.image = await self.hold_image()
            run = self.spec.labels.get(RUN_LABEL, "")
            self.directory = await self._held.enter_async_context(self.store.scratch.directory(run))
            await self.launch()
        except OSError as error:
            raise InfraError(f"the sandbox did not start: {error}", cause="sandbox_start_failed") from None

    async def hold_image(self) -> Image:
        name = ImageName.parse(self.config.image_for(self.spec) or "")
        return await self.store.hold(name, self.fetch, self._held)

    def hostname(self) -> str:
        return (self.spec.snapshot and self.spec.snapshot.hostname) or self.directory.name.rpartition("-")[2]

    def images_variables(self) -> dict[str, str]:
        return {"PATH": _DEFAULT_PATH, "HOSTNAME": self.hostname(), **self.image.env}

    async def stop(self) -> None:
        await self._held.aclose()

    async def image_entrypoint(self) -> Sequence[str]:
        return self.image.entrypoint

    async def rule_out_host(self) -> bool:
        """Asks a fresh sandbox, which nothing of the agent's has reached, for what this one refuses."""
        if self.has_ended():
            return False
        twin = type(self)(
            self.config, dataclasses.replace(self.spec, block_network=True, mounts={}, snapshot=None)
        )
        try:
            await twin.start()
            with contextlib.suppress(OSError):
                shell = await twin.open_shell(None)
                twin._held.push_async_callback(shell.close)
                async with clock.timeout(_PROBE_TIMEOUT):
                    await shell.write(b"echo\n")
                    if await shell.read():
                        return True
        finally:
            await uninterrupted(twin.__aexit__())
        raise InfraError("this machine starts no shell, even in a fresh sandbox", cause="engine_overloaded")
