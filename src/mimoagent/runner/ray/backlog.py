"""The one queue from which every actor takes a request whenever it has room for it."""

import asyncio
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from mimoagent.rollout.ticket import Ticket
from mimoagent.rollout.unit import Unit

MOST_LOSSES = 3
"""A request that was on so many actors when they died may be what kills them, and is given up."""


@dataclass(eq=False, slots=True)
class Request:
    """One rollout, or a whole group if it is a pool's or a reward compares its rollouts."""

    units: list[Unit]
    ticket: Ticket | None = None
    """A pool's. It follows the ticket on the actor, as that reports."""
    losses: int = 0

    @property
    def id(self) -> str:
        first = self.units[0]
        return first.id if self.ticket is None else str(first.request)

    @property
    def unfinished(self) -> int:
        return self.ticket.unfinished if self.ticket else len(self.units)

    @property
    def is_suspect(self) -> bool:
        return self.losses == MOST_LOSSES - 1


class Backlog:
    """`workers` and `capacity` are an actor's. Without `requests` it is a pool's, and has no last round."""

    def __init__(
        self, requests: Sequence[Request] | None, *, actors: int, workers: int, capacity: int
    ) -> None:
        self._waiting, self._is_endless = deque(requests or ()), requests is None
        self._suspects = deque[Request]()
        """Those on their last try. They go to different actors, so that one cannot take the others along."""
        self._workers, self._capacity, self._all_workers = workers, capacity, actors * workers
        self._takers: dict[int, Collection[Request]] = {}
        self._changed = asyncio.Event()

    @property
    def rollouts(self) -> int:
        """Those that wait. Another thread may ask, so the queues are copied first."""
        return _load([*self._waiting.copy(), *self._suspects.copy()])

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def add(self, request: Request) -> None:
        self._waiting.append(request)
        self.wake()

    def discard(self, request: Request) -> None:
        for queue in (self._waiting, self._suspects):
            if request in queue:
                queue.remove(request)

    def drain(self) -> int:
        """Drops those that wait for their first or second try, and gives the number of their rollouts."""
        rollouts = _load(self._waiting)
        self._waiting.clear()
        return rollouts

    async def take(self, held: Collection[Request]) -> Request:
        """The next request for an actor that holds these. Call `wake` when it has fewer rollouts."""
        self._takers[id(held)] = held
        try:
            while (request := self._next(held)) is None:
                self._changed.clear()
                await self._changed.wait()
            return request
        finally:
            del self._takers[id(held)]
            if self._is_endless:  # Another actor may now be the least busy.
                self.wake()

    def wake(self) -> None:
        self._changed.set()

    def put_back(self, requests: Sequence[Request]) -> list[Request]:
        """Takes back what a dead actor held, and returns those that are given up."""
        for request in reversed(requests):
            request.losses += 1
            if request.ticket:
                request.ticket.unfinished = len(request.units)
            if request.losses < MOST_LOSSES:
                (self._suspects if request.is_suspect else self._waiting).appendleft(request)
        self.wake()
        return [request for request in requests if request.losses >= MOST_LOSSES]

    def _next(self, held: Collection[Request]) -> Request | None:
        load = _load(held)
        if load >= (self._workers if self._is_last_round() else self._capacity):
            return None
        if self._suspects and not any(request.is_suspect for request in held):
            return self._suspects.popleft()
        if not self._waiting or (self._is_endless and load > min(map(_load, self._takers.values()))):
            return None
        return self._waiting.popleft()

    def _is_last_round(self) -> bool:
        """Then a rollout that was started ahead would wait on a busy actor while another is idle."""
        if self._is_endless or len(self._waiting) > self._all_workers:
            return False
        return _load(self._waiting) <= self._all_workers


def _load(requests: Collection[Request]) -> int:
    return sum(request.unfinished for request in requests)
