"""One Modal Sandbox. The SDK runs all calls on one thread of its own, however many sandboxes there are."""

import asyncio
import logging
from collections.abc import Sequence

import modal

from mimoagent import clock
from mimoagent.environments.modal.config import ModalConfig, physical_cores, resource
from mimoagent.environments.modal.errors import CALL_TIMEOUT, SDK_ERRORS, calling, ending_of
from mimoagent.environments.modal.stream import ModalStream
from mimoagent.environments.modal.workspace import Workspace
from mimoagent.environments.remote.scripts import RefusedError
from mimoagent.environments.remote.starting import Creation, wait_out
from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import InfraError, MimoagentError

log = logging.getLogger(__name__)

_SCHEDULING_TIMEOUT = 1800


class Sandbox:
    def __init__(self, config: ModalConfig, spec: SandboxSpec) -> None:
        self._config = config
        self._spec = spec
        self._workspace = Workspace(config)
        self._creation = Creation[modal.Sandbox]()

    @property
    def id(self) -> str:
        return self._creation.made.object_id

    async def create(self, argv: Sequence[str]) -> None:
        """Makes the sandbox, and returns once it runs."""
        patience = self._config.lease
        image = await wait_out("Modal", patience, lambda: self._workspace.image(self._spec))
        await wait_out("Modal", patience, lambda: self._creation.run(self._create(argv, image)))
        try:
            async with clock.timeout(_SCHEDULING_TIMEOUT):
                await self._wait_until_running()
        except TimeoutError:
            message = f"Modal found no room for {self.id} in {_SCHEDULING_TIMEOUT} s"
            raise InfraError(message, cause="no_capacity") from None

    async def terminate(self) -> None:
        """Ends the sandbox. It never raises, because the lease ends what this cannot."""
        if sandbox := await self._creation.settle():
            try:
                async with clock.timeout(CALL_TIMEOUT):
                    await sandbox.terminate.aio()
            except SDK_ERRORS as error:
                log.warning("%s is left to its lease: %r", sandbox.object_id, error)
            await sandbox.detach.aio()  # type: ignore[no-untyped-call]

    async def exec(self, argv: Sequence[str]) -> ModalStream:
        """Raises `OSError`, whatever went wrong: only `ending` can tell whether the sandbox is gone."""
        try:
            async with clock.timeout(CALL_TIMEOUT):
                return ModalStream(await self._creation.made.exec.aio(*argv, text=False))
        except modal.exception.InvalidError as error:
            raise RefusedError(str(error)) from None
        except SDK_ERRORS as error:
            raise ConnectionError(str(error) or type(error).__name__) from error

    async def ending(self) -> MimoagentError | None:
        """Why it has ended, if it has. Raises `OSError` or `InfraError` if Modal does not say."""
        return ending_of(self.id, await self._status())

    async def _status(self) -> modal.types.SandboxStatus:
        async with calling(f"find {self.id}", cause="sandbox_lost", timeout=CALL_TIMEOUT):
            return await self._creation.made.status.aio()

    async def _wait_until_running(self) -> None:
        pause = 0.1
        while True:
            status = await wait_out("Modal", self._config.lease, self._status)
            if isinstance(ending := ending_of(self.id, status), InfraError):
                raise ending
            if ending:
                raise InfraError(f"the sandbox did not start: {ending}", cause="sandbox_start_failed")
            if status.is_running:
                return
            await asyncio.sleep(pause := min(1.5 * pause, 5))

    async def _create(self, argv: Sequence[str], image: modal.Image) -> modal.Sandbox:
        config, spec = self._config, self._spec
        app, secrets = await self._workspace.app(), await self._workspace.secrets(config.secrets)
        blocked = config.block_network or spec.block_network or config.cidr_allowlist == []
        policy = None
        if config.cidr_allowlist and not blocked:
            routes = [modal.OutboundRoute.ip(cidrs=config.cidr_allowlist), modal.OutboundRoute.any().block()]
            policy = modal.OutboundPolicy(routes=routes)
        async with calling("create a sandbox", cause="sandbox_start_failed", timeout=_SCHEDULING_TIMEOUT):
            return await modal.Sandbox.create.aio(
                *argv,
                app=app,
                image=image,
                secrets=secrets,
                tags={**config.tags, **spec.labels},
                timeout=config.sandbox_timeout,
                idle_timeout=config.idle_timeout,
                cpu=resource(config.cpu, physical_cores(spec.cpus)),
                memory=resource(config.memory, spec.memory_mb),
                runtime=config.runtime,
                gpu=config.gpu_for(spec),
                region=config.region,
                cloud=config.cloud,
                block_network=blocked,
                outbound_policy=policy,
                verbose=config.verbose,
            )
