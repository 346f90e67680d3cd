"""A run's books, wherever its rollouts are made: what is left to do, each result, and the progress."""

import datetime
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mimoagent.datasets.skipping import by_cause
from mimoagent.errors import InputError, RolloutError
from mimoagent.rollout.logs import log_line, run_logging
from mimoagent.rollout.preflight import check_units, template_slips
from mimoagent.rollout.spending import Spent, models_by_role, spent_by
from mimoagent.rollout.unit import Profile, Unit
from mimoagent.runner.options import RunOptions
from mimoagent.runner.progress import Progress
from mimoagent.runner.redo import chosen_to_redo
from mimoagent.runner.resume import plan_resume
from mimoagent.runner.scheduler import masker_for
from mimoagent.store import layout
from mimoagent.store.directory import RunDirectory
from mimoagent.store.result import Result
from mimoagent.trajectory.storage import Folder

log = logging.getLogger(__name__)


class Ledger:
    def __init__(self, units: Sequence[Unit], options: RunOptions) -> None:
        self.options = options
        self.progress = Progress(total=len(units), skipped=by_cause(options.skipped))
        self.results: dict[str, Result] = {}
        self._units = units
        self._planned = {unit.id: unit for unit in units}
        self._has_doubted = False
        self._profiles = profiles_of(units)
        options.budget.check_prices(self._profiles)
        models = (model for profile in self._profiles for model in models_by_role(profile.config).values())
        self.progress.is_priced = any(model.prices for model in models)
        mask = masker_for(self._profiles)
        output = options.output
        self._directory = None if output is None else RunDirectory(Path(output), options.results_file, mask)
        self._folder = self._directory.folder if self._directory else Folder(None, mask)

    @contextmanager
    def opened(self) -> Iterator[list[Unit]]:
        """Gives the units that have no result yet. Raises `InputError` if one of them cannot run."""
        directory = self._directory
        resuming = directory is not None and directory.has_results
        if not resuming:  # before a directory is made
            if self.options.redo:
                raise InputError("--redo needs the results of an earlier run, and -o names none")
            check_units(self._units)
        with ExitStack() as stack:
            pending = list(self._units)
            if directory:
                stack.enter_context(directory.opened())
                pending = self._resume(directory)
            if resuming:
                check_units(pending)
            if directory:
                configs = {profile.digest: profile.described() for profile in self._profiles}
                samples = {unit.task.dataset: unit.task for unit in self._units if unit.task.dataset}
                datasets = {
                    name: {"revision": task.revision or None, "place": task.place}
                    for name, task in samples.items()
                }
                directory.write_manifest(configs, datasets, self._planned, self.progress.skipped)
                directory.write_skipped(self.options.skipped)
                directory.mark_outdated(unit.id for unit in pending)
                stack.callback(directory.tidy)
            stack.enter_context(run_logging(self._folder))
            for slip in template_slips(self._units):
                log.warning("%s", slip)
            try:
                yield pending
            except RolloutError as error:
                error.args = (self._folder.mask(str(error)),)
                log.info("The run stopped: %s", error)
                raise error from None  # its causes are not masked

    def may_start(self) -> bool:
        """Whether the budget allows another rollout. Ask only when one is waiting."""
        progress, budget = self.progress, self.options.budget
        if budget.is_set and not progress.stopped_by and (limit := budget.reached_by(progress.spent)):
            progress.stopped_by = limit
            log.warning("The run has reached %s, so no more rollouts start", limit)
        return not progress.stopped_by

    def begin(self, unit: Unit) -> Folder:
        """Where `unit` writes its files."""
        return self._directory.begin(unit.id, unit.directory) if self._directory else self._folder

    def end(self, result: Result, *, fatal: bool = False) -> None:
        directory, progress = self._directory, self.progress
        # A wrong key says nothing about this task, so it must not cost an earlier result.
        if directory and not (fatal and result.unit_id in directory.results):
            directory.commit(result)
            progress.left_to_redo.discard(result.unit_id)
        self.results[result.unit_id] = progress.latest = result
        progress.add(result, self._spent_by(result))
        self._doubt_the_budget(result)
        elapsed = datetime.timedelta(seconds=int(progress.elapsed))
        parts = [f"Progress: {progress.done}/{progress.total}", f"elapsed: {elapsed}"]
        self._folder.append(
            layout.RUN_LOG, log_line(" | ".join([*parts, f"status: {result.exit_status}", result.unit_id]))
        )
        self.report()

    def results_in_order(self) -> list[Result]:
        return [self.results[unit_id] for unit_id in self._planned if unit_id in self.results]

    def report(self) -> None:
        if self.options.on_progress:
            self.options.on_progress(self.progress)

    def _resume(self, directory: RunDirectory) -> list[Unit]:
        earlier = [result for result in directory.results.values() if result.unit_id in self._planned]
        redone = (
            {result.unit_id for result in earlier}
            if self.options.redo_existing
            else chosen_to_redo(earlier, self.options.redo, directory.outdated)
        )
        self.progress.left_to_redo = {unit_id for unit_id in redone if unit_id in self._planned}
        self.results, pending = plan_resume(directory, self._planned, self.options, redone)
        for result in earlier:
            if result.unit_id not in redone:
                self.progress.spent_before += (spent := self._spent_by(result))
                if result.unit_id in self.results:
                    self.progress.add(result, spent)
        self.progress.resumed = len(self.results)
        if standing := directory.outdated & self.results.keys():
            log.warning("A rerun stopped before it had replaced %d results. They are kept.", len(standing))
        return pending

    def _doubt_the_budget(self, result: Result) -> None:
        is_uncounted = result.steps and not result.tokens.get("total_tokens")
        if is_uncounted and self.options.budget.is_set and not self._has_doubted:
            self._has_doubted = True
            log.warning("The model reports no token counts, so --max-tokens and --max-cost cannot stop it")

    def _spent_by(self, result: Result) -> Spent:
        return spent_by(result, self._planned[result.unit_id].profile.config)


def profiles_of(units: Sequence[Unit]) -> list[Profile]:
    return list(dict.fromkeys(unit.profile for unit in units))
