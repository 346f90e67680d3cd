"""The event loop on which a pool's rollouts run: its caller's, or one on a thread of its own."""

import asyncio
import contextvars
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from mimoagent import clock
from mimoagent.environments.waiting import uninterrupted

T = TypeVar("T")


class Job(Generic[T]):
    """A task on another loop. It starts at once, even if its caller blocks before it next awaits."""

    def __init__(self, loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> None:
        ended: Future[None] = Future()
        self.ended = asyncio.wrap_future(ended)
        """Done once the task is, however that came about. Never cancel it."""
        self._loop = loop

        def begin() -> None:
            self._task = loop.create_task(work)
            self._task.add_done_callback(end)

        def end(task: asyncio.Task[T]) -> None:
            if not task.cancelled():
                task.exception()  # Asyncio would complain of an error that a cancelled request never gives.
            ended.set_result(None)

        loop.call_soon_threadsafe(begin, context=contextvars.copy_context())

    def cancel(self) -> None:
        if not self.ended.done():
            self._loop.call_soon_threadsafe(lambda: self._task.cancelling() or self._task.cancel())

    @property
    def has_result(self) -> bool:
        return self.ended.done() and not self._task.cancelled() and self._task.exception() is None

    def result(self) -> T:
        return self._task.result()

    async def wait(self) -> T:
        """Cancelling the call cancels the task, and still waits for its end."""
        try:
            await asyncio.shield(self.ended)
        except asyncio.CancelledError:
            self.cancel()
            await uninterrupted(asyncio.wait([self.ended]))
            raise
        return self.result()


class Home:
    def __init__(self, *, own_thread: bool) -> None:
        self._loop = asyncio.get_running_loop()
        self._stopped: Future[None] | None = None
        if own_thread:
            # The clock's beat keeps the caller's loop awake, in case a plug-in sets one of its events.
            clock.now()
            self._loop, self._stopped = asyncio.new_event_loop(), Future()
            threading.Thread(target=self._serve, args=[self._stopped], name="mimoagent", daemon=True).start()

    def start(self, work: Coroutine[Any, Any, T]) -> Job[T]:
        return Job(self._loop, work)

    async def close(self) -> None:
        if self._stopped:
            self._loop.call_soon_threadsafe(self._loop.stop)
            await asyncio.wrap_future(self._stopped)

    def _serve(self, stopped: Future[None]) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop):
                self._loop.run_forever()
        finally:
            stopped.set_result(None)
