"""An actor: the runner of a single machine, with a scratch directory in place of the run's."""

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
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from mimoagent.config.secrets import Masker
from mimoagent.environments.watchdog import CleanUp
from mimoagent.errors import InfraError, InputError, MimoagentError
from mimoagent.rollout.config import secrets
from mimoagent.rollout.limits import allow_descriptors
from mimoagent.rollout.logs import current_unit, run_logging
from mimoagent.rollout.resources import Resources, backend_for
from mimoagent.rollout.unit import Profile, Unit
from mimoagent.runner.ray import archives
from mimoagent.runner.ray.messages import Failure, Finished, Job, Plan, Report
from mimoagent.runner.scheduler import run_unit
from mimoagent.store import layout
from mimoagent.store.layout import directory_name
from mimoagent.trajectory.storage import Folder, to_json, writing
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
        self._folder = Folder()
        self._context = contextvars.copy_context()
        self._resources = Resources()
        self._profiles: list[Profile] = []
        self._tasks: set[asyncio.Task[Any]] = set()
        self._numbers = itertools.count()
        self._exits = ExitStack()
        self._is_closed = False

    async def locate(self) -> tuple[str, int, str]:
        """In plain types, which any version understands."""
        return socket.gethostname(), os.getpid(), __version__

    async def start(self, plan: bytes, label: str) -> Failure | None:
        return await self._guarded(self._start(plan, label))

    async def run(self, job: bytes) -> Finished | Failure:
        return await self._guarded(self._run(job))

    async def sweep(self, label: str) -> Failure | None:
        """Removes the sandboxes of a dead actor, as far as this node can see them."""
        return await self._guarded(self._sweep(label))

    async def report(self, calls_elsewhere: int = 0) -> Report:
        resources = self._resources
        resources.calls_elsewhere = calls_elsewhere
        logs, self._log.records = self._log.records, []
        return Report(resources.tokens, resources.calls, logs)

    async def stop(self) -> Report:
        """Returns once all its sandboxes are gone."""
        self._is_closed = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._resources.close()
        self._exits.close()
        return await self.report()

    async def _guarded(self, work: Coroutine[Any, Any, T]) -> T | Failure:
        task = asyncio.create_task(work, context=self._context.copy())
        self._tasks.add(task)
        if self._is_closed:  # a call that was still on its way
            task.cancel()
        try:
            return await task
        except Exception as error:  # noqa: BLE001
            return self._failure(error)
        finally:
            self._tasks.discard(task)

    def _failure(self, error: Exception) -> Failure:
        text = str(error) if isinstance(error, MimoagentError) else repr(error)
        return Failure.of(error, self._folder.mask(text))

    async def _start(self, pickled: bytes, label: str) -> None:
        plan: Plan = _load(pickled)
        self._scratch = Path(tempfile.mkdtemp(prefix="mimoagent-actor-")).resolve()
        CleanUp(["rm", "-rf", "--"], str(self._scratch))
        self._exits.callback(shutil.rmtree, self._scratch, ignore_errors=True)
        self._options, self._profiles = plan.options, plan.adopt(self._scratch / "earlier")
        self._folder = Folder(None, Masker(s for profile in self._profiles for s in secrets(profile.config)))
        logger = logging.getLogger("mimoagent")
        self._log.mask = self._folder.mask
        logger.addHandler(self._log)
        logger.propagate = False  # Ray's own log files are not masked
        self._logging = run_logging(self._folder)  # for as long as the process lives
        self._logging.__enter__()
        self._context = contextvars.copy_context()
        self._resources = Resources(plan.options.limits(), label)
        allow_descriptors(self._resources.limits.capacity)
        for profile in self._profiles:
            await self._resources.start(profile.config)

    async def _run(self, pickled: bytes) -> Finished:
        place = self._scratch / str(next(self._numbers))
        folder = Folder(None if self._options.output is None else place / "output", self._folder.mask)
        try:
            unit = await asyncio.to_thread(self._receive, _load(pickled), place)
            rollout, result = await run_unit(unit, self._resources, folder, self._options.retries)
            files = await asyncio.to_thread(archives.pack_outputs, folder.path, unit) if folder.path else None
        finally:
            await asyncio.to_thread(shutil.rmtree, place, ignore_errors=True)
        outcome = rollout.outcome
        return Finished(
            result, files, self._failure(outcome.error) if outcome.error and outcome.fatal else None
        )

    def _receive(self, job: Job, place: Path) -> Unit:
        task, profile = job.task, self._profiles[job.profile]
        if job.task_folder is not None:
            with writing(place):
                archives.unpack_task(job.task_folder, place / "task")
            task = dataclasses.replace(task, row=task.row.model_copy(update={"task_dir": place / "task"}))
        if job.saved_patch is not None and profile.replay:
            name = f"{directory_name(task.id)}/{layout.EXTRA_FILE}"
            Folder(profile.replay.run).write(name, to_json({"model_patch": job.saved_patch}))
        return Unit(task, profile, job.rollout, job.suffix)

    async def _sweep(self, label: str) -> None:
        for profile in self._profiles:
            backend, config = backend_for(profile.config), profile.config.environment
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
