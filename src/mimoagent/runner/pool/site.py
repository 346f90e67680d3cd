"""What a pool needs of the place where its groups are made: this process, or a service."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from mimoagent.rollout.ticket import Ticket
from mimoagent.runner.pool.groups import Group
from mimoagent.runner.pool.home import Job
from mimoagent.runner.pool.orders import Order

SECONDS_PAUSED = "seconds/paused"


@dataclass(frozen=True, slots=True)
class Weights:
    """What the trainer has last said of the policy."""

    version: int = 0
    is_paused: bool = False
    max_staleness: int | None = None

    def outdate(self, oldest: int | None) -> bool:
        """Whether a group whose oldest version is this one is stale."""
        if oldest is None or self.max_staleness is None:
            return False
        return self.version - oldest > self.max_staleness


@dataclass(frozen=True, slots=True)
class Started:
    task_id: str
    job: Job[Group]
    ticket: Ticket


class Site(ABC):
    """Its methods are called on the trainer's event loop."""

    capacity: int
    """How many unfinished rollouts keep it busy."""
    first_request = 0

    @property
    @abstractmethod
    def weights(self) -> Weights: ...

    @abstractmethod
    async def open(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def start(self, order: Order) -> Started:
        """Raises `InputError` if it can tell at once that the order cannot run."""

    @abstractmethod
    async def pause(self) -> None: ...

    @abstractmethod
    async def resume(self, version: int | None) -> None:
        """Also cuts short what `version` makes stale."""

    @abstractmethod
    def activity(self) -> dict[str, float]:
        """How many rollouts are queued and in each phase, and the length of all pauses since `open`."""
