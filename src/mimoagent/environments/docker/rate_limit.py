"""Holds all pulls back while a registry says that there were too many."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from typing import Protocol
from weakref import WeakKeyDictionary

from mimoagent import clock
from mimoagent.environments.docker.client import Reply
from mimoagent.errors import InfraError

log = logging.getLogger(__name__)

# The client gives no code, only the registry's words, which end its complaint.
_TOO_MANY = re.compile(r"toomanyrequests|429 Too Many Requests")
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 60.0
_ADVICE = "Log in with `docker login`, or name a mirror in environment.image_prefix."


class Puller(Protocol):
    """An engine, or whatever else makes pulls that are held back together."""

    outage_timeout: float


class _Hold:
    def __init__(self) -> None:
        self.since: float | None = None
        self.turn = asyncio.Lock()


_holds = WeakKeyDictionary[Puller, _Hold]()


async def wait_out(puller: Puller, fetch: Callable[[], Awaitable[Reply]]) -> Reply:
    """The first reply that is no rate limit. Only one caller asks meanwhile. Raises a fatal error."""
    hold = _holds.setdefault(puller, _Hold())
    while True:
        if hold.since is None:
            if not _refusal(reply := await fetch()):
                return reply
            if hold.since is None:
                hold.since = clock.now()
                log.warning("Pulls are held back: %s %s", _refusal(reply), _ADVICE)
        async with hold.turn:
            pause = _FIRST_PAUSE
            while hold.since is not None:
                await asyncio.sleep(min(pause, left := hold.since + puller.outage_timeout - clock.now()))
                if not (refusal := _refusal(reply := await fetch())):
                    hold.since = None
                    return reply
                if left <= pause:
                    message = f"the registry has refused pulls for {puller.outage_timeout:g} s: {refusal}"
                    raise InfraError(f"{message}\n{_ADVICE}", cause="pull_rate_limited", fatal=True)
                pause = min(2 * pause, _LONGEST_PAUSE)


def _refusal(reply: Reply) -> str:
    """Earlier lines may be the output of a Dockerfile's own commands."""
    last_line = reply.stderr.rpartition("\n")[2]
    return last_line if not reply.ok and _TOO_MANY.search(last_line) else ""
