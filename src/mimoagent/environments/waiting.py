"""Waits that cancellation cannot cut short, and timeouts that an outage does not use up."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


async def uninterrupted(work: Coroutine[Any, Any, T]) -> T:
    """Finishes `work` however often the caller is cancelled, and only then passes the cancellation on."""
    task = asyncio.ensure_future(work)
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation from (None if task.cancelled() else task.exception())
    return task.result()


@contextlib.asynccontextmanager
async def timeout_without(seconds: float, excused: Callable[[], float]) -> AsyncIterator[None]:
    """Like `asyncio.timeout`, but longer by as much as `excused()` grows meanwhile."""
    loop = asyncio.get_running_loop()
    end = loop.time() + seconds - excused()
    timer: asyncio.TimerHandle

    def check() -> None:
        nonlocal timer
        if (left := end + excused() - loop.time()) > 0:
            timer = loop.call_later(max(left, 0.05), check)
        else:
            limit.reschedule(loop.time())

    async with asyncio.timeout(None) as limit:
        timer = loop.call_later(seconds, check)
        try:
            yield
        finally:
            timer.cancel()
