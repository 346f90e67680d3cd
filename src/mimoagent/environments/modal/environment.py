"""A sandbox that is a Modal Sandbox."""

import shlex
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from mimoagent.config import extras
from mimoagent.environments.base import RUN_LABEL, EnvironmentConfig
from mimoagent.environments.modal.config import ModalConfig
from mimoagent.environments.pool import SHELL
from mimoagent.environments.remote import RemoteEnvironment, as_user
from mimoagent.environments.remote.starting import BRIEFLY, wait_out
from mimoagent.environments.spec import Leftover, SandboxSpec
from mimoagent.environments.stream import Stream
from mimoagent.errors import InfraError, InputError, MimoagentError, SandboxWreckedError

if TYPE_CHECKING:
    from mimoagent.environments.modal.sandbox import Sandbox
    from mimoagent.environments.modal.workspace import Workspace

_needs_sdk = partial(extras.required, "modal", "environment_class: modal")


class ModalEnvironment(RemoteEnvironment):
    Config = ModalConfig
    gives_gpus = True
    own_processes = True
    config: ModalConfig

    def __init__(self, config: EnvironmentConfig, spec: SandboxSpec | None = None) -> None:
        super().__init__(config, spec)
        self._sandbox: Sandbox | None = None

    @property
    def sandbox_id(self) -> str:
        return self._running().id

    @classmethod
    def check_spec(cls, config: EnvironmentConfig, spec: SandboxSpec) -> None:
        super().check_spec(config, spec)
        image = config.image_for(spec)
        if not (spec.build or image):
            raise InputError("no image to run: give the task a docker_image, or set environment.image")
        # The name becomes a line of a Dockerfile, so it must hold no white space.
        if image and image.split() != [image]:
            raise InputError(f"{image!r} is not the name of an image")

    @classmethod
    async def check_engine(cls, config: EnvironmentConfig) -> None:
        await wait_out("Modal", BRIEFLY, cls(config)._workspace().check)

    @classmethod
    async def sandboxes_of(cls, config: EnvironmentConfig, run: str) -> list[Leftover]:
        workspace = cls(config)._workspace()
        ids = await wait_out("Modal", BRIEFLY, lambda: workspace.find({RUN_LABEL: run}))
        return [Leftover(sandbox_id, sandbox_id, run) for sandbox_id in ids]

    @classmethod
    async def remove_leftovers(cls, config: EnvironmentConfig, leftovers: Iterable[Leftover]) -> None:
        for leftover in leftovers:
            await wait_out("Modal", BRIEFLY, partial(cls(config)._workspace().terminate, leftover.id))

    @property
    def main_argv(self) -> list[str]:
        if not (service := self.config.service_argv):
            return super().main_argv
        return [SHELL, "-c", f'{shlex.join(service)} &\nexec "$@"', SHELL, *super().main_argv]

    async def image_entrypoint(self) -> Sequence[str]:
        """The config's `entrypoint` takes the place of the image's, so that no service starts twice."""
        return () if self.config.service_argv else await super().image_entrypoint()

    async def create(self) -> None:
        with _needs_sdk():
            from mimoagent.environments.modal.sandbox import Sandbox
        self._sandbox = Sandbox(self.config, self.spec)
        await self._sandbox.create(self.main_argv)

    async def destroy(self) -> None:
        sandbox, self._sandbox = self._sandbox, None
        if sandbox:
            await sandbox.terminate()

    async def open_stream(self, argv: Sequence[str], user: str | None = None) -> Stream:
        try:
            return await self._running().exec(as_user(argv, user))
        except OSError:
            if ending := await self._running().ending():
                raise self.lease.verdict() or ending from None
            raise

    async def explain_loss(self, detail: str) -> MimoagentError:
        if verdict := self.lease.verdict():
            return verdict
        try:
            ending = await self.lease.persist(self._running().ending)
        except MimoagentError as error:
            return error
        return ending or SandboxWreckedError(f"the sandbox is broken: {detail}")

    def _workspace(self) -> "Workspace":
        with _needs_sdk():
            from mimoagent.environments.modal.workspace import Workspace
        return Workspace(self.config)

    def _running(self) -> "Sandbox":
        if self._sandbox is None:
            raise InfraError("the sandbox is not running", cause="sandbox_stopped")
        return self._sandbox
