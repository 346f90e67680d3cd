"""Waits that neither cancellation nor a standstill of this process can cut short."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from mimoagent import clock

T = TypeVar("T")


async def wait_at_most(seconds: float | None, future: asyncio.Future[Any]) -> None:
    """Returns when `future` is done or the time is up, and never cancels it."""
    if future.done():
        return
    waiter = asyncio.get_running_loop().create_future()

    def wake(_: object = None) -> None:
        if not waiter.done():
            waiter.set_result(None)

    # Every command waits here, and `asyncio.wait` inside a `timeout` would cost several times as much.
    future.add_done_callback(wake)
    countdown = None if seconds is None else clock.Countdown(seconds, wake)
    try:
        await waiter
    finally:
        future.remove_done_callback(wake)
        if countdown:
            countdown.cancel()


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
