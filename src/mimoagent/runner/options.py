"""How a run is made. None of it can change a result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mimoagent.rollout.limits import Limits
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
    keep_changed: bool = False
    no_retry: Sequence[str] = ()
    """An earlier error is kept if its status holds one of these, in any case."""
    on_progress: Callable[[Progress], None] | None = None

    def limits(self) -> Limits:
        return Limits(self.workers, self.max_starting, self.max_grading, self.max_sandboxes)
