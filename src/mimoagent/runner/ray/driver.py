"""A run on Ray: every request is known from the start, and each result goes into the ledger."""

import asyncio
import dataclasses
import math
from typing import Any, get_args

from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import MimoagentError
from mimoagent.rollout.hooks import Phase
from mimoagent.rollout.outcome import Failure
from mimoagent.rollout.spending import Spent
from mimoagent.rollout.unit import Unit
from mimoagent.runner.ledger import Ledger, profiles_of
from mimoagent.runner.progress import Activity
from mimoagent.runner.ray.backlog import Request
from mimoagent.runner.ray.cluster import Cluster
from mimoagent.runner.ray.fleet import Fleet, given_up, refuse_shared_directories, unpacked
from mimoagent.runner.ray.messages import Answer, stopping
from mimoagent.runner.scheduler import Finished, as_requests


async def run_on(cluster: Cluster, pending: list[Unit], ledger: Ledger) -> None:
    if not pending:
        ledger.report()
        return
    needed = math.ceil(len(pending) / ledger.options.workers)
    cluster = dataclasses.replace(cluster, actors=min(cluster.actors, needed))
    if cluster.actors > 1:
        refuse_shared_directories(pending)
    driver = _Driver(cluster, pending, ledger)
    async with cluster.connected():
        ledger.report()
        await driver.work()


class _Driver(Fleet):
    def __init__(self, cluster: Cluster, pending: list[Unit], ledger: Ledger) -> None:
        profiles = profiles_of(pending)
        requests = [Request(units) for units in as_requests(pending, profiles)]
        super().__init__(cluster, profiles, ledger.options, requests)
        self._ledger = ledger
        self._left = len(pending)
        ledger.progress.activity = self._activity

    def _activity(self) -> Activity:
        """A display asks from another thread, so each collection is copied before it is walked."""
        actors = [*self._actors]
        return Activity(
            sum(len(request.units) for actor in actors for request in [*actor.held.values()]),
            {phase: sum(actor.stages.get(phase, 0) for actor in actors) for phase in get_args(Phase)},
            sorted({what for actor in actors for what in actor.fetching}),
            sum([*self._spent.values()], Spent()),
        )

    def _hear_spent(self, actor: Any, spent: Spent) -> None:
        super()._hear_spent(actor, spent)
        if self._backlog.has_waiting and not self._ledger.may_start():
            self._strike(self._backlog.drain())

    async def _accept(self, request: Request, answer: Answer, where: str) -> None:
        async def save() -> None:
            self._end(await asyncio.to_thread(unpacked, request, answer, self._ledger.begin))

        await uninterrupted(save())
        if fatal := answer.rollouts[0].fatal:
            raise stopping(fatal, where)

    def _give_up(self, request: Request, failure: Failure) -> None:
        self._end(given_up(request, failure, self._ledger.begin))

    def _refuse(self, request: Request, error: MimoagentError) -> None:
        raise error

    def _end(self, rollouts: list[Finished]) -> None:
        for each in rollouts:
            self._ledger.end(each.result, fatal=bool(each.fatal))
        self._strike(len(rollouts))

    def _strike(self, rollouts: int) -> None:
        self._left -= rollouts
        if not self._left:
            self._is_done.set()
