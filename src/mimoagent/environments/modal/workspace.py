"""What sandboxes share on Modal: the app, secrets and images."""

import contextlib
from collections.abc import Sequence

import modal

from mimoagent import clock
from mimoagent.environments.modal.config import ModalConfig
from mimoagent.environments.modal.errors import CALL_TIMEOUT, calling
from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import InfraError

_LISTING_TIMEOUT = 300
_apps: dict[tuple[str, str | None], modal.App] = {}


class Workspace:
    """Its methods raise `OSError` if trying again may help, and else `InfraError`."""

    def __init__(self, config: ModalConfig) -> None:
        self._config = config

    async def check(self) -> None:
        config = self._config
        # Forget the app, since it may have been stopped after we looked it up.
        _apps.pop((config.app_name, config.environment_name), None)
        await self.app()
        await self.secrets([*config.secrets, *filter(None, [config.registry_secret])])

    async def find(self, tags: dict[str, str]) -> list[str]:
        """The ids of the app's running sandboxes that have these tags."""
        app = await self.app()
        async with calling("list sandboxes", cause="engine_failed", timeout=_LISTING_TIMEOUT):
            return [found.object_id async for found in modal.Sandbox.list.aio(app_id=app.app_id, tags=tags)]

    async def terminate(self, sandbox_id: str) -> None:
        async with calling(f"end {sandbox_id}", cause="engine_failed", timeout=CALL_TIMEOUT):
            with contextlib.suppress(modal.exception.NotFoundError):
                await modal.Sandbox.from_id(sandbox_id).terminate.aio()

    async def app(self) -> modal.App:
        key = name, environment = self._config.app_name, self._config.environment_name
        if key not in _apps:
            async with calling(
                f"find the app {name}", cause="engine_refused", fatal=True, timeout=CALL_TIMEOUT
            ):
                _apps[key] = await modal.App.lookup.aio(
                    name, environment_name=environment, create_if_missing=True
                )
        return _apps[key]

    async def secrets(self, names: Sequence[str]) -> list[modal.Secret]:
        secrets = [
            modal.Secret.from_name(name, environment_name=self._config.environment_name) for name in names
        ]
        for name, secret in zip(names, secrets, strict=True):
            async with calling(
                f"find the secret {name}", cause="engine_refused", fatal=True, timeout=CALL_TIMEOUT
            ):
                await secret.hydrate.aio()
        return secrets

    async def image(self, spec: SandboxSpec) -> modal.Image:
        """Modal builds each image once, and keeps it. One that the task names wins over its Dockerfile."""
        config, build = self._config, None if spec.image else spec.build
        name = str(build.context) if build else self._image_name(spec)
        cause, timeout = (
            ("image_build_failed", build.timeout) if build else ("image_pull_failed", config.pull_timeout)
        )
        app = await self.app()
        secret = (await self.secrets([config.registry_secret]))[0] if config.registry_secret else None
        try:
            async with (
                clock.timeout(timeout),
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

    def _image_name(self, spec: SandboxSpec) -> str:
        name = spec.image or self._config.image or ""
        return name if _is_image_id(name) else self._config.image_for(spec) or ""


def _is_image_id(name: str) -> bool:
    return name.startswith("im-") and name[3:].isalnum()
