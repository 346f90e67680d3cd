"""A sandbox ends itself unless its owner keeps saying that it is alive."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from mimoagent import clock
from mimoagent.environments.pool import SHELL
from mimoagent.environments.remote.scripts import RefusedError
from mimoagent.errors import InfraError, MimoagentError, SandboxWreckedError

log = logging.getLogger(__name__)
T = TypeVar("T")

# As PID 1 it reaps orphans, and no signal from inside can end it. It goes by the clock, since a command
# can kill its `sleep`.
_HOLDER = """: mimoagent-lease
trap : INT; trap 'end=' USR1; end=
while IFS=. read -r now _ </proc/uptime; left=$((${end:=$((now + $0))} - now)); [ $left -gt 0 ]; do
    sleep $left & wait $! || kill -9 $!
done 2>/dev/null"""
RENEW = """renewed=false
for p in /proc/[0-9]*; do
    read -r line <$p/cmdline
    case $line in *'-c: mimoagent-lease') kill -USR1 ${p#/proc/} && renewed=true ;; esac
done 2>/dev/null
$renewed"""
_RENEWALS_PER_LEASE = 4
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
_REFUSALS = 3


def holder_argv(seconds: int) -> list[str]:
    return [SHELL, "-c", _HOLDER, str(seconds)]


class Outages:
    """A stopwatch that runs while at least one wait for the sandbox does."""

    def __init__(self) -> None:
        self._waits = 0
        self._past = self._since = 0.0

    @property
    def seconds(self) -> float:
        return self._past + (clock.now() - self._since if self._waits else 0)

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        self._past, self._since = self.seconds, clock.now()
        self._waits += 1
        try:
            yield
        finally:
            self._past, self._since = self.seconds, clock.now()
            self._waits -= 1


class Lease:
    """The owner's side. It takes the sandbox for ended once no renewal has got through for `seconds`.

    This is the one limit in real time: the sandbox cannot tell an owner that stands still from a dead one,
    and its end must then not be taken for the agent's doing.
    """

    def __init__(self, seconds: int, renew: Callable[[], Awaitable[None]]) -> None:
        self._seconds = seconds
        self._renew = renew
        self.outages = Outages()
        self._ends = float("inf")
        self._failure: OSError | None = None
        self._refusal: RefusedError | None = None
        """Why the sandbox, though it was reached, has not taken a renewal."""
        self._loss: MimoagentError | None = None
        self._renewing: asyncio.Task[None] | None = None

    def begin(self) -> None:
        self._ends = time.monotonic() + self._seconds
        self._renewing = asyncio.create_task(self._keep_renewing())

    async def end(self) -> None:
        if self._renewing:
            self._renewing.cancel()
            await asyncio.wait([self._renewing])

    def verdict(self) -> MimoagentError | None:
        """The error for a lease that has run out."""
        if time.monotonic() < self._ends:
            return None
        why = f": {self._failure}" if self._failure else ""
        message = f"the sandbox's lease ran out, as it was not reached for {self._seconds} s{why}"
        return self.blame(self._loss or InfraError(message, cause="lease_expired"))

    def blame(self, error: MimoagentError) -> MimoagentError:
        """Turns an expired lease into a wreck if the sandbox itself refused the renewal.

        Otherwise an agent could have its rollout run again by breaking renewals.
        """
        if self._refusal and isinstance(error, InfraError) and error.cause == "lease_expired":
            return SandboxWreckedError(f"the sandbox is too broken to renew its lease: {self._refusal}")
        return error

    async def persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Tries until the sandbox is reached. Raises `RefusedError`, or the error of a lost sandbox."""
        pause, refusals = _FIRST_PAUSE, 0
        failed = False
        while not (error := self.verdict()):
            try:
                with self.outages.counting() if failed else contextlib.nullcontext():
                    return await attempt()
            except InfraError as loss:
                raise self.blame(loss) from None
            except OSError as failure:
                log.debug("The sandbox was not reached: %r", failure)
                self._failure, failed = failure, True
                if (refusals := refusals + isinstance(failure, RefusedError)) == _REFUSALS:
                    raise
            with self.outages.counting():
                await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE)
        raise error

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(self._seconds / _RENEWALS_PER_LEASE * random.uniform(0.8, 1))
            try:
                await self.persist(self._renew_once)
            except RefusedError as refusal:
                self._refusal = refusal
            except MimoagentError as loss:
                self._loss = loss
                return

    async def _renew_once(self) -> None:
        asked = time.monotonic()
        await self._renew()
        self._ends, self._failure, self._refusal = asked + self._seconds, None, None
