"""A sandbox's network: none, the host's, or one of its own that slirp4netns connects to the outside."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Literal

from mimoagent import clock
from mimoagent.environments.daemonless.programs import bare_environment
from mimoagent.environments.stream import ProcessStream

Network = Literal["none", "host", "private"]
_SLIRP_RESOLVER = "nameserver 10.0.2.3\n"
_START_TIMEOUT = 120


def etc_files(network: Network, hostname: str) -> dict[str, str]:
    """What Docker too supplies in place of the image's."""
    hosts = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"
    resolver = ""
    if network != "none":
        with contextlib.suppress(OSError):
            resolver = Path("/etc/resolv.conf").read_text(errors="replace")
    if network == "private":
        # The host's own name server may be on its loopback, so slirp4netns passes the questions on.
        kept = [line for line in resolver.splitlines(keepends=True) if line.startswith(("search", "options"))]
        resolver = "".join([_SLIRP_RESOLVER, *kept])
    return {"hostname": f"{hostname}\n", "hosts": f"{hosts}127.0.1.1\t{hostname}\n", "resolv.conf": resolver}


@contextlib.asynccontextmanager
async def connected(pid: int) -> AsyncIterator[None]:
    """slirp4netns ends with its stdin, and so with us. Raises `OSError`."""
    options = ["--configure", "--mtu=65520", "--disable-host-loopback", "--exit-fd=0", "--ready-fd=3"]
    argv = ["/bin/sh", "-c", 'exec "$@" 3>&1 >/dev/null', "sh", "slirp4netns", *options, str(pid), "tap0"]
    slirp = ProcessStream(argv, env=bare_environment())
    try:
        async with clock.timeout(_START_TIMEOUT):
            if not await slirp.read():
                await slirp.close()
                raise OSError(f"slirp4netns failed: {slirp.stderr}")
        yield
    finally:
        slirp.process.kill()
        await slirp.close()
