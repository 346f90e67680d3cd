"""The one queue from which every actor takes a unit whenever it has room for it."""

import asyncio
from collections import Counter, deque
from collections.abc import Collection, Sequence

from mimoagent.rollout.unit import Unit

MOST_LOSSES = 3
"""A unit that was on so many actors when they died may be what kills them, and is given up."""


class Backlog:
    def __init__(self, units: Sequence[Unit], *, actors: int, workers: int, capacity: int) -> None:
        self.losses = Counter[str]()
        self._waiting = deque(units)
        self._suspects = deque[Unit]()
        """Those on their last try. They go to different actors, so that one cannot take the others along."""
        self._workers, self._capacity, self._all_workers = workers, capacity, actors * workers
        self._changed = asyncio.Event()

    async def take(self, held: Collection[str]) -> Unit:
        """The next unit for an actor that holds these. Call `wake` when it lets go of one."""
        while (unit := self._next(held)) is None:
            self._changed.clear()
            await self._changed.wait()
        return unit

    def wake(self) -> None:
        self._changed.set()

    def put_back(self, units: Sequence[Unit]) -> list[Unit]:
        """Takes back what a dead actor held, and returns those that are given up."""
        for unit in reversed(units):
            self.losses[unit.id] += 1
            if self.losses[unit.id] < MOST_LOSSES:
                (self._suspects if self._is_suspect(unit.id) else self._waiting).appendleft(unit)
        self.wake()
        return [unit for unit in units if self.losses[unit.id] >= MOST_LOSSES]

    def _next(self, held: Collection[str]) -> Unit | None:
        # In the last round, a unit that was started ahead would wait on a busy actor while another is idle.
        room = self._capacity if len(self._waiting) > self._all_workers else self._workers
        if len(held) >= room:
            return None
        if self._suspects and not any(map(self._is_suspect, held)):
            return self._suspects.popleft()
        return self._waiting.popleft() if self._waiting else None

    def _is_suspect(self, unit_id: str) -> bool:
        return self.losses[unit_id] == MOST_LOSSES - 1
