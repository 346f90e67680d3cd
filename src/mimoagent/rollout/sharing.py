"""Lets those who need the same work at the same time have it done once."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

from mimoagent.environments.waiting import uninterrupted

T = TypeVar("T")


class SharedWork(Generic[T]):
    """Nothing is remembered once it is done, and work that nobody waits for any more is cancelled."""

    def __init__(self) -> None:
        self._running: dict[Hashable, asyncio.Task[T]] = {}
        self._waiters = Counter[asyncio.Task[T]]()

    async def share(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        task = self._running.get(key)
        if task is None or task.done():
            task = self._running[key] = asyncio.create_task(work())
        self._waiters[task] += 1
        try:
            return await asyncio.shield(task)
        finally:
            self._waiters[task] -= 1
            if not self._waiters[task]:
                del self._waiters[task]
                if self._running.get(key) is task:
                    del self._running[key]
                if task.cancel():
                    await uninterrupted(asyncio.wait([task]))
