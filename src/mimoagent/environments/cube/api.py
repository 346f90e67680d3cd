"""Our calls of CubeSandbox's SDK. It blocks and sets no timeout, so each gets a thread and a deadline."""

import asyncio
import concurrent.futures
import contextlib
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import cubesandbox  # type: ignore[import-untyped, unused-ignore]
from requests.exceptions import SSLError  # type: ignore[import-untyped, unused-ignore]

from mimoagent import clock
from mimoagent.environments.cube.config import CubeConfig
from mimoagent.environments.cube.envd import PORT, Address
from mimoagent.environments.remote.starting import BusyError
from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import InfraError, InputError

T = TypeVar("T")

_LOST = "sandbox_lost"
# A full cluster is reported with status 500, like any other failure.
_NO_MORE_RESOURCE = "error code 130597"
_CALL_TIMEOUT = 30
_SLOW_CALL_TIMEOUT = 600


@dataclass(frozen=True, slots=True)
class Created:
    id: str
    envd: Address
    is_guarded: bool
    """Whether a token keeps others from running commands in it."""


class _Sandbox(cubesandbox.Sandbox):  # type: ignore[misc, unused-ignore]
    """The SDK keeps envd's token to itself, and the service gives it only once."""

    def __init__(self, data: dict[str, Any], config: cubesandbox.Config) -> None:
        super().__init__(data, config)
        self.envd_token: str | None = data.get("envdAccessToken")


class Api:
    """Each method raises `OSError` if trying again may help, and else `InfraError`."""

    def __init__(self, config: CubeConfig) -> None:
        config.check_complete()
        self._config = config
        self._settings = cubesandbox.Config(
            api_url=config.api_url or "",
            sandbox_domain=config.sandbox_domain or "",
            proxy_node_ip=config.proxy_node_ip,
            proxy_port=config.proxy_port,
        )
        if config.ssl_cert_file and self._settings.api_url.startswith("https:"):
            if not Path(config.ssl_cert_file).is_file():
                raise InputError(f"environment.ssl_cert_file: there is no file {config.ssl_cert_file}")
            # The SDK has no setting for certificates.
            os.environ["REQUESTS_CA_BUNDLE"] = config.ssl_cert_file

    async def find(self, label: str, value: str) -> list[str]:
        listing = await _call(
            "list sandboxes", "engine_refused", lambda: _Sandbox.list(self._settings), fatal=True
        )
        return [found["sandboxID"] for found in listing if (found.get("metadata") or {}).get(label) == value]

    async def create(self, template: str, spec: SandboxSpec) -> Created:
        config = self._config

        def create() -> Created:
            try:
                sandbox = _Sandbox.create(
                    template,
                    timeout=config.lease,
                    metadata=config.metadata_with(spec.labels),
                    allow_internet_access=not (config.block_network or spec.block_network),
                    # Otherwise whoever reaches the proxy could run commands.
                    network={"allow_public_traffic": False},
                    config=self._settings,
                )
            except cubesandbox.TemplateNotFoundError as error:
                message, fatal = (
                    f"CubeSandbox cannot start {template}: {error}",
                    template == config.template_id,
                )
                raise InfraError(message, cause="image_pull_failed", fatal=fatal) from None
            assert isinstance(sandbox, _Sandbox)
            is_guarded = bool(sandbox.traffic_access_token or sandbox.envd_token)
            return Created(sandbox.sandbox_id, self._address(sandbox), is_guarded)

        return await _call(f"start {template}", "sandbox_start_failed", create, timeout=_SLOW_CALL_TIMEOUT)

    async def renew(self, sandbox_id: str) -> None:
        await self._call_on(sandbox_id, "renew", _LOST, lambda it: it.set_timeout(self._config.lease))

    async def state(self, sandbox_id: str) -> str:
        return await self._call_on(sandbox_id, "find", _LOST, lambda it: str(it.get_info().state))

    async def kill(self, sandbox_id: str) -> None:
        def kill(sandbox: _Sandbox) -> None:
            with contextlib.suppress(cubesandbox.SandboxNotFoundError):
                sandbox.kill()

        await self._call_on(sandbox_id, "remove", "engine_failed", kill)

    async def snapshot(self, sandbox_id: str) -> str:
        return await self._call_on(
            sandbox_id,
            "snapshot",
            "snapshot_failed",
            lambda it: str(it.create_snapshot().snapshot_id),
            slow=True,
        )

    async def rollback(self, sandbox_id: str, snapshot_id: str) -> None:
        await self._call_on(
            sandbox_id, "roll back", "snapshot_failed", lambda it: it.rollback(snapshot_id), slow=True
        )

    async def delete_snapshot(self, snapshot_id: str) -> None:
        delete = partial(_Sandbox.delete_snapshot, snapshot_id, config=self._settings)
        await _call(f"delete {snapshot_id}", "snapshot_failed", delete)

    async def _call_on(
        self, sandbox_id: str, doing: str, cause: str, call: Callable[[_Sandbox], T], *, slow: bool = False
    ) -> T:
        def call_on_new_handle() -> T:
            # A handle holds a socket, and cannot be shared between threads.
            with contextlib.closing(_Sandbox({"sandboxID": sandbox_id}, self._settings)) as sandbox:
                return call(sandbox)

        timeout = _SLOW_CALL_TIMEOUT if slow else _CALL_TIMEOUT
        return await _call(f"{doing} {sandbox_id}", cause, call_on_new_handle, timeout=timeout)

    def _address(self, sandbox: _Sandbox) -> Address:
        host, proxy = sandbox.get_host(PORT), self._config.proxy_node_ip
        headers = {
            "Host": host,
            "X-API-Key": self._settings.api_key,
            "X-Access-Token": sandbox.envd_token,
            "e2b-traffic-access-token": sandbox.traffic_access_token,
        }
        port = self._config.proxy_port if proxy else 80
        return Address(proxy or host, port, {name: value for name, value in headers.items() if value})


async def _call(
    doing: str, cause: str, call: Callable[[], T], *, timeout: float = _CALL_TIMEOUT, fatal: bool = False
) -> T:
    try:
        async with clock.timeout(timeout):
            return await _in_thread(call)
    except TimeoutError:
        raise ConnectionError(f"no answer in {timeout} s") from None
    except SSLError as error:
        message = f"CubeSandbox cannot be trusted; see environment.ssl_cert_file: {error}"
        raise InfraError(message, cause="engine_refused", fatal=True) from None
    except cubesandbox.CubeSandboxError as error:
        status = error.status_code
        if status in (429, 503) or _NO_MORE_RESOURCE in str(error):
            raise BusyError(f"HTTP {status}: {error}") from None
        if status in (401, 403):
            message = f"CubeSandbox refuses to {doing}; check $CUBE_API_KEY: {error}"
            raise InfraError(message, cause="engine_refused", fatal=True) from None
        # Only a 404 proves that the sandbox is gone. Anything else may be an outage.
        if status in (502, 504) or (cause == _LOST and status != 404):
            raise ConnectionError(f"HTTP {status}: {error}") from None
        raise InfraError(f"CubeSandbox cannot {doing}: {error}", cause=cause, fatal=fatal) from None


async def _in_thread(call: Callable[[], T]) -> T:
    """Not the loop's pool, where calls that hang would starve all other work and keep us from exiting."""
    future = concurrent.futures.Future[T]()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:  # noqa: BLE001  (the caller gets it)
            future.set_exception(error)

    threading.Thread(target=run, name="cubesandbox", daemon=True).start()
    return await asyncio.wrap_future(future)
