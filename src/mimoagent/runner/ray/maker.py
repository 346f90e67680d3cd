"""A pool on Ray. A group stays on one actor, which keeps its deadline and knows its versions."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack, suppress
from typing import Any

from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import InputError, MimoagentError
from mimoagent.models.config import HttpModelConfig
from mimoagent.rollout.outcome import Failure
from mimoagent.rollout.ticket import Ticket
from mimoagent.rollout.unit import Profile, Unit
from mimoagent.runner.options import RunOptions
from mimoagent.runner.pool.maker import QUEUED, STAGES, Maker
from mimoagent.runner.pool.site import Weights
from mimoagent.runner.ray.backlog import Request
from mimoagent.runner.ray.cluster import ActorLostError, Cluster, Remote
from mimoagent.runner.ray.fleet import Fleet, given_up, refuse_shared_directories, unpacked
from mimoagent.runner.ray.messages import Answer
from mimoagent.runner.scheduler import Finished, Place


class RayMaker(Fleet, Maker):
    def __init__(self, cluster: Cluster, profile: Profile, options: RunOptions) -> None:
        _need_address(getattr(profile.config.model, "engine", None))
        super().__init__(cluster, [profile], options, None)
        self.capacity = cluster.actors * self._capacity
        self._endings: dict[Request, asyncio.Future[Answer | Failure | MimoagentError]] = {}
        self._one_change = asyncio.Lock()

    async def open(self) -> None:
        """Waits for one actor. The others join in as they start."""
        async with AsyncExitStack() as exits:
            await exits.enter_async_context(self._cluster.connected())
            self._working = asyncio.create_task(self.work())
            exits.push_async_callback(lambda: uninterrupted(self._stop_working()))
            started = asyncio.create_task(self._has_started.wait())
            exits.callback(started.cancel)
            await self._until(started)
            self._exits = exits.pop_all()

    async def close(self) -> None:
        await self._exits.aclose()

    def check(self, unit: Unit) -> None:
        _need_address((unit.sampling or {}).get("engine"))
        if unit.sampling and isinstance(model := unit.profile.config.model, HttpModelConfig):
            model.with_sampling(unit.sampling)
        if self._cluster.actors > 1:
            refuse_shared_directories([unit])

    async def make(self, units: list[Unit], place: Place, ticket: Ticket | None) -> list[Finished]:
        assert ticket is not None
        request = Request(units, ticket)
        ended = self._endings[request] = asyncio.get_running_loop().create_future()
        self._backlog.add(request)
        try:
            await self._until(ended)
        except BaseException:
            await uninterrupted(self._withdraw(request))
            raise
        finally:
            del self._endings[request]
        if isinstance(ending := ended.result(), MimoagentError):
            raise ending
        if isinstance(ending, Failure):
            return given_up(request, ending, place)
        ticket.note_version(ending.oldest_version)
        ticket.reason = ending.cut_because
        return await uninterrupted(asyncio.to_thread(unpacked, request, ending, place))

    async def follow(self, weights: Weights) -> None:
        self._weights = weights
        async with self._one_change:  # Ray keeps no order among calls that are on their way together.
            ready = [actor.remote for actor in self._actors if actor.is_ready]
            await asyncio.gather(*(_tell(remote, "follow", self._weights) for remote in ready))

    def stages(self) -> dict[str, int]:
        counts = Counter({QUEUED: self._backlog.rollouts})
        for actor in self._actors.copy():
            counts.update(actor.stages)
        return {stage: counts[stage] for stage in STAGES}

    async def _accept(self, request: Request, answer: Answer, where: str) -> None:
        self._end(request, answer)

    def _give_up(self, request: Request, failure: Failure) -> None:
        self._end(request, failure)

    def _refuse(self, request: Request, error: MimoagentError) -> None:
        self._end(request, error)

    def _end(self, request: Request, ending: Answer | Failure | MimoagentError) -> None:
        if ended := self._endings.get(request):
            ended.set_result(ending)

    async def _until(self, awaited: asyncio.Future[Any]) -> None:
        """Raises if no actor will ever work again. Each caller gets an error of its own to add to."""
        await asyncio.wait([awaited, self._working], return_when=asyncio.FIRST_COMPLETED)
        if not awaited.done():
            error = self._working.exception()
            assert isinstance(error, Exception), "the fleet is stopped only when it has no requests"
            raise Failure.of(error).error() if isinstance(error, MimoagentError) else error

    async def _withdraw(self, request: Request) -> None:
        self._backlog.discard(request)
        for actor in self._actors.copy():
            if actor.held.pop(request.id, None):
                await _tell(actor.remote, "cancel", request.id)

    async def _stop_working(self) -> None:
        self._is_done.set()
        with suppress(MimoagentError):  # Each request has got it already.
            await self._working


async def _tell(remote: Remote, method: str, argument: object) -> None:
    """An actor that may not have heard is ended, and the fleet replaces it like any that is lost."""
    try:
        await remote.call(method, argument)
    except ActorLostError:
        remote.kill()


def _need_address(engine: object) -> None:
    if not isinstance(engine, str | None):
        raise InputError(
            "on Ray the engine must be a server that the actors can reach, since each would only get a copy "
            "of a function. Set model.engine and model.base_url"
        )
