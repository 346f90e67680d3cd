"""Time without the moments in which this process stood still.

A stopped process, a blocked event loop or a starved processor is not the policy's doing. So every limit
that can change a reward or a message is measured on this clock.
"""

import asyncio
import contextlib
import contextvars
import math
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
        self._lost, self._late_from = 0.0, math.inf
        self._beat()

    def lost(self) -> float:
        return self._lost + max(0.0, time.monotonic() - self._late_from)

    def now(self) -> float:
        return min(time.monotonic(), self._late_from) - self._lost

    def _beat(self) -> None:
        self._lost = self.lost()
        self._late_from = time.monotonic() + _BEAT + _TOLERATED_DELAY
        asyncio.get_running_loop().call_later(_BEAT, self._beat, context=contextvars.Context())


_starved = contextvars.ContextVar[Callable[[], float]]("starved", default=float)
_pulses = weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Pulse]()


def _pulse() -> _Pulse:
    loop = asyncio.get_running_loop()
    return _pulses.get(loop) or _pulses.setdefault(loop, _Pulse())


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
    async with asyncio.timeout(None) as limit:
        countdown = Countdown(seconds, lambda: limit.reschedule(0), excused)
        try:
            yield
        finally:
            countdown.cancel()


class Countdown:
    """Calls `expire` when a `timeout` of these seconds would end, unless it is cancelled first."""

    def __init__(
        self, seconds: float, expire: Callable[[], None], excused: Callable[[], float] = float
    ) -> None:
        self._pulse, self._starved = _pulse(), _starved.get()
        self._expire, self._excused = expire, excused
        self._lost_before, self._end = self._pulse.lost(), self._pulse.now() + seconds - excused()
        self._starved_before, self._most_starved = self._starved(), seconds * (MOST_STRETCH - 1)
        self._timer = asyncio.get_running_loop().call_later(seconds, self._check)

    def cancel(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        call_later = asyncio.get_running_loop().call_later
        stretch = min(self._starved() - self._starved_before, self._most_starved)
        if (left := self._end + self._excused() + stretch - self._pulse.now()) > 0:
            self._timer = call_later(max(left, 0.05), self._check)
        else:
            # An answer may have arrived while the loop stood still, so it gets time to be read.
            lost = self._pulse.lost() - self._lost_before
            self._timer = call_later(min(lost, _SECONDS_TO_CATCH_UP), self._expire)
