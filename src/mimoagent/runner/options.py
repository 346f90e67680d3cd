"""How a run is made. None of it can change a result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path

from mimoagent.datasets.skipping import Skipped
from mimoagent.errors import InputError
from mimoagent.rollout.limits import Limits
from mimoagent.runner.budget import RunBudget
from mimoagent.runner.progress import Progress
from mimoagent.store.layout import RESULTS_FILE


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    output: str | Path | None = None
    results_file: str = RESULTS_FILE
    workers: int = 1
    max_starting: int | None = None
    max_grading: int | None = None
    max_sandboxes: int | None = None
    retries: int = 2
    redo_existing: bool = False
    redo: Sequence[str] = ()
    """Patterns for the earlier results that are to be replaced."""
    budget: RunBudget = field(default_factory=RunBudget)
    keep_changed: bool = False
    keep_sandboxes: str | None = None
    no_retry: Sequence[str] = ()
    """An earlier error is kept if its status holds one of these, in any case."""
    skipped: Sequence[Skipped] = ()
    """The tasks that were left out as invalid, for the record."""
    on_progress: Callable[[Progress], None] | None = None

    def __post_init__(self) -> None:
        require_at_least(
            1, workers=self.workers, max_starting=self.max_starting, max_grading=self.max_grading
        )
        require_at_least(1, max_sandboxes=self.max_sandboxes)
        require_at_least(0, retries=self.retries)
        if (self.max_sandboxes or self.workers) < self.workers:
            raise InputError(
                f"--max-sandboxes {self.max_sandboxes} is below --workers {self.workers}, "
                "and each worker needs a sandbox"
            )
        if self.redo and self.redo_existing:
            raise InputError("--redo-existing replaces every result, so leave out either it or --redo")
        if self.keep_sandboxes not in (None, "failed", "all"):
            raise InputError(f"--keep-sandboxes must be failed or all, not {self.keep_sandboxes!r}")
        if self.keep_sandboxes and self.output is None:
            raise InputError("keep_sandboxes needs an output directory, in which to note where they are")
        name = Path(self.results_file)
        if name.is_absolute() or ".." in name.parts or not name.name:
            raise InputError(
                f"--results-file {self.results_file!r} must be a name under the output directory"
            )

    def limits(self) -> Limits:
        return Limits(self.workers, self.max_starting, self.max_grading, self.max_sandboxes)


def require_at_least(least: int, **values: int | None) -> None:
    for name, value in values.items():
        if value is not None and (not isinstance(value, Integral) or value < least):
            raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
