"""The site of a `RolloutPool`. It checks orders and saves the run here, wherever its maker works."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import InputError
from mimoagent.rollout.logs import masking, routing
from mimoagent.rollout.preflight import check_units, template_slips
from mimoagent.rollout.ticket import STALE, Ticket
from mimoagent.rollout.unit import Profile, Unit
from mimoagent.runner.pool.groups import Group, assemble
from mimoagent.runner.pool.home import Home
from mimoagent.runner.pool.maker import Maker
from mimoagent.runner.pool.orders import Order
from mimoagent.runner.pool.site import SECONDS_PAUSED, Site, Started, Weights
from mimoagent.runner.scheduler import masker_for
from mimoagent.runner.sources import as_tasks
from mimoagent.store import layout
from mimoagent.store.directory import RunDirectory
from mimoagent.trajectory.storage import Folder

log = logging.getLogger(__name__)


class LocalSite(Site):
    def __init__(
        self,
        profile: Profile,
        new_maker: Callable[[], Maker],
        *,
        output: str | Path | None,
        max_staleness: int | None,
        own_thread: bool,
    ) -> None:
        self._weights = Weights(max_staleness=max_staleness)
        self._profile, self._new_maker = profile, new_maker
        self._output, self._own_thread = output, own_thread
        self._exits = AsyncExitStack()
        self._warned: set[str] = set()
        self._directory: RunDirectory | None = None

    @property
    def weights(self) -> Weights:
        return self._weights

    async def open(self) -> None:
        self._maker = maker = self._new_maker()
        self.capacity, self._folder = maker.capacity, Folder(None, masker_for([self._profile]))
        self._weights = Weights(max_staleness=self._weights.max_staleness)
        self._earlier_pauses = self._steered_at = 0.0
        async with AsyncExitStack() as exits:
            self._home = Home(own_thread=self._own_thread)
            exits.push_async_callback(lambda: uninterrupted(self._home.close()))
            if self._output is not None:
                self._open_directory(Path(self._output), exits)
            with masking(self._folder):
                await self._home.start(maker.open()).wait()
            exits.push_async_callback(lambda: self._home.start(maker.close()).wait())
            self._exits = exits.pop_all()

    async def close(self) -> None:
        with masking(self._folder):
            await self._exits.aclose()

    def start(self, order: Order) -> Started:
        given: list[Any] = [order.task]
        units = order.units(as_tasks(given)[0], self._profile, is_saved=bool(self._directory))
        check_units(units)
        self._maker.check(units[0])
        for slip in sorted(set(template_slips(units[:1])) - self._warned):
            self._warned.add(slip)
            log.warning("%s", slip)
        ticket = Ticket(len(units), order.deadline)
        with masking(self._folder):
            return Started(units[0].task.id, self._home.start(self._make(order, units, ticket)), ticket)

    async def pause(self) -> None:
        await self._steer(replace(self._weights, is_paused=True))

    async def resume(self, version: int | None) -> None:
        version = self._weights.version if version is None else version
        await self._steer(replace(self._weights, is_paused=False, version=version))

    def activity(self) -> dict[str, float]:
        stages = {f"rollouts/{stage}": count for stage, count in self._maker.stages().items()}
        return {**stages, SECONDS_PAUSED: self._seconds_paused()}

    async def _steer(self, weights: Weights) -> None:
        self._earlier_pauses, self._steered_at = self._seconds_paused(), time.monotonic()
        self._weights = weights
        # Even if the caller is cancelled, the rollouts must not be left with other weights than these.
        await uninterrupted(self._home.start(self._maker.follow(weights)).wait())

    def _seconds_paused(self) -> float:
        return self._earlier_pauses + (time.monotonic() - self._steered_at if self._weights.is_paused else 0)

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
        try:
            rollouts = await self._maker.make(units, self._place, ticket)
            if fatal := rollouts[0].fatal:
                raise fatal.error()
            group = await asyncio.to_thread(assemble, order, rollouts, ticket.oldest_version)
        except BaseException:
            self._discard(units)
            raise
        finally:
            ticket.unfinished = 0
        if self._directory:
            for result in group.results:
                self._directory.commit(result)
        return group.without_sequences(STALE) if ticket.reason == STALE else group

    def _discard(self, units: list[Unit]) -> None:
        """A record with no result would look for ever like a rollout in progress."""
        for unit in units if self._directory else ():
            with suppress(OSError):
                layout.remove(Path(self._output or "", unit.directory))
