"""Getting a sandbox from a service that may be busy or away, and never losing track of one."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, TypeVar

from mimoagent import clock
from mimoagent.environments.waiting import wait_at_most
from mimoagent.errors import InfraError

T = TypeVar("T")

BRIEFLY = 5
"""Seconds to wait for a service when no rollout's work is at stake."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 15.0
_SETTLE_TIMEOUT = 30


class BusyError(OSError):
    """The service answers, and has no room just now."""


async def wait_out(service: str, seconds: float, attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeats an attempt that raises `OSError`. A service that stays away stops the run."""
    pause, deadline = _FIRST_PAUSE, None
    while True:
        try:
            return await attempt()
        except OSError as error:
            deadline = deadline or clock.now() + seconds
            if clock.now() >= deadline:
                if isinstance(error, BusyError):
                    raise InfraError(
                        f"{service} had no room for {seconds} s: {error}", cause="no_capacity"
                    ) from None
                message = f"{service} was not reached for {seconds} s: {error}"
                raise InfraError(message, cause="engine_lost", fatal=True) from None
        await asyncio.sleep(pause * random.uniform(0.5, 1))
        pause = min(2 * pause, _LONGEST_PAUSE)


class Creation(Generic[T]):
    """A request that goes on when its caller is cancelled, so that what it makes can still be removed."""

    def __init__(self) -> None:
        self._request: asyncio.Task[T] | None = None

    @property
    def made(self) -> T:
        if not (self._request and self._request.done()):
            raise InfraError("the sandbox is not running", cause="sandbox_stopped")
        return self._request.result()

    async def run(self, request: Coroutine[Any, Any, T]) -> T:
        self._request = asyncio.create_task(request)
        await asyncio.wait([self._request])
        return self.made

    async def settle(self) -> T | None:
        """What was made, if anything."""
        if not (request := self._request):
            return None
        await wait_at_most(_SETTLE_TIMEOUT, request)
        request.cancel()
        await asyncio.wait([request])
        return None if request.cancelled() or request.exception() else request.result()
