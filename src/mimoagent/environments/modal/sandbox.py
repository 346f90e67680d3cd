"""Our calls of Modal's SDK. It runs them all on one thread of its own, however many sandboxes there are."""

import asyncio
import logging
from collections.abc import Sequence

import modal

from mimoagent.environments.modal.config import ModalConfig, resource
from mimoagent.environments.modal.errors import SDK_ERRORS, calling, ending_of
from mimoagent.environments.modal.stream import ModalStream
from mimoagent.environments.remote.scripts import RefusedError
from mimoagent.environments.remote.starting import Creation, wait_out
from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import InfraError, MimoagentError

log = logging.getLogger(__name__)

_CALL_TIMEOUT = 30
_SCHEDULING_TIMEOUT = 1800
_apps: dict[tuple[str, str | None], modal.App] = {}


class Sandbox:
    def __init__(self, config: ModalConfig, spec: SandboxSpec) -> None:
        self._config = config
        self._spec = spec
        self._creation = Creation[modal.Sandbox]()

    @property
    def id(self) -> str:
        return self._creation.made.object_id

    async def check_service(self) -> None:
        config = self._config
        _apps.pop((config.app_name, config.environment_name), None)  # it may have been stopped since
        try:
            await self._app()
            await self._secrets([*config.secrets, *filter(None, [config.registry_secret])])
        except OSError as error:
            raise InfraError(f"Modal cannot be reached: {error}", cause="engine_lost", fatal=True) from None

    async def create(self, argv: Sequence[str]) -> None:
        """Returns once it runs."""
        patience = self._config.lease
        app = await wait_out("Modal", patience, self._app)
        image = await wait_out("Modal", patience, lambda: self._image(app))
        await wait_out("Modal", patience, lambda: self._creation.run(self._create(argv, app, image)))
        try:
            async with asyncio.timeout(_SCHEDULING_TIMEOUT):
                await self._wait_until_running()
        except TimeoutError:
            message = f"Modal found no room for {self.id} in {_SCHEDULING_TIMEOUT} s"
            raise InfraError(message, cause="no_capacity") from None

    async def terminate(self) -> None:
        """Never raises: the lease ends what this cannot."""
        if sandbox := await self._creation.settle():
            try:
                async with asyncio.timeout(_CALL_TIMEOUT):
                    await sandbox.terminate.aio()
            except SDK_ERRORS as error:
                log.warning("%s is left to its lease: %r", sandbox.object_id, error)
            await sandbox.detach.aio()  # type: ignore[no-untyped-call]

    async def exec(self, argv: Sequence[str]) -> ModalStream:
        """Raises `OSError`, whatever went wrong: only `ending` can tell whether the sandbox is gone."""
        try:
            async with asyncio.timeout(_CALL_TIMEOUT):
                return ModalStream(await self._creation.made.exec.aio(*argv, text=False))
        except modal.exception.InvalidError as error:
            raise RefusedError(str(error)) from None
        except SDK_ERRORS as error:
            raise ConnectionError(str(error) or type(error).__name__) from error

    async def ending(self) -> MimoagentError | None:
        """Why it has ended, if it has. Raises `OSError` or `InfraError` if Modal does not say."""
        return ending_of(self.id, await self._status())

    async def _status(self) -> modal.types.SandboxStatus:
        async with calling(f"find {self.id}", cause="sandbox_lost", timeout=_CALL_TIMEOUT):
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

    async def _app(self) -> modal.App:
        key = name, environment = self._config.app_name, self._config.environment_name
        if key not in _apps:
            async with calling(
                f"find the app {name}", cause="engine_refused", fatal=True, timeout=_CALL_TIMEOUT
            ):
                _apps[key] = await modal.App.lookup.aio(
                    name, environment_name=environment, create_if_missing=True
                )
        return _apps[key]

    async def _secrets(self, names: Sequence[str]) -> list[modal.Secret]:
        secrets = [
            modal.Secret.from_name(name, environment_name=self._config.environment_name) for name in names
        ]
        for name, secret in zip(names, secrets, strict=True):
            async with calling(
                f"find the secret {name}", cause="engine_refused", fatal=True, timeout=_CALL_TIMEOUT
            ):
                await secret.hydrate.aio()
        return secrets

    async def _image(self, app: modal.App) -> modal.Image:
        """Modal builds each image once, and keeps it. One that the task names wins over its Dockerfile."""
        config, build = self._config, None if self._spec.image else self._spec.build
        name = str(build.context) if build else self._image_name()
        cause, timeout = (
            ("image_build_failed", build.timeout) if build else ("image_pull_failed", config.pull_timeout)
        )
        secret = (await self._secrets([config.registry_secret]))[0] if config.registry_secret else None
        try:
            async with (
                asyncio.timeout(timeout),
                calling(f"make an image of {name}", cause=cause, timeout=None),
            ):
                if build:
                    image = modal.Image.from_dockerfile(
                        build.context / "Dockerfile",
                        context_dir=build.context,
                        registry_secret=secret,
                        add_python=config.add_python,
                    )
                elif _is_image_id(name):
                    image = modal.Image.from_id(name)
                else:
                    image = modal.Image.from_registry(name, secret, add_python=config.add_python)
                # Our main process would become the arguments of the image's own entry point.
                return await image.entrypoint([]).build.aio(app)
        except TimeoutError:
            raise InfraError(f"Modal made no image of {name} in {timeout:g} s", cause=cause) from None

    def _image_name(self) -> str:
        name = self._spec.image or self._config.image or ""
        return name if _is_image_id(name) else self._config.image_for(self._spec) or ""

    async def _create(self, argv: Sequence[str], app: modal.App, image: modal.Image) -> modal.Sandbox:
        config, spec = self._config, self._spec
        secrets = await self._secrets(config.secrets)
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
                cpu=resource(config.cpu, spec.cpus),
                memory=resource(config.memory, spec.memory_mb),
                gpu=config.gpu,
                region=config.region,
                cloud=config.cloud,
                block_network=blocked,
                outbound_policy=policy,
                verbose=config.verbose,
            )


def _is_image_id(name: str) -> bool:
    return name.startswith("im-") and name[3:].isalnum()
