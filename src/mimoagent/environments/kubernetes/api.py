"""Requests to one cluster's API server.

The generated methods of kubernetes-asyncio are passed by: they build an object of every field of every
event, and their WebSockets ignore a kubeconfig's proxy and server name.
"""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import Any, Self, TypeVar

import aiohttp
import msgspec

from mimoagent import clock
from mimoagent.environments.kubernetes.credentials import Credentials, load_credentials, no_cluster

T = TypeVar("T")
Json = dict[str, Any]
Query = Sequence[tuple[str, str]]

_REQUEST_TIMEOUT = 30
_HEARTBEAT = 15
_RELOAD_INTERVAL = 10
_RELOAD_TIMEOUT = 60
_LONGEST_EVENT = 2 << 20
_PROTOCOLS = ("v5.channel.k8s.io", "v4.channel.k8s.io")


class RefusalError(Exception):
    """The server answered, and asking again in the same way would not help."""

    def __init__(self, status: int, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason


class Api:
    """The calls that we make to the API server.

    They raise `RefusalError`, or `OSError` where trying again may help.
    """

    def __init__(self, kubeconfig: str | None, credentials: Credentials) -> None:
        self.host = str(credentials.configuration.host)
        self._kubeconfig = kubeconfig
        self._credentials = credentials
        self._loaded = clock.now()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),  # Every sandbox holds a connection.
            trust_env=True,
            read_bufsize=_LONGEST_EVENT,
        )

    @classmethod
    async def connect(cls, kubeconfig: str | None) -> Self:
        """Raises a fatal `InfraError` if no cluster is named."""
        try:
            return cls(kubeconfig, await load_credentials(kubeconfig))
        except OSError as error:
            raise no_cluster(error) from None

    async def close(self) -> None:
        await self._session.close()

    async def call(self, method: str, path: str, body: Json | None = None, query: Query = ()) -> Json:
        async def attempt(options: Json) -> Json:
            request = self._session.request(method, self.host + path, json=body, params=query, **options)
            async with clock.timeout(_REQUEST_TIMEOUT), request as response:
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
                async with clock.timeout(_REQUEST_TIMEOUT):
                    socket: aiohttp.ClientWebSocketResponse = await self._session.ws_connect(
                        self.host + path, params=query, protocols=_PROTOCOLS, heartbeat=_HEARTBEAT, **options
                    )
                    return socket
            except aiohttp.WSServerHandshakeError as error:
                raise _error(error.status, f"status {error.status}") from None

        return await self._authorized(attempt)

    async def _authorized(self, attempt: Callable[[Json], Awaitable[T]]) -> T:
        """A token or a certificate from a credential plug-in expires in the middle of a long run."""
        with _as_os_errors():
            used = self._credentials
            try:
                return await attempt(await used.request_options())
            except aiohttp.ClientConnectionError:
                # A proxy in front of the cluster may hang up on an expired certificate, and send no 401.
                if used.configuration.cert_file:
                    await self._renew(used)
                raise
            except RefusalError as refusal:
                if refusal.status != 401:
                    raise
            if not await self._renew(used):
                raise ConnectionError("the cluster does not accept our credentials")
            return await attempt(await self._credentials.request_options())

    async def _renew(self, used: Credentials) -> bool:
        """Whether there are newer credentials than those. A plug-in that fails now is an outage."""
        if used is self._credentials and clock.now() - self._loaded >= _RELOAD_INTERVAL:
            self._loaded = clock.now()
            async with clock.timeout(_RELOAD_TIMEOUT):
                # The user may have made another cluster's context the current one since.
                self._credentials = await load_credentials(self._kubeconfig, used.context)
        return used is not self._credentials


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
