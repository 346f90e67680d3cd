"""The base of remote backends. The package's docstring says what a backend supplies."""

from abc import abstractmethod
from typing import ClassVar

from pydantic import Field

from mimoagent.environments.base import Environment, EnvironmentConfig, SandboxedConfig
from mimoagent.environments.pool import SHELL
from mimoagent.environments.remote import lease, scripts
from mimoagent.environments.remote.resuming import ResumingShell
from mimoagent.environments.spec import SandboxSpec
from mimoagent.environments.stream import Stream
from mimoagent.errors import MimoagentError


class RemoteConfig(SandboxedConfig):
    lease: int = Field(default=600, ge=4)
    """Seconds that a sandbox outlives the process that started it, and so the longest outage that a rollout
    survives."""
    raise_on_transport_error: bool = False
    """Accepted without effect, because a dropped connection is always resumed."""


class RemoteEnvironment(Environment):
    Config: ClassVar[type[EnvironmentConfig]] = RemoteConfig
    own_processes: ClassVar[bool] = False
    config: RemoteConfig

    def __init__(self, config: EnvironmentConfig, spec: SandboxSpec | None = None) -> None:
        if not isinstance(config, self.Config):
            config = self.Config(**config.model_dump(exclude_unset=True))
        super().__init__(config, spec)
        self.lease = lease.Lease(self.config.lease, self.renew_lease)
        self._stopping = False

    @abstractmethod
    async def create(self) -> None: ...

    @abstractmethod
    async def destroy(self) -> None: ...

    @property
    def main_argv(self) -> list[str]:
        return lease.holder_argv(self.config.lease)

    @property
    def outage(self) -> float:
        return self.lease.outages.seconds

    async def renew_lease(self) -> None:
        await scripts.run(lambda: self.open_stream([SHELL], "root"), lease.RENEW)

    async def start(self) -> None:
        self.check_spec(self.config, self.spec)
        await self.create()
        self.lease.begin()
        pool = await self._connect()
        pool.exclusive, pool.spare_untagged = self.own_processes, True

    async def stop(self) -> None:
        self._stopping = True
        try:
            await self.lease.end()
            if self._runner:
                await self._runner.close()
        finally:
            await self.destroy()

    async def open_shell(self, user: str | None) -> Stream:
        shell = ResumingShell(lambda: self.open_stream([SHELL], user), self.lease, lambda: self._stopping)
        await shell.open()
        return shell

    async def explain_loss(self, detail: str) -> MimoagentError:
        return self.lease.verdict() or await super().explain_loss(detail)

    async def _choose_cwd(self, images_own: str) -> str:
        """The original's remote backends work in /testbed when nothing else is named."""
        cwd = await super()._choose_cwd(images_own)
        unnamed = cwd == "/" and not (self.spec.cwd or self.spec.image_cwd or self.config.cwd)
        return "/testbed" if unnamed and not self.spec.default_cwd else cwd

    async def _shut_down(self) -> None:
        await self.stop()
