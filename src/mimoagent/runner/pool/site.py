"""Where a pool's groups are made. `LocalSite` makes them with a scheduler in this process."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from mimoagent import clock
from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import InputError
from mimoagent.rollout.hooks import Phase
from mimoagent.rollout.logs import masking, routing
from mimoagent.rollout.preflight import check_units, template_slips
from mimoagent.rollout.ticket import PAST_DEADLINE, STALE, Ticket
from mimoagent.rollout.unit import Profile, Unit
from mimoagent.runner.options import RunOptions
from mimoagent.runner.pool.groups import Group, assemble
from mimoagent.runner.pool.home import Home, Job
from mimoagent.runner.pool.orders import Order
from mimoagent.runner.pool.tally import Tally
from mimoagent.runner.scheduler import Scheduler
from mimoagent.store import layout
from mimoagent.store.directory import RunDirectory
from mimoagent.trajectory.storage import Folder

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Started:
    job: Job[Group]
    ticket: Ticket


class Site(ABC):
    """Its methods are called on the trainer's event loop."""

    capacity: int
    """How many unfinished rollouts keep it busy."""
    max_staleness: int | None = None
    version = 0
    first_request = 0

    @abstractmethod
    async def open(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def start(self, order: Order) -> Started:
        """Raises `InputError` at once if the order cannot run."""

    @abstractmethod
    async def pause(self) -> None: ...

    @abstractmethod
    async def resume(self, version: int) -> None:
        """Also cuts short what `version` makes stale."""

    @abstractmethod
    def stats(self, *, reset: bool) -> dict[str, float]: ...

    def is_stale(self, oldest: int | None) -> bool:
        return (
            oldest is not None
            and self.max_staleness is not None
            and self.version - oldest > self.max_staleness
        )


class LocalSite(Site):
    def __init__(
        self, profile: Profile, options: RunOptions, max_staleness: int | None, *, own_thread: bool
    ) -> None:
        self.max_staleness = max_staleness
        self._profile, self._options, self._own_thread = profile, options, own_thread
        self._exits = AsyncExitStack()
        self._tickets: set[Ticket] = set()
        self._tally = Tally()
        self._warned: set[str] = set()
        self._directory: RunDirectory | None = None
        self._earlier_pauses = 0.0
        self._paused_since: float | None = None

    async def open(self) -> None:
        self._scheduler = scheduler = Scheduler([self._profile], self._options)
        self.capacity, self._folder = scheduler.resources.limits.capacity, scheduler.nowhere
        async with AsyncExitStack() as exits:
            self._home = Home(own_thread=self._own_thread)
            exits.push_async_callback(lambda: uninterrupted(self._home.close()))
            if self._options.output is not None:
                self._open_directory(Path(self._options.output), exits)
            scheduler.expect()
            with masking(self._folder):
                await self._home.start(scheduler.__aenter__()).wait()
            exits.push_async_callback(lambda: self._home.start(scheduler.__aexit__()).wait())
            self._exits = exits.pop_all()
        model = self._profile.config.model
        # This view only checks sampling settings. One per request would take a rollout's turn at the keys.
        self._model = model and scheduler.resources.model(model)

    async def close(self) -> None:
        await self._exits.aclose()

    def start(self, order: Order) -> Started:
        units = order.units(self._profile, is_saved=bool(self._directory))
        check_units(units)
        if order.sampling and self._model:
            self._model.with_sampling(order.sampling)
        for slip in sorted(set(template_slips(units[:1])) - self._warned):
            self._warned.add(slip)
            log.warning("%s", slip)
        ticket = Ticket(len(units))
        with masking(self._folder):
            return Started(self._home.start(self._make(order, units, ticket)), ticket)

    async def pause(self) -> None:
        async def hold() -> None:
            self._scheduler.resources.policy.pause()

        await self._home.start(hold()).wait()
        self._paused_since = self._paused_since or time.monotonic()

    async def resume(self, version: int) -> None:
        async def go_on() -> None:
            self.version = version
            for ticket in self._tickets:
                if self.is_stale(ticket.oldest_version):
                    ticket.cut(STALE)
            self._scheduler.resources.policy.resume(version)

        await self._home.start(go_on()).wait()
        self._earlier_pauses, self._paused_since = self._seconds_paused(), None

    def stats(self, *, reset: bool) -> dict[str, float]:
        scheduler = self._scheduler
        phases = {f"rollouts/{phase}": scheduler.resources.phases[phase] for phase in get_args(Phase)}
        figures = self._tally.figures(reset=reset) | phases
        figures |= {"rollouts/queued": scheduler.waiting, "seconds/paused": self._seconds_paused()}
        if reset:
            self._earlier_pauses -= figures["seconds/paused"]
        return figures

    def _seconds_paused(self) -> float:
        return self._earlier_pauses + (time.monotonic() - self._paused_since if self._paused_since else 0)

    def _open_directory(self, path: Path, exits: AsyncExitStack) -> None:
        """A pool that opens its run again goes on with the next request's number."""
        self._directory = directory = RunDirectory(path, layout.RESULTS_FILE, self._folder.mask)
        self._folder = directory.folder
        exits.enter_context(directory.opened())
        requests = {result.request for result in directory.results.values()}
        if None in requests:
            raise InputError(f"{path} holds a run that no pool made. Choose another output.")
        self.first_request = max(filter(None, requests), default=0) + bool(requests)
        directory.write_manifest({self._profile.digest: self._profile.described()}, {}, ())
        exits.enter_context(routing(self._folder))

    def _place(self, unit: Unit) -> Folder:
        return self._directory.begin(unit.id, unit.directory) if self._directory else self._folder

    async def _make(self, order: Order, units: list[Unit], ticket: Ticket) -> Group:
        self._tickets.add(ticket)
        timer = asyncio.create_task(self._cut_at_deadline(order.deadline, ticket))
        try:
            rollouts = await self._scheduler.run(units, self._place, ticket)
        except asyncio.CancelledError:
            self._discard(units)
            await uninterrupted(self._scheduler.resources.teardowns_ended())
            raise
        finally:
            timer.cancel()
            self._tickets.remove(ticket)
        if fatal := rollouts[0].fatal:
            self._discard(units)
            raise fatal.error()
        self._tally.add(rollouts)
        if self._directory:
            for rollout in rollouts:
                self._directory.commit(rollout.result)
        group = await asyncio.to_thread(assemble, order, rollouts, ticket.oldest_version)
        return group.without_sequences(STALE) if ticket.reason == STALE else group

    async def _cut_at_deadline(self, seconds: float | None, ticket: Ticket) -> None:
        if seconds is not None:
            await ticket.began.wait()
            with suppress(TimeoutError):
                async with clock.timeout(seconds, self._scheduler.resources.policy.seconds_paused):
                    await asyncio.Event().wait()
            ticket.cut(PAST_DEADLINE)

    def _discard(self, units: list[Unit]) -> None:
        """A record with no result would look for ever like a rollout in progress."""
        for unit in units if self._directory else ():
            with suppress(OSError):
                layout.remove(Path(self._options.output or "", unit.directory))
