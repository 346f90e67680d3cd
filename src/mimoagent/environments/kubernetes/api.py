"""Requests to one cluster's API server.

kubernetes-asyncio finds the credentials and sets up TLS. Its generated methods are passed by: they build an
object of every field of every event, and its WebSockets ignore a kubeconfig's proxy and server name.
"""

import asyncio
import contextlib
import importlib
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import aiohttp
import msgspec

from mimoagent.errors import InfraError

if TYPE_CHECKING:
    from kubernetes_asyncio.client import Configuration

T = TypeVar("T")
Json = dict[str, Any]
Query = Sequence[tuple[str, str]]

WAY_OUT = "To use this machine instead, pass --environment-class docker (or local)."
_REQUEST_TIMEOUT = 30
_HEARTBEAT = 15
_RELOAD_INTERVAL = 10
_PROTOCOLS = ("v5.channel.k8s.io", "v4.channel.k8s.io")


class RefusalError(Exception):
    """The server answered, and asking again in the same way would not help."""

    def __init__(self, status: int, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason


class Api:
    """Methods raise `RefusalError`, or `OSError` where trying again may help."""

    def __init__(self, kubeconfig: str | None, configuration: "Configuration") -> None:
        from kubernetes_asyncio.client.rest import RESTClientObject

        self.host = str(configuration.host)
        self._kubeconfig = kubeconfig
        self._configuration = configuration
        self._loaded = time.monotonic()
        # No limit on connections: every sandbox holds one.
        self._session = RESTClientObject(configuration, maxsize=0).pool_manager

    @classmethod
    async def connect(cls, kubeconfig: str | None) -> Self:
        """Raises a fatal `InfraError` if no cluster is named."""
        configuration = await _load(kubeconfig)
        try:
            return cls(kubeconfig, configuration)
        except OSError as error:
            raise _no_cluster(f"the kubeconfig's certificates cannot be used: {error}") from None

    async def close(self) -> None:
        await self._session.close()

    async def call(self, method: str, path: str, body: Json | None = None, query: Query = ()) -> Json:
        async def attempt(options: Json) -> Json:
            request = self._session.request(method, self.host + path, json=body, params=query, **options)
            async with asyncio.timeout(_REQUEST_TIMEOUT), request as response:
                await _check(response)
                return msgspec.json.decode(await response.read(), type=Json)

        return await self._authorized(attempt)

    async def watch(self, path: str, query: Query, seconds: int) -> AsyncIterator[Json]:
        async def attempt(options: Json) -> aiohttp.ClientResponse:
            response: aiohttp.ClientResponse = await self._session.get(
                self.host + path,
                params=[
                    *query,
                    ("watch", "1"),
                    ("allowWatchBookmarks", "1"),
                    ("timeoutSeconds", str(seconds)),
                ],
                timeout=aiohttp.ClientTimeout(total=seconds + _REQUEST_TIMEOUT),
                **options,
            )
            await _check(response)
            return response

        with _as_os_errors():
            async with await self._authorized(attempt) as response:
                async for line in response.content:
                    yield msgspec.json.decode(line, type=Json)

    async def open_socket(self, path: str, query: Query) -> "aiohttp.ClientWebSocketResponse":
        async def attempt(options: Json) -> "aiohttp.ClientWebSocketResponse":
            try:
                async with asyncio.timeout(_REQUEST_TIMEOUT):
                    socket: aiohttp.ClientWebSocketResponse = await self._session.ws_connect(
                        self.host + path, params=query, protocols=_PROTOCOLS, heartbeat=_HEARTBEAT, **options
                    )
                    return socket
            except aiohttp.WSServerHandshakeError as error:
                raise _error(error.status, f"status {error.status}") from None

        return await self._authorized(attempt)

    async def _authorized(self, attempt: Callable[[Json], Awaitable[T]]) -> T:
        """A token from a credential plugin expires in the middle of a long run."""
        with _as_os_errors():
            used = self._configuration
            try:
                return await attempt(await self._options())
            except RefusalError as refusal:
                if refusal.status != 401:
                    raise
            if used is self._configuration:
                if time.monotonic() - self._loaded < _RELOAD_INTERVAL:
                    raise ConnectionError("the cluster does not accept our credentials")
                self._loaded = time.monotonic()
                self._configuration = await _load(self._kubeconfig)
            return await attempt(await self._options())

    async def _options(self) -> Json:
        configuration = self._configuration
        settings = await configuration.auth_settings()
        return {
            "headers": {each["key"]: each["value"] for each in settings.values() if each["value"]},
            "proxy": configuration.proxy,
            "server_hostname": configuration.tls_server_name,
        }


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, msgspec.DecodeError, TimeoutError) as error:
        raise ConnectionError(str(error) or "no answer in time") from None


async def _check(response: aiohttp.ClientResponse) -> None:
    if response.ok:
        return
    text = (await response.read()).decode(errors="replace")
    try:
        status = msgspec.json.decode(text, type=Json)
    except msgspec.DecodeError:
        status = {}
    raise _error(response.status, status.get("message") or text[:500], status.get("reason", ""))


def _error(status: int, message: str, reason: str = "") -> Exception:
    if status >= 500 or status in (408, 429) or reason == "Conflict":
        return ConnectionError(message)
    return RefusalError(status, message, reason)


async def _load(kubeconfig: str | None) -> "Configuration":
    await asyncio.to_thread(importlib.import_module, "kubernetes_asyncio")  # a second of CPU
    from kubernetes_asyncio import client, config

    configuration = client.Configuration()  # our own, as the library's default is shared by all clusters
    named = kubeconfig or os.environ.get("KUBECONFIG")
    paths = [Path(path).expanduser() for path in (named or "~/.kube/config").split(os.pathsep) if path]
    found = os.pathsep.join(str(path) for path in paths if path.is_file())
    if not found and (named or "KUBERNETES_SERVICE_HOST" not in os.environ):
        raise _no_cluster(f"there is no kubeconfig at {named or '~/.kube/config'}")
    try:
        if found:
            await config.load_kube_config(found, client_configuration=configuration, persist_config=False)
        else:
            config.load_incluster_config(configuration)
    except Exception as error:  # noqa: BLE001  (the loader lets through whatever a malformed file causes)
        # A YAML error quotes the file, which holds keys.
        why = error if isinstance(error, config.ConfigException | OSError) else type(error).__name__
        raise _no_cluster(f"{found or 'the service account'} cannot be used: {why}") from None
    return configuration


def _no_cluster(why: str) -> InfraError:
    return InfraError(
        f"the kubernetes backend (the default) has no cluster: {why}. "
        f"Name one with environment.kubeconfig or $KUBECONFIG. {WAY_OUT}",
        cause="engine_missing",
        fatal=True,
    )
