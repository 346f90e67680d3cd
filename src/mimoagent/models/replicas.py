"""Servers of the same model. A rollout keeps to one, whose prefix cache has its history, until it fails."""

import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from mimoagent import clock
from mimoagent.models.failures import Failure, Kind
from mimoagent.models.transport import Transport

log = logging.getLogger(__name__)
T = TypeVar("T")

_GONE = (Kind.UNREACHABLE, Kind.NOT_FOUND)
_AILING = (Kind.BUSY, Kind.SERVER_ERROR, Kind.BROKEN_REPLY)
_FAILURES_TO_LEAVE_AN_AILING_ONE = 2
_SECONDS_SHUNNED = 30.0


@dataclass(eq=False, slots=True)
class Replica:
    transport: Transport
    shunned_until: float = 0.0


class Replicas:
    def __init__(self, transports: Iterable[Transport]) -> None:
        self.all = [Replica(transport) for transport in transports]
        self._turns = deque(self.all)

    def take(self, but: Iterable[Replica] = ()) -> Replica | None:
        """The next in turn that has not failed lately, else the one that failed longest ago."""
        now = clock.now()
        others = [replica for replica in self._turns if replica not in but]
        chosen = min(others, key=lambda replica: max(replica.shunned_until, now), default=None)
        if chosen:
            self._turns.remove(chosen)
            self._turns.append(chosen)
        return chosen


class Route:
    """One rollout's way to the replicas."""

    def __init__(self, replicas: Replicas) -> None:
        self._replicas = replicas
        self._current: Replica | None = None
        self._failures = 0

    async def send(self, exchange: Callable[[Transport], Awaitable[T]]) -> tuple[T, float]:
        """One try, and the seconds that it lost on replicas that are gone: it passes over those."""
        started, lost, tried = clock.now(), 0.0, list[Replica]()
        while True:
            replica = self._current = self._current or self._replicas.take()
            assert replica is not None
            try:
                result = await exchange(replica.transport)
            except Failure as failure:
                tried.append(replica)
                if not (self._leave(replica, failure.kind, tried) and failure.kind in _GONE):
                    raise
                lost = clock.now() - started
            else:
                self._failures, replica.shunned_until = 0, 0.0
                return result, lost

    def _leave(self, replica: Replica, kind: Kind, tried: list[Replica]) -> bool:
        """Whether the rollout is now on a replica that this try has not been to."""
        # Another call of this rollout has already moved it to a new replica.
        if replica is not self._current:
            return self._current not in tried
        self._failures += kind in _AILING
        if kind not in _GONE and self._failures < _FAILURES_TO_LEAVE_AN_AILING_ONE:
            return False
        replica.shunned_until = clock.now() + _SECONDS_SHUNNED
        if (other := self._replicas.take(but=tried)) is None:
            return False
        log.warning("%s failed (%s); moving to %s", replica.transport.name, kind.value, other.transport.name)
        self._current, self._failures = other, 0
        return True
