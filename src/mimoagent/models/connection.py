"""The way to an endpoint: its proxy, the certificates to trust, and connections that are kept open."""

import os
import ssl
import urllib.request
from collections.abc import Mapping
from typing import Any

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from multidict import CIMultiDict
from yarl import URL

from mimoagent.models.wire import Body
from mimoagent.version import __version__

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
# Seconds. This is under uvicorn's 5, so that no request goes out on a connection that the server is closing.
_KEEP_ALIVE = 4
# To send the headers in the same packet, aiohttp would copy the whole body once more.
_MOST_BYTES_WITH_HEADERS = 1 << 19
_HEADERS = {
    "Accept": "application/json",
    "Content-Type": "application/json",
    "User-Agent": f"mimoagent/{__version__}",
}


class Connections:
    """The HTTP connections to an endpoint. Making an instance reads files, so do that in a thread."""

    def __init__(self, url: str) -> None:
        self._base = URL(url)
        self._proxy = _proxy_for(self._base)
        self._trust = _trusted_certificates() if self._base.scheme == "https" else True
        self._session: aiohttp.ClientSession | None = None

    def url(self, path: str, query: Mapping[str, Any], *, beside_v1: bool = False) -> URL:
        base = self._base.raw_path.rstrip("/")
        path = (base.removesuffix("/v1") if beside_v1 else base) + path
        url = self._base.with_path(path, encoded=True, keep_query=True)
        return url.update_query(_query_pairs(query)) if query else url

    async def post(
        self, url: URL, body: Body, headers: Mapping[str, str], *, connect: float
    ) -> aiohttp.ClientResponse:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE, ssl=self._trust),
                # A load balancer's cookie would pin all rollouts to one server.
                cookie_jar=aiohttp.DummyCookieJar(),
                proxy=self._proxy,
            )
        merged = CIMultiDict(_HEADERS)
        for name, value in headers.items():
            merged[name] = value
        timeout = aiohttp.ClientTimeout(connect=connect)
        return await self._session.post(url, data=_Payload(body), headers=merged, timeout=timeout)

    async def close(self) -> None:
        if self._session:
            await self._session.close()


class _Payload(aiohttp.Payload):
    """Joins a body's parts only as it writes them. It can be written again, as after a redirect."""

    _value: Body
    _autoclose = True

    def __init__(self, body: Body) -> None:
        super().__init__(body)
        self._size = sum(map(len, body))

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return b"".join(self._value).decode(encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        # The body goes in one write, since a second could fail on a server's early refusal and hide that.
        body = b"".join(self._value)
        if len(body) > _MOST_BYTES_WITH_HEADERS:
            writer.send_headers()
        await writer.write(body)


def _proxy_for(url: URL) -> str | None:
    """Found once: aiohttp's `trust_env` would read the variables and ~/.netrc in a thread at every call."""
    if url.scheme == "http" and url.host in _LOOPBACK:  # A proxy cannot reach this machine's loopback.
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _trusted_certificates() -> ssl.SSLContext:
    context = ssl.create_default_context()
    # Some builds of Python find no certificates of their own.
    if not {"SSL_CERT_FILE", "SSL_CERT_DIR"} & os.environ.keys():
        import certifi

        context.load_verify_locations(certifi.where())
    return context


def _query_pairs(query: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [
        (name, str(item).lower() if isinstance(item, bool) else str(item))
        for name, value in query.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
