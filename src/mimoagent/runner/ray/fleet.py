"""Keeps the actors supplied and alive, for a run or for a pool. Only the driver writes the run directory.

A request is in the backlog, or held by one actor, or has its result. An actor that is taken for dead is
killed and never heard again, so no unit gets two results.
"""

import asyncio
import dataclasses
import logging
import secrets
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from mimoagent.datasets.harbor.row import HarborRow
from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import InfraError, InputError, MimoagentError
from mimoagent.rollout.config import backend_for
from mimoagent.rollout.limits import capacity
from mimoagent.rollout.opening import open_record, read_earlier
from mimoagent.rollout.outcome import Failure, Grading, Outcome
from mimoagent.rollout.outputs import Made, finish
from mimoagent.rollout.spending import Spent
from mimoagent.rollout.unit import Profile, Unit
from mimoagent.runner.options import RunOptions
from mimoagent.runner.pool.site import Weights
from mimoagent.runner.ray import archives
from mimoagent.runner.ray.backlog import MOST_LOSSES, Backlog, Request
from mimoagent.runner.ray.cluster import ActorLostError, Cluster, Remote, pickled
from mimoagent.runner.ray.messages import Answer, Job, Plan, Report
from mimoagent.runner.scheduler import Finished, Place
from mimoagent.version import __version__

log = logging.getLogger(__name__)

_REPORT_INTERVAL = 1
_SILENCE = 300
_STOP_TIMEOUT = 300
_MOST_FAILED_STARTS = 3
_PATIENCE = 60


def refuse_shared_directories(units: list[Unit]) -> None:
    """Rollouts take turns in a named directory only within one process."""
    for unit in units:
        config = unit.profile.config
        if not backend_for(config).isolated and (
            cwd := unit.new_dataset().sandbox().cwd or config.environment.cwd
        ):
            raise InputError(
                f"{unit.task.id}: the actors of a node would all work in {cwd} at once. "
                "Name no `cwd`, use an isolated backend, or set --num-actors 1."
            )


@dataclass(eq=False)
class _Actor:
    remote: Remote
    label: str
    """Of its sandboxes."""
    host: str | None = None
    is_ready: bool = False
    held: dict[str, Request] = field(default_factory=dict)
    calls: int = 0
    fetching: list[str] = field(default_factory=list)
    stages: dict[str, int] = field(default_factory=dict)


