"""The runs that are being viewed, kept up to date with the disk."""

import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from mimoagent.analysis.report import Report, report
from mimoagent.analysis.runs import Key, Run, outcome_of
from mimoagent.errors import InputError
from mimoagent.store.result import Result
from mimoagent.viewer.files import confined
from mimoagent.viewer.progress import IN_PROGRESS, STOPPED, Activity, activity

_REST = 10
"""After a look at the disk, the next waits this many times as long, so that a run keeps its CPU."""
_LEAST_REST_SECONDS = 0.2
_UNFINISHED = {IN_PROGRESS: "running", STOPPED: "stopped"}


class NotFoundError(InputError):
    pass


class Entry(NamedTuple):
    run: Run
    result: Result

    @property
    def outcome(self) -> str:
        return _UNFINISHED.get(self.result.exit_status) or outcome_of(self.result)

    @property
    def key(self) -> tuple[str, str]:
        return self.run.name, self.result.unit_id

    @property
    def has_result(self) -> bool:
        return self.result.exit_status not in _UNFINISHED

    @property
    def is_outdated(self) -> bool:
        return self.has_result and self.result.unit_id in self.run.outdated

    @property
    def number(self) -> str:
        """What follows the task in the rollout's name. A pool may sample one task in many groups."""
        result = self.result
        group = "" if result.request is None else f"{result.request}."
        return "" if result.unit_id == result.instance_id else f"#{group}{result.rollout}"

    def brief(self) -> dict[str, Any]:
        """Enough to draw it as a cell, and to link to it."""
        result = self.result
        return {
            "run": self.run.name,
            "unit": result.unit_id,
            "task": result.instance_id,
            "rollout": result.rollout,
            "number": self.number,
            "config": result.config,
            "outdated": self.is_outdated,
            "outcome": self.outcome,
            "status": result.exit_status,
            "reward": result.reward,
        }


class Shelf:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = list(runs)
        for run in runs:
            run.check = partial(confined, run.saved.path)
        self.activity = {run.name: Activity(False, {}) for run in runs}
        self._next_look = 0.0
        self._report: tuple[list[int], Report] | None = None

    @property
    def revision(self) -> object:
        """Changes when a rollout begins, ends or is stopped."""
        return [run.revision for run in self.runs], self.activity

    def refresh(self) -> None:
        if time.monotonic() < self._next_look:
            return
        spent = 0.0
        for run in self.runs:
            run.refresh()
            started = time.monotonic()
            self.activity[run.name] = activity(run)
            spent += time.monotonic() - started
        self._next_look = time.monotonic() + max(_LEAST_REST_SECONDS, _REST * spent)

    def report(self) -> Report:
        revisions = [run.revision for run in self.runs]
        if self._report is None or self._report[0] != revisions:
            self._report = revisions, report(self.runs)
        return self._report[1]

    def run(self, name: str) -> Run:
        for run in self.runs:
            if run.name == name:
                return run
        raise NotFoundError(f"No run named {name!r} is open. These are: {', '.join(self.activity)}.")

    def results(self, run: Run) -> dict[Key, Result]:
        """A rollout that is being run again is shown as in progress."""
        begun = self.activity[run.name].begun
        return run.results | begun if begun else run.results

    def entries(self, name: str = "") -> Iterator[Entry]:
        """Of one run, or of all."""
        runs = [self.run(name)] if name else self.runs
        return (Entry(run, result) for run in runs for result in self.results(run).values())

    def begun(self) -> list[Entry]:
        return [Entry(run, result) for run in self.runs for result in self.activity[run.name].begun.values()]

    def entry(self, name: str, unit: str) -> Entry:
        run = self.run(name)
        for result in self.results(run).values():
            if result.unit_id == unit:
                return Entry(run, result)
        raise NotFoundError(f"The run {name} has no rollout {unit!r}.")

    def of_task(self, task: str) -> list[Entry]:
        return [
            Entry(run, result)
            for run in self.runs
            for result in in_group_order(each for key, each in self.results(run).items() if key[0] == task)
        ]


def in_group_order(results: Iterable[Result]) -> list[Result]:
    return sorted(results, key=lambda result: (result.request or 0, result.rollout, result.unit_id))
