"""Our calls of CubeSandbox's SDK. It blocks and sets no timeout, so each gets a thread and a deadline."""

import asyncio
import concurrent.futures
import contextlib
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import cubesandbox  # type: ignore[import-untyped, unused-ignore]
from requests.exceptions import SSLError  # type: ignore[import-untyped, unused-ignore]

from mimoagent.environments.cube.config import CubeConfig
from mimoagent.environments.cube.envd import PORT, Address
from mimoagent.environments.remote.starting import BusyError
from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import InfraError, InputError

T = TypeVar("T")

_CALL_TIMEOUT = 30
_SLOW_CALL_TIMEOUT = 600


class Sandbox(cubesandbox.Sandbox):  # type: ignore[misc, unused-ignore]
    def __init__(self, data: dict[str, Any], config: cubesandbox.Config) -> None:
        super().__init__(data, config)
        tokens = {
            "X-API-Key": config.api_key,
            "X-Access-Token": data.get("envdAccessToken"),
            "e2b-traffic-access-token": self.traffic_access_token,
        }
        host, proxy = self.get_host(PORT), config.proxy_node_ip
        self.envd = Address(
            host=proxy or host,
            port=config.proxy_port if proxy else 80,
            headers={"Host": host, **{name: token for name, token in tokens.items() if token}},
        )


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
            os.environ["REQUESTS_CA_BUNDLE"] = config.ssl_cert_file  # the SDK has no setting for it

    async def check(self) -> None:
        """A listing, since the health check needs no key."""
        await _call("list sandboxes", "engine_refused", lambda: Sandbox.list(self._settings), fatal=True)

    async def create(self, template: str, spec: SandboxSpec) -> Sandbox:
        config = self._config

        def create() -> cubesandbox.Sandbox:
            return Sandbox.create(
                template,
                timeout=config.lease,
                metadata=config.metadata_with(spec.labels),
                allow_internet_access=not (config.block_network or spec.block_network),
                network={"allow_public_traffic": False},  # or whoever reaches the proxy could run commands
                config=self._settings,
            )

        sandbox = await _call(f"start {template}", "sandbox_start_failed", create, timeout=_SLOW_CALL_TIMEOUT)
        assert isinstance(sandbox, Sandbox)
        return sandbox

    async def renew(self, sandbox: Sandbox) -> None:
        await _call_on(sandbox, "renew", "sandbox_lost", lambda: sandbox.set_timeout(self._config.lease))

    async def state(self, sandbox: Sandbox) -> str:
        return str((await _call_on(sandbox, "find", "sandbox_lost", sandbox.get_info)).state)

    async def kill(self, sandbox: Sandbox) -> None:
        def kill() -> None:
            with contextlib.suppress(cubesandbox.SandboxNotFoundError):
                sandbox.kill()

        await _call_on(sandbox, "remove", "engine_failed", kill)

    async def snapshot(self, sandbox: Sandbox) -> str:
        taken = await _call_on(
            sandbox, "snapshot", "snapshot_failed", sandbox.create_snapshot, _SLOW_CALL_TIMEOUT
        )
        return str(taken.snapshot_id)

    async def rollback(self, sandbox: Sandbox, snapshot_id: str) -> None:
        await _call_on(
            sandbox, "roll back", "snapshot_failed", lambda: sandbox.rollback(snapshot_id), _SLOW_CALL_TIMEOUT
        )

    async def delete_snapshot(self, snapshot_id: str) -> None:
        await _call(
            f"delete {snapshot_id}",
            "snapshot_failed",
            lambda: Sandbox.delete_snapshot(snapshot_id, config=self._settings),
        )


async def _call_on(
    sandbox: Sandbox, doing: str, cause: str, call: Callable[[], T], timeout: float = _CALL_TIMEOUT
) -> T:
    def call_and_hang_up() -> T:
        with contextlib.closing(sandbox):  # calls are minutes apart, and a sandbox would hold a socket
            return call()

    return await _call(f"{doing} {sandbox.sandbox_id}", cause, call_and_hang_up, timeout=timeout)


async def _call(
    doing: str, cause: str, call: Callable[[], T], *, timeout: float = _CALL_TIMEOUT, fatal: bool = False
) -> T:
    try:
        async with asyncio.timeout(timeout):
            return await _in_thread(call)
    except TimeoutError:
        raise ConnectionError(f"no answer in {timeout} s") from None
    except SSLError as error:
        message = f"CubeSandbox cannot be trusted; see environment.ssl_cert_file: {error}"
        raise InfraError(message, cause="engine_refused", fatal=True) from None
    except cubesandbox.CubeSandboxError as error:
        status = error.status_code
        if status in (429, 503):
            raise BusyError(f"HTTP {status}: {error}") from None
        if status in (401, 403):
            message = f"CubeSandbox refuses to {doing}; check $CUBE_API_KEY: {error}"
            raise InfraError(message, cause="engine_refused", fatal=True) from None
        if status in (502, 504) or (cause == "sandbox_lost" and status != 404):  # only a 404 proves a loss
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
