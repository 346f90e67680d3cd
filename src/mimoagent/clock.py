"""Time without the moments in which this process stood still.

A stopped process, a blocked event loop or a starved processor is not the policy's doing. So every limit
that can change a reward or a message is measured on this clock.
"""

import asyncio
import contextlib
import contextvars
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterator

_BEAT = 0.25
_TOLERATED_DELAY = 0.25
_SECONDS_TO_CATCH_UP = 1.0
MOST_STRETCH = 5
"""How many times its length a limit may last under `stretched_by`."""


class _Pulse:
    """A timer that beats on one event loop. However late a beat comes, that long the loop stood still."""

    def __init__(self) -> None:
        self._lost = self._latest = 0.0
        self._schedule()

    def lost(self) -> float:
        return self._lost + max(0.0, time.monotonic() - self._due - _TOLERATED_DELAY)

    def now(self) -> float:
        # While the loop is late, the gap between two readings of the system's clock would set this one back.
        self._latest = max(self._latest, time.monotonic() - self.lost())
        return self._latest

    def _beat(self) -> None:
        self._lost = self.lost()
        self._schedule()

    def _schedule(self) -> None:
        self._due = time.monotonic() + _BEAT
        asyncio.get_running_loop().call_later(_BEAT, self._beat, context=contextvars.Context())


_starved = contextvars.ContextVar[Callable[[], float]]("starved", default=float)
_pulses = weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Pulse]()


def _pulse() -> _Pulse:
    loop = asyncio.get_running_loop()
    if loop not in _pulses:
        _pulses[loop] = _Pulse()
    return _pulses[loop]


def stood_still() -> float:
    """The seconds that the running event loop has lost since this module first saw it."""
    return _pulse().lost()


def now() -> float:
    """Like `time.monotonic`, but comparable only within one event loop."""
    return _pulse().now()


@contextlib.contextmanager
def stretched_by(starved: Callable[[], float]) -> Iterator[None]:
    """Each `timeout` that begins in this block lasts longer by as much as `starved()` grows."""
    token = _starved.set(starved)
    try:
        yield
    finally:
        _starved.reset(token)


@contextlib.asynccontextmanager
async def timeout(seconds: float | None, excused: Callable[[], float] = float) -> AsyncIterator[None]:
    """Like `asyncio.timeout` on this clock, and longer by as much as `excused()` grows meanwhile."""
    if seconds is None:
        yield
        return
    loop, lost_before = asyncio.get_running_loop(), stood_still()
    end, starved = now() + seconds - excused(), _starved.get()
    starved_before, most_starved = starved(), seconds * (MOST_STRETCH - 1)

    def left() -> float:
        return end + excused() + min(starved() - starved_before, most_starved) - now()

    def expire() -> None:
        # An answer may have arrived while the loop stood still, so it gets time to be read.
        limit.reschedule(loop.time() + min(stood_still() - lost_before, _SECONDS_TO_CATCH_UP))

    async with asyncio.timeout(None) as limit:
        countdown = _Countdown(loop, seconds, left, expire)
        try:
            yield
        finally:
            countdown.timer.cancel()


class _Countdown:
    """Calls `expire` once no time is `left`.

    A function that schedules itself would be a reference cycle, and each model call would leave two of them
    for the garbage collector.
    """

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        seconds: float,
        left: Callable[[], float],
        expire: Callable[[], None],
    ) -> None:
        self._loop, self._left, self._expire = loop, left, expire
        self.timer = loop.call_later(seconds, self._check)

    def _check(self) -> None:
        if (left := self._left()) > 0:
            self.timer = self._loop.call_later(max(left, 0.05), self._check)
        else:
            self._expire()
