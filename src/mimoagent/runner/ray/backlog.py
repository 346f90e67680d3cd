"""The one queue from which every actor takes a request whenever it has room for it."""

import asyncio
from collections import Counter, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from mimoagent.rollout.unit import Unit

MOST_LOSSES = 3
"""A request that was on so many actors when they died may be what kills them, and is given up."""


@dataclass(frozen=True, slots=True)
class Request:
    """One rollout, or a whole group if a reward compares its rollouts."""

    units: list[Unit]

    @property
    def id(self) -> str:
        return self.units[0].id


class Backlog:
    def __init__(self, requests: Sequence[Request], *, actors: int, workers: int, capacity: int) -> None:
        self.losses = Counter[str]()
        self._waiting = deque(requests)
        self._suspects = deque[Request]()
        """Those on their last try. They go to different actors, so that one cannot take the others along."""
        self._workers, self._capacity, self._all_workers = workers, capacity, actors * workers
        self._changed = asyncio.Event()

    async def take(self, held: Collection[str]) -> Request:
        """The next request for an actor that holds these. Call `wake` when it lets go of one."""
        while (request := self._next(held)) is None:
            self._changed.clear()
            await self._changed.wait()
        return request

    def wake(self) -> None:
        self._changed.set()

    def put_back(self, requests: Sequence[Request]) -> list[Request]:
        """Takes back what a dead actor held, and returns those that are given up."""
        for request in reversed(requests):
            self.losses[request.id] += 1
            if self.losses[request.id] < MOST_LOSSES:
                (self._suspects if self._is_suspect(request.id) else self._waiting).appendleft(request)
        self.wake()
        return [request for request in requests if self.losses[request.id] >= MOST_LOSSES]

    def _next(self, held: Collection[str]) -> Request | None:
        # In the last round, one that was started ahead would wait on a busy actor while another is idle.
        room = self._capacity if len(self._waiting) > self._all_workers else self._workers
        if len(held) >= room:
            return None
        if self._suspects and not any(map(self._is_suspect, held)):
            return self._suspects.popleft()
        return self._waiting.popleft() if self._waiting else None

    def _is_suspect(self, request_id: str) -> bool:
        return self.losses[request_id] == MOST_LOSSES - 1
