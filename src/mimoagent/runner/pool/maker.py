"""What makes a pool's rollouts: a scheduler in this process, or those of Ray's actors."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import get_args

from mimoagent import clock
from mimoagent.environments.waiting import uninterrupted
from mimoagent.models.base import Model
from mimoagent.rollout.hooks import Phase
from mimoagent.rollout.ticket import PAST_DEADLINE, STALE, Ticket
from mimoagent.rollout.unit import Profile, Unit
from mimoagent.runner.options import RunOptions
from mimoagent.runner.pool.site import Weights
from mimoagent.runner.scheduler import Finished, Place, Scheduler

QUEUED = "queued"
STAGES = (QUEUED, *get_args(Phase))


class Maker(ABC):
    """Its coroutines run on the pool's event loop, and its other methods on the trainer's."""

    capacity: int

    @abstractmethod
    async def open(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def check(self, unit: Unit) -> None:
        """Raises `InputError` if its sampling settings are wrong, or it cannot run here."""

    @abstractmethod
    async def make(self, units: list[Unit], place: Place, ticket: Ticket | None) -> list[Finished]:
        """As `Scheduler.run`. A call that is cancelled ends once its sandboxes are gone."""

    @abstractmethod
    async def follow(self, weights: Weights) -> None:
        """Holds or releases the policy's calls, and cuts short the groups that are now stale."""

    @abstractmethod
    def stages(self) -> dict[str, int]:
        """How many rollouts are in each of `STAGES`."""


class LocalMaker(Maker):
    def __init__(self, profiles: list[Profile], options: RunOptions, label: str | None = None) -> None:
        self.scheduler = Scheduler(profiles, options, label)
        self._resources = self.scheduler.resources
        self.capacity = self._resources.limits.capacity
        self._checkers: dict[Profile, Model] = {}
        self._tickets: set[Ticket] = set()

    async def open(self) -> None:
        self.scheduler.expect()
        await self.scheduler.__aenter__()

    async def close(self) -> None:
        await self.scheduler.__aexit__()

    def check(self, unit: Unit) -> None:
        if unit.sampling and (model := unit.profile.config.model):
            # A new view for each check would take a rollout's turn at the keys and the replicas.
            if unit.profile not in self._checkers:
                self._checkers[unit.profile] = self._resources.model(model)
            self._checkers[unit.profile].with_sampling(unit.sampling)

    async def make(self, units: list[Unit], place: Place, ticket: Ticket | None) -> list[Finished]:
        if ticket is None:
            return await self.scheduler.run(units, place)
        self._tickets.add(ticket)
        timer = asyncio.create_task(self._cut_at_deadline(ticket))
        try:
            return await self.scheduler.run(units, place, ticket)
        except asyncio.CancelledError:
            await uninterrupted(self._resources.teardowns_ended())
            raise
        finally:
            timer.cancel()
            self._tickets.remove(ticket)

    async def follow(self, weights: Weights) -> None:
        policy = self._resources.policy
        for ticket in self._tickets:
            if weights.outdate(ticket.oldest_version):
                ticket.cut(STALE)
        policy.version = weights.version
        if weights.is_paused:
            policy.pause()
        else:
            policy.resume()

    def stages(self) -> dict[str, int]:
        return {**self.scheduler.activity().phases, QUEUED: self.scheduler.waiting}

    async def _cut_at_deadline(self, ticket: Ticket) -> None:
        if ticket.deadline is not None:
            await ticket.began.wait()
            with suppress(TimeoutError):
                async with clock.timeout(ticket.deadline, self._resources.policy.seconds_paused):
                    await asyncio.Event().wait()
            ticket.cut(PAST_DEADLINE)
