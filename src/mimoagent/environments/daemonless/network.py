"""A sandbox's network: none, the host's, or one of its own that slirp4netns connects to the outside."""

import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Literal

from mimoagent import clock
from mimoagent.environments.daemonless.programs import bare_environment, require
from mimoagent.environments.stream import ProcessStream
from mimoagent.errors import InfraError

Network = Literal["none", "host", "private"]
SLIRP_RESOLVER = "10.0.2.3"
OTHER_NETWORKS = (
    "Or set environment.block_network to true, or environment.network to host, with which sandboxes share "
    "this machine's ports."
)
_START_TIMEOUT = 120


def require_slirp() -> None:
    require("slirp4netns", f"A private network needs it. {OTHER_NETWORKS}")
    if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
        message = (
            f"a private network needs /dev/net/tun, which you may not open. Ask for it. {OTHER_NETWORKS}"
        )
        raise InfraError(message, cause="engine_unfit", fatal=True)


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
        resolver = "".join([f"nameserver {SLIRP_RESOLVER}\n", *kept])
    return {"hostname": f"{hostname}\n", "hosts": f"{hosts}127.0.1.1\t{hostname}\n", "resolv.conf": resolver}


@contextlib.asynccontextmanager
async def connected(pid: int) -> AsyncIterator[None]:
    """slirp4netns ends with its stdin, and so with us. Raises `OSError`."""
    require_slirp()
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
