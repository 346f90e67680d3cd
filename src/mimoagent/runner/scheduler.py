"""Runs units a bounded number at a time, retries infrastructure, and saves each result as it comes."""

import asyncio
import datetime
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from mimoagent.config.secrets import Masker
from mimoagent.errors import InfraError, RolloutError
from mimoagent.runner import layout
from mimoagent.runner.config import secrets
from mimoagent.runner.directory import RunDirectory
from mimoagent.runner.limits import Limits, allow_descriptors
from mimoagent.runner.logs import log_line, rollout_logging, run_logging
from mimoagent.runner.outputs import finish
from mimoagent.runner.preflight import check_units
from mimoagent.runner.progress import Progress
from mimoagent.runner.resources import Resources
from mimoagent.runner.result import Result
from mimoagent.runner.resume import kept_results
from mimoagent.runner.rollout import Rollout
from mimoagent.runner.unit import Unit
from mimoagent.trajectory.storage import Folder, writing

log = logging.getLogger(__name__)
_RETRY_PAUSE = 0.5  # seconds, times the attempts so far


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    output: str | Path | None = None
    results_file: str = layout.RESULTS_FILE
    workers: int = 1
    max_starting: int | None = None
    max_grading: int | None = None
    max_sandboxes: int | None = None
    retries: int = 2
    redo_existing: bool = False
    keep_changed: bool = False
    on_progress: Callable[[Progress], None] | None = None

    def limits(self) -> Limits:
        return Limits(self.workers, self.max_starting, self.max_grading, self.max_sandboxes)


async def run_units(units: Sequence[Unit], options: RunOptions) -> list[Result]:
    """Every unit's result, in order. Raises the error that would have failed all further rollouts."""
    check_units(units)
    return await _Scheduler(units, options).run()


async def run_unit(unit: Unit, resources: Resources, folder: Folder, retries: int) -> tuple[Rollout, Result]:
    """One rollout, tried again in a fresh sandbox while infrastructure is at fault."""
    attempts = 0
    with rollout_logging(unit.id, folder):
        while True:
            attempts += 1
            _clear(folder, unit)
            folder.append(layout.ROLLOUT_LOG, log_line(f"Starting {unit.id}, attempt {attempts}"))
            rollout = Rollout(unit, resources, folder)
            outcome = await rollout.run()
            if not isinstance(outcome.error, InfraError) or outcome.fatal or attempts > retries:
                break
            log.warning("%s; trying again in a fresh sandbox", folder.mask(str(outcome.error)))
            await asyncio.sleep(_RETRY_PAUSE * attempts)
    return rollout, finish(rollout, folder, attempts)


class _Scheduler:
    def __init__(self, units: Sequence[Unit], options: RunOptions) -> None:
        self._units = units
        self._options = options
        self._profiles = list(dict.fromkeys(unit.profile for unit in units))
        mask = Masker(secret for profile in self._profiles for secret in secrets(profile.config))
        output = options.output
        self._directory = None if output is None else RunDirectory(Path(output), options.results_file, mask)
        self._folder = self._directory.folder if self._directory else Folder(None, mask)
        self._resources = Resources(options.limits())
        self._progress = Progress(total=len(units), _tokens=lambda: self._resources.tokens)
        self._results: dict[str, Result] = {}

    async def run(self) -> list[Result]:
        async with AsyncExitStack() as stack:
            if self._directory:
                stack.enter_context(self._directory.opened())
                self._resume(self._directory)
                stack.callback(self._directory.tidy)
            stack.enter_context(run_logging(self._folder))
            stack.push_async_callback(self._resources.close)
            try:
                await self._run_pending([unit for unit in self._units if unit.id not in self._results])
            except RolloutError as error:
                error.args = (self._folder.mask(str(error)),)
                log.info("The run stopped: %s", error)
                raise error from None  # its causes are not masked
        return [self._results[unit.id] for unit in self._units]

    def _resume(self, directory: RunDirectory) -> None:
        options = self._options
        self._results = kept_results(
            directory, self._units, redo=options.redo_existing, keep_changed=options.keep_changed
        )
        directory.write_manifest(self._profiles, self._units)
        for result in self._results.values():
            self._progress.add(result)
        self._progress.resumed = len(self._results)

    async def _run_pending(self, pending: list[Unit]) -> None:
        for profile in dict.fromkeys(unit.profile for unit in pending):
            await self._resources.start(profile.config)
        self._report()
        queue, at_once = iter(pending), min(self._resources.limits.capacity, len(pending))
        allow_descriptors(at_once)
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(at_once):
                    group.create_task(self._work(queue))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _work(self, queue: Iterator[Unit]) -> None:
        directory = self._directory
        for unit in queue:
            folder = directory.begin(unit) if directory else self._folder
            self._progress.running += 1
            try:
                rollout, result = await run_unit(unit, self._resources, folder, self._options.retries)
            finally:
                self._progress.running -= 1
            outcome = rollout.outcome
            # A wrong key says nothing about this task, so it must not cost an earlier result.
            if directory and not (outcome.fatal and unit.id in directory.results):
                directory.commit(result)
            self._note(result)
            if outcome.error and outcome.fatal:
                raise outcome.error

    def _note(self, result: Result) -> None:
        progress = self._progress
        self._results[result.unit_id] = progress.latest = result
        progress.add(result)
        elapsed = datetime.timedelta(seconds=int(progress.elapsed))
        parts = [f"Progress: {progress.done}/{progress.total}", f"elapsed: {elapsed}"]
        self._folder.append(
            layout.RUN_LOG, log_line(" | ".join([*parts, f"status: {result.exit_status}", result.unit_id]))
        )
        self._report()

    def _report(self) -> None:
        if self._options.on_progress:
            self._options.on_progress(self._progress)


def _clear(folder: Folder, unit: Unit) -> None:
    """Removes what a killed or failed attempt left, but for the log that says why it failed."""
    if folder.path is not None and folder.path.exists():
        with writing(folder.path):
            for name in layout.rollout_files(unit.directory):
                if name != layout.ROLLOUT_LOG:
                    layout.remove(folder.path / name)
