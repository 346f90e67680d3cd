"""Runs the program that downloads an image, and waits out a registry's rate limit as on Docker."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from mimoagent.environments.daemonless.config import DaemonlessConfig
from mimoagent.environments.daemonless.names import ImageName
from mimoagent.environments.daemonless.programs import failure_of
from mimoagent.environments.daemonless.store import pull_failed

_LOG_LINE = re.compile(r'^time="\S+" level=\w+ msg="(.*)"$', re.MULTILINE)


@dataclass(eq=False)
class _Puller:
    outage_timeout: float


_pullers = WeakKeyDictionary[asyncio.AbstractEventLoop, dict[float, _Puller]]()


async def download(
    name: ImageName, argv: Sequence[str], config: DaemonlessConfig, env: Mapping[bytes, bytes] | None = None
) -> None:
    # Only a run that pulls pays for the import of the Docker backend.
    from mimoagent.environments.docker import rate_limit
    from mimoagent.environments.docker.client import Reply

    async def attempt() -> Reply:
        complaint = await failure_of(argv, config.pull_timeout, env)
        return Reply(complaint is None, "", complaint or "")

    known = _pullers.setdefault(asyncio.get_running_loop(), {})
    puller = known.setdefault(config.outage_timeout, _Puller(config.outage_timeout))
    if not (reply := await rate_limit.wait_out(puller, attempt)).ok:
        raise pull_failed(name, _LOG_LINE.sub(r"\1", reply.complaint))
