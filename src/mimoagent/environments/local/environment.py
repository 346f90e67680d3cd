"""A sandbox that is only a directory and a family of processes on the host."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from mimoagent.environments.base import Environment, EnvironmentConfig
from mimoagent.environments.local.directory import WorkingDirectory
from mimoagent.environments.local.runner import LocalRunner
from mimoagent.environments.spec import SandboxSpec
from mimoagent.environments.stream import ProcessStream, Stream
from mimoagent.errors import InfraError, InputError


class LocalConfig(EnvironmentConfig):
    environment_class: str = "local"


class LocalEnvironment(Environment):
    Config = LocalConfig
    isolated = False

    def __init__(self, config: EnvironmentConfig | None = None, spec: SandboxSpec | None = None) -> None:
        super().__init__(config or LocalConfig(), spec)
        self._directory = WorkingDirectory(self.spec.cwd or self.config.cwd, scratch=self.spec.scratch)

    @classmethod
    def check_spec(cls, config: EnvironmentConfig, spec: SandboxSpec) -> None:
        if spec.build or spec.block_network:
            need = "has a Dockerfile to build" if spec.build else "forbids the network"
            raise InputError(
                f"the task {need}, which `local` cannot honour; run it in Docker "
                "(environment.environment_class: docker)"
            )
        super().check_spec(config, spec)

    @classmethod
    async def storage(cls, config: EnvironmentConfig) -> list[Path]:
        named = [Path(config.cwd).expanduser()] if config.cwd else []
        return [Path(tempfile.gettempdir()), *filter(Path.is_dir, named)]

    async def start(self) -> None:
        self.check_spec(self.config, self.spec)
        try:
            await self._directory.claim()
        except OSError as error:
            raise InfraError(f"no working directory: {error}", cause="sandbox_start_failed") from error
        self.cwd, self.owns_cwd = str(self._directory.path), self._directory.created
        keys = {os.fsencode(key) for key in self.spec.model_keys}
        self._host_env = {name: value for name, value in os.environb.items() if value not in keys}
        self._runner = LocalRunner(self._host_env)
        self._directory.remove_if_killed()

    async def stop(self) -> None:
        try:
            if self._runner:
                await self._runner.close()
        finally:
            await self._directory.release()

    async def open_stream(self, argv: Sequence[str], user: str | None = None) -> Stream:
        return ProcessStream(argv, env=self._host_env)
