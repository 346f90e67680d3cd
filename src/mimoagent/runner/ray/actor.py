"""An actor: the scheduler of a single machine, with a scratch directory in place of the run's."""

import asyncio
import contextvars
import dataclasses
import itertools
import logging
import os
import pickle
import shutil
import socket
import tempfile
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, TypeVar

from mimoagent.config.secrets import Masker
from mimoagent.environments import fetching
from mimoagent.environments.watchdog import CleanUp
from mimoagent.errors import InfraError, InputError, MimoagentError
from mimoagent.rollout.logs import current_unit, run_logging
from mimoagent.rollout.outcome import Failure
from mimoagent.rollout.resources import Resources
from mimoagent.rollout.ticket import Ticket
from mimoagent.rollout.unit import Profile, Unit
from mimoagent.runner.pool.maker import LocalMaker
from mimoagent.runner.pool.site import Weights
from mimoagent.runner.ray import archives
from mimoagent.runner.ray.messages import Answer, Job, Plan, Report
from mimoagent.runner.scheduler import Finished
from mimoagent.trajectory.storage import Folder, writing
from mimoagent.version import __version__

log = logging.getLogger(__name__)
T = TypeVar("T")


class _LogForDriver(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.records: list[tuple[str, int, str]] = []
        self.mask = Masker()

    def emit(self, record: logging.LogRecord) -> None:
        where = f"{unit}: " if (unit := current_unit()) else ""
        self.records.append((record.name, record.levelno, self.mask(where + self.format(record))))


class RolloutActor:
    """Ray calls its methods side by side in one event loop."""

    def __init__(self) -> None:
        self._log = _LogForDriver()
        self._context = contextvars.copy_context()
        self._resources = Resources()
        self._profiles: list[Profile] = []
        self._tasks: set[asyncio.Task[Any]] = set()
        self._maker: LocalMaker | None = None
        self._requests: dict[str, asyncio.Task[Any]] = {}
        self._tickets: dict[str, Ticket] = {}
        self._cancelled: set[str] = set()
        self._numbers = itertools.count()
        self._exits = AsyncExitStack()
        self._is_closed = False

    async def locate(self) -> tuple[str, int, str]:
        """In plain types, which any version understands."""
        return socket.gethostname(), os.getpid(), __version__

    async def start(self, plan: bytes, label: str) -> Failure | None:
        return await self._guarded(self._start(plan, label))

    async def run(self, request: str, job: bytes) -> Answer | Failure | None:
        """None if the request was cancelled."""
        try:
            return (
                None if request in self._cancelled else await self._guarded(self._run(request, job), request)
            )
        except asyncio.CancelledError:
            if request not in self._cancelled:
                raise
            return None
        finally:
            self._cancelled.discard(request)
            self._requests.pop(request, None)
            self._tickets.pop(request, None)

    async def cancel(self, request: str) -> None:
        """Returns once its sandboxes are gone. Ray may let this call overtake the `run` that it is for."""
        self._cancelled.add(request)
        if task := self._requests.get(request):
            task.cancel()
            await asyncio.wait([task])

    async def follow(self, weights: Weights) -> None:
        assert self._maker is not None
        await self._maker.follow(weights)

    async def sweep(self, label: str) -> Failure | None:
        """Removes the sandboxes of a dead actor, as far as this node can see them."""
        return await self._guarded(self._sweep(label))

    async def report(self, calls_elsewhere: int = 0) -> Report:
        resources = self._resources
        resources.calls_elsewhere = calls_elsewhere
        logs, self._log.records = self._log.records, []
        unfinished = {request: ticket.unfinished for request, ticket in self._tickets.items()}
        stages = self._maker.stages() if self._maker else {}
        return Report(resources.spent, resources.calls, logs, stages, unfinished, fetching.under_way())

    async def stop(self) -> Report:
        """Returns once all its sandboxes are gone."""
        self._is_closed = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._exits.aclose()
        return await self.report()

    async def _guarded(self, work: Coroutine[Any, Any, T], request: str | None = None) -> T | Failure:
        task = asyncio.create_task(work, context=self._context.copy())
        self._tasks.add(task)
        if request is not None:
            self._requests[request] = task
        if self._is_closed:  # This call was still on its way when the actor was closed.
            task.cancel()
        try:
            return await task
        except Exception as error:  # noqa: BLE001
            return self._failure(error)
        finally:
            self._tasks.discard(task)

    def _failure(self, error: Exception) -> Failure:
        text = str(error) if isinstance(error, MimoagentError) else repr(error)
        kind = type(error) if isinstance(error, MimoagentError) else InfraError
        return Failure(kind.__name__, self._log.mask(text), getattr(error, "cause", "actor_failed"), kind)

    async def _start(self, pickled: bytes, label: str) -> None:
        plan: Plan = _load(pickled)
        self._scratch = Path(tempfile.mkdtemp(prefix="mimoagent-actor-")).resolve()
        CleanUp(["rm", "-rf", "--"], str(self._scratch))
        self._exits.callback(shutil.rmtree, self._scratch, ignore_errors=True)
        self._is_saved, self._profiles = plan.options.output is not None, plan.adopt()
        self._maker = maker = LocalMaker(self._profiles, plan.options, label)
        scheduler = maker.scheduler
        self._resources, self._log.mask = scheduler.resources, scheduler.nowhere.mask
        logger = logging.getLogger("mimoagent")
        logger.addHandler(self._log)
        logger.propagate = False  # Ray's own log files are not masked.
        self._logging = run_logging(scheduler.nowhere)
        self._logging.__enter__()  # It lasts as long as the process.
        self._context = contextvars.copy_context()
        await maker.open()
        self._exits.push_async_callback(maker.close)

    async def _run(self, request: str, pickled: bytes) -> Answer:
        assert self._maker is not None
        job: Job = _load(pickled)
        place, mask = self._scratch / str(next(self._numbers)), self._log.mask
        ticket = Ticket(len(job.units), job.deadline) if job.is_for_pool else None
        if ticket:
            self._tickets[request] = ticket

        def folder_of(unit: Unit) -> Folder:
            return Folder(place / f"output-{unit.rollout}" if self._is_saved else None, mask)

        def files_of(finished: Finished) -> bytes | None:
            unit = units[finished.result.unit_id]
            path = folder_of(unit).path
            return archives.pack_outputs(path, unit) if path else None

        try:
            units = await asyncio.to_thread(self._receive, job, place)
            rollouts = await self._maker.make(list(units.values()), folder_of, ticket)
            files = await asyncio.to_thread(lambda: list(map(files_of, rollouts)))
        finally:
            await asyncio.to_thread(shutil.rmtree, place, ignore_errors=True)
        if ticket:
            return Answer(rollouts, files, ticket.oldest_version, ticket.reason)
        # Only a pool makes sequences of the records.
        rollouts = [dataclasses.replace(each, segments={}) for each in rollouts]
        return Answer(rollouts, files, spent=self._resources.spent)

    def _receive(self, job: Job, place: Path) -> dict[str, Unit]:
        task = job.task
        if job.task_folder is not None:
            with writing(place):
                archives.unpack_task(job.task_folder, place / "task")
            task = dataclasses.replace(task, row=task.row.model_copy(update={"task_dir": place / "task"}))
        units = (Unit(task, self._profiles[number], **fields) for number, fields in job.units)
        return {unit.id: unit for unit in units}

    async def _sweep(self, label: str) -> None:
        for profile in self._profiles:
            backend, config = profile.backend, profile.config.environment
            try:
                if left := await backend.sandboxes_of(config, label):
                    await backend.remove_leftovers(config, left)
                    log.info("Removed %d sandboxes of a lost actor", len(left))
            except InfraError as error:
                log.warning("A lost actor's sandboxes could not be removed (`mimoagent gc` will): %s", error)


def _load(pickled: bytes) -> Any:
    try:
        return pickle.loads(pickled)
    except (ImportError, AttributeError) as error:
        raise InputError(f"{error}. Install the run's plug-ins on every node") from None