class Fleet(ABC):
    """A subclass says what becomes of each request."""

    def __init__(
        self,
        cluster: Cluster,
        profiles: list[Profile],
        options: RunOptions,
        requests: Sequence[Request] | None,
    ) -> None:
        self._cluster, self._profiles = cluster, profiles
        self._plan = pickled(Plan.of(profiles, options))
        self._capacity = capacity(options.workers, options.max_sandboxes)
        self._backlog = Backlog(
            requests, actors=cluster.actors, workers=options.workers, capacity=self._capacity
        )
        self._actors: set[_Actor] = set()
        self._group = asyncio.TaskGroup()
        self._has_started, self._is_done = asyncio.Event(), asyncio.Event()
        self._weights = Weights()
        self._ready = self._calls = 0
        self._spent: dict[str, Spent] = {}
        """By each actor's label, also of those that are lost."""
        self._lost_labels: list[str] = []
        self._swept: set[tuple[str | None, str]] = set()

    @abstractmethod
    async def _accept(self, request: Request, answer: Answer, where: str) -> None: ...

    @abstractmethod
    def _give_up(self, request: Request, failure: Failure) -> None:
        """Too many actors have died under it."""

    @abstractmethod
    def _refuse(self, request: Request, error: MimoagentError) -> None:
        """It could not be sent, or the actor could not take it."""

    async def work(self) -> None:
        """Lasts until `_is_done` is set, and then stops the actors. Raises what ends them all."""
        try:
            async with self._group as group:
                tasks = [group.create_task(self._keep_alive(n)) for n in range(self._cluster.actors)]
                tasks.append(group.create_task(self._warn_while_idle()))
                await self._is_done.wait()
                for task in tasks:
                    task.cancel()
        except BaseExceptionGroup as errors:
            raise _first(errors) from None

    async def _keep_alive(self, number: int) -> None:
        failed_starts = 0
        while True:
            actor = _Actor(Remote(self._cluster, f"actor {number}", self._capacity), secrets.token_hex(6))
            self._actors.add(actor)
            try:
                why = await self._employ(actor)
            except BaseException:
                await uninterrupted(self._stop(actor))
                raise
            finally:
                actor.remote.kill()
                self._actors.remove(actor)
                self._ready -= actor.is_ready
            failed_starts = 0 if actor.is_ready else failed_starts + 1
            if failed_starts == _MOST_FAILED_STARTS:
                raise InfraError(
                    f"{actor.remote.name} cannot start. Does every node have mimoagent {__version__}?\n{why}",
                    cause="actor_start_failed",
                    fatal=True,
                )
            self._note_loss(actor, why)

    async def _employ(self, actor: _Actor) -> str:
        """Lasts until the actor is lost, and says how."""
        try:
            await self._start(actor)
            async with asyncio.TaskGroup() as group:
                group.create_task(_repeat(self._exchange_reports, actor))
                group.create_task(_repeat(self._sweep, actor))
                while True:
                    request = await self._backlog.take(actor.held.values())
                    actor.held[request.id] = request
                    group.create_task(self._make(actor, request))
        except* ActorLostError as losses:
            why = str(_first(losses))
        # Before Python 3.13, a task group that raises an error drops a cancellation that came with it.
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError
        return why

    async def _start(self, actor: _Actor) -> None:
        remote = actor.remote
        actor.host, pid, version = await remote.call("locate")
        remote.name += f" (process {pid} on {actor.host})"
        if version != __version__:
            message = f"{remote.name} has mimoagent {version}, and the driver {__version__}; install the same"
            raise InfraError(message, cause="actor_start_failed", fatal=True)
        await remote.call("start", self._plan, actor.label)
        log.info("Started %s, whose sandboxes have the label %s", remote.name, actor.label)
        followed = Weights()
        while followed != self._weights:  # They may change again while the actor hears of them.
            await remote.call("follow", followed := self._weights)
        actor.is_ready = True
        self._has_started.set()
        self._ready += 1
        await self._exchange_reports(actor)

    async def _exchange_reports(self, actor: _Actor) -> None:
        """Also how an idle actor's death comes to light, and a frozen one, which Ray takes for alive."""
        try:
            async with asyncio.timeout(_SILENCE):
                report = await actor.remote.call("report", self._calls - actor.calls)
        except TimeoutError:
            raise ActorLostError(f"it gave no answer in {_SILENCE} s") from None
        self._hear(actor, report)

    def _hear(self, actor: _Actor, report: Report) -> None:
        self._calls += report.calls - actor.calls
        actor.calls, actor.stages, actor.fetching = report.calls, report.stages, report.fetching
        self._hear_spent(actor, report.spent)
        for request_id, unfinished in report.unfinished.items():
            if (request := actor.held.get(request_id)) and request.ticket:
                request.ticket.unfinished = unfinished
                self._backlog.wake()
        for name, level, text in report.logs:
            logging.getLogger(name).log(level, "%s", text)

    def _hear_spent(self, actor: _Actor, spent: Spent) -> None:
        """A report and an answer may overtake each other."""
        self._spent[actor.label] = max(spent, self._spent.get(actor.label, spent))

    async def _sweep(self, actor: _Actor) -> None:
        """Once on each host, since each may have an engine of its own."""
        for label in self._lost_labels:
            if (key := (actor.host, label)) not in self._swept:
                self._swept.add(key)
                try:
                    await actor.remote.call("sweep", label)
                except BaseException:
                    self._swept.remove(key)
                    raise

    async def _make(self, actor: _Actor, request: Request) -> None:
        try:
            answer = await actor.remote.call("run", request.id, await asyncio.to_thread(self._job, request))
        except MimoagentError as error:
            self._refuse(request, error)
            answer = None
        if actor.held.pop(request.id, None) and answer:
            self._hear_spent(actor, answer.spent)
            # This task belongs to the fleet's group, so that it outlives the actor.
            self._group.create_task(self._accept(request, answer, actor.remote.name))
        self._backlog.wake()

    def _job(self, request: Request) -> bytes:
        units, ticket = request.units, request.ticket
        task = units[0].task
        try:
            folder = archives.pack_task(task.row.task_dir) if isinstance(task.row, HarborRow) else None
        except OSError as error:
            message = f"the folder of {task.id} cannot be read: {error}"
            raise InfraError(message, cause="task_unreadable", fatal=True) from None

        def fields(unit: Unit) -> dict[str, Any]:
            own = {
                name: getattr(unit, name)
                for name in ("rollout", "suffix", "sampling", "request", "metadata", "kept_parts")
            }
            return own | {"earlier": read_earlier(unit)}

        sent = [(self._profiles.index(unit.profile), fields(unit)) for unit in units]
        return pickled(Job(task, folder, sent, bool(ticket), ticket.deadline if ticket else None))

    def _note_loss(self, actor: _Actor, why: str) -> None:
        rollouts = sum(len(request.units) for request in actor.held.values())
        log.warning("Lost %s, with %d rollouts; starting another", actor.remote.name, rollouts)
        log.info("How it was lost: %s", why)
        if actor.is_ready:
            self._lost_labels.append(actor.label)
        message = f"{MOST_LOSSES} actors died while they ran this rollout. The last: {why}"
        for request in self._backlog.put_back(list(actor.held.values())):
            self._give_up(request, Failure.of(InfraError(message, cause="actor_lost")))

    async def _stop(self, actor: _Actor) -> None:
        if actor.host is None:
            return
        # If the actor does not stop in order, its sandboxes still end with it.
        with suppress(ActorLostError, InfraError, TimeoutError):
            async with asyncio.timeout(_STOP_TIMEOUT):
                if actor.is_ready:
                    await self._sweep(actor)
                self._hear(actor, await actor.remote.call("stop"))

    async def _warn_while_idle(self) -> None:
        while True:
            await asyncio.sleep(_PATIENCE)
            if not self._ready:
                log.warning(
                    "No actor is running. Each waits for a node with %g free CPUs: see `ray status`.",
                    self._cluster.cpus_per_actor,
                )


def unpacked(request: Request, answer: Answer, place: Place) -> list[Finished]:
    """Puts each rollout's files in their place, and blocks meanwhile."""
    units, rollouts = {unit.id: unit for unit in request.units}, []
    for each, files in zip(answer.rollouts, answer.files, strict=True):
        unit = units[each.result.unit_id]
        if files is not None:
            archives.unpack_outputs(files, place(unit), unit)
        # An actor may digest a config otherwise, since it has copies of the objects in it.
        result = msgspec.structs.replace(
            each.result, attempts=each.result.attempts + request.losses, config_digest=unit.profile.digest
        )
        rollouts.append(dataclasses.replace(each, result=result))
    return rollouts


def given_up(request: Request, failure: Failure, place: Place) -> list[Finished]:
    outcome = Outcome(grading=Grading(failure=failure))
    folders = [(unit, place(unit)) for unit in request.units]
    return [
        Finished(finish(Made(unit, outcome, open_record(unit, folder), folder, MOST_LOSSES)))
        for unit, folder in folders
    ]


async def _repeat(step: Callable[[_Actor], Awaitable[None]], actor: _Actor) -> None:
    while True:
        await asyncio.sleep(_REPORT_INTERVAL)
        await step(actor)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
