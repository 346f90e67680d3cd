"""Another service of a running project, for commands and files."""

from collections.abc import Sequence

from mimoagent.environments.base import SIDECAR_FAILED, Environment, EnvironmentConfig
from mimoagent.environments.docker.container import Reachable
from mimoagent.environments.spec import SandboxSpec
from mimoagent.environments.stream import Stream
from mimoagent.errors import InconclusiveError, InfraError, MimoagentError


class Sidecar(Environment):
    """Its project starts and stops the container. `async with` only opens and closes the way to it."""

    def __init__(self, service: str, container: Reachable) -> None:
        super().__init__(EnvironmentConfig(), SandboxSpec(image_cwd=True, reads_start_up_files=False))
        self._service, self._container = service, container

    async def start(self) -> None:
        try:
            (await self._connect()).spare_untagged = True
        except InfraError as error:
            raise await self.explain_loss(str(error)) from None

    async def stop(self) -> None:
        return

    async def open_stream(self, argv: Sequence[str], user: str | None = None) -> Stream:
        return self._container.exec(argv, user)

    async def explain_loss(self, detail: str) -> MimoagentError:
        """The agent may have ended the service. `check_sidecars` tells whether someone else did."""
        return InconclusiveError(
            f"the service {self._service} runs no command: {detail}", cause=SIDECAR_FAILED
        )
