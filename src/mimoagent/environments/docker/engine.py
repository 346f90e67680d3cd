"""Whether the engine answers, and how long it has not. All sandboxes of one event loop share this."""

import asyncio
import contextlib
import logging
import math
import os
from collections.abc import AsyncIterator, Callable
from weakref import WeakKeyDictionary

from mimoagent import clock
from mimoagent.environments.docker.client import Client, Reply
from mimoagent.environments.docker.config import DockerConfig
from mimoagent.errors import InfraError

log = logging.getLogger(__name__)

_QUIET = 3.0
"""An engine that owes an answer and has sent nothing for this many seconds is asked whether it is there."""
_SLOWEST_ANSWER = 5.0
_PAUSE = 1.0

Address = tuple[str | None, ...]
_engines = WeakKeyDictionary[asyncio.AbstractEventLoop, dict[tuple[Address, float], "Engine"]]()
_have_answered: set[Address] = set()


class Engine:
    def __init__(self, client: Client, address: Address, outage_timeout: float) -> None:
        self.client = client
        self.address = address
        self.outage_timeout = outage_timeout
        self.refusals = 0
        """How often it has been asked whether it is there, and was not."""
        self.unanswered: set[object] = set()
        """The streams that wait for an answer. Without any, its silence costs nobody anything."""
        self._heard = clock.now()
        self._asked = math.inf
        self._past_outages = 0.0
        self._down_since: float | None = None
        self._gave_up = (-math.inf, "")
        self._asking = asyncio.Lock()
        self._watchers = 0
        self._watch: asyncio.Task[None]

    @classmethod
    def of(cls, config: DockerConfig) -> "Engine":
        address = (config.executable, *map(os.environ.get, ("DOCKER_HOST", "DOCKER_CONTEXT")))
        known = _engines.setdefault(asyncio.get_running_loop(), {})
        if (key := (address, config.outage_timeout)) not in known:
            known[key] = cls(Client(config.executable), *key)
        return known[key]

    @property
    def variables(self) -> dict[str, str]:
        """Those with which another process reaches it."""
        return {name: value for name, value in os.environ.items() if name.startswith("DOCKER_")}

    @property
    def outage(self) -> float:
        """Seconds in which the engine gave no sign of life although it was asked for one."""
        since, now = max(self._asked, self._heard), clock.now()
        silence = now - max(self._heard, since - _QUIET) if now - since > _SLOWEST_ANSWER else 0
        return self._past_outages + min(silence, self.outage_timeout)

    def note_life(self) -> None:
        self._past_outages, self._heard = self.outage, clock.now()
        _have_answered.add(self.address)

    async def call(
        self, *arguments: str, timeout: float = 60, progress: Callable[[bytes], None] | None = None
    ) -> Reply:
        """A call that is made again if it failed because the engine was away."""
        while True:
            refusals = self.refusals
            if (reply := await self.client.call(*arguments, timeout=timeout, progress=progress)).ok:
                self.note_life()
                return reply
            await self.require()
            if self.refusals == refusals:
                return reply

    async def require(self) -> None:
        """Returns once the engine answers. Raises a fatal error after `outage_timeout`.

        One that has never answered is not waited for, since the config is more likely wrong.
        """
        wanted = clock.now()
        async with self._asking:
            if self._gave_up[0] < wanted:
                self._asked = clock.now()
                try:
                    if (complaint := await self._ask_until_answered()) is None:
                        return
                    self._gave_up = (clock.now(), complaint)
                finally:
                    self._past_outages, self._asked = self.outage, math.inf
        known = self.address in _have_answered
        waited = f" for {self.outage_timeout:g} s (environment.outage_timeout)" if known else ""
        raise InfraError(
            f"the Docker engine does not answer{waited}: {self._gave_up[1]}\n"
            f"Start it, or correct DOCKER_HOST, until `{self.client.executable} version` works.",
            cause="engine_lost",
            fatal=True,
        )

    @contextlib.asynccontextmanager
    async def watched(self) -> AsyncIterator[None]:
        """Keeps `outage` true. A frozen engine breaks no stream, so only asking shows it."""
        self._watchers += 1
        if self._watchers == 1:
            self._watch = asyncio.create_task(self._ask_when_quiet())
        try:
            yield
        finally:
            self._watchers -= 1
            if not self._watchers:
                self._watch.cancel()
                await asyncio.wait([self._watch])

    async def _ask_when_quiet(self) -> None:
        while True:
            await asyncio.sleep(max(self._heard + _QUIET - clock.now(), _PAUSE))
            if self.unanswered and clock.now() - self._heard >= _QUIET:
                with contextlib.suppress(InfraError):  # Each sandbox meets the error for itself.
                    await self.require()

    async def _ask_until_answered(self) -> str | None:
        """The last complaint, if it gave up."""
        limit = self.outage_timeout if self.address in _have_answered else 0
        while not (reply := await self.client.call("version", timeout=30)).ok:
            self.refusals += 1
            if self._down_since is None:
                self._down_since = self._asked
                if limit:
                    log.warning("The Docker engine does not answer. Waiting for it for up to %g s.", limit)
            if clock.now() - self._down_since >= limit:
                self._asked = math.inf  # From now on deadlines run again, so that every wait ends.
                return reply.complaint
            await asyncio.sleep(_PAUSE)
        self._down_since = None
        self.note_life()
        return None
