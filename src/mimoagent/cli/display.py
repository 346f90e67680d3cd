"""Shows a run: a line per result, a live bar where there is a terminal, and the closing summary."""

import asyncio
import sys
from collections.abc import Awaitable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from mimoagent.cli.console import count, printable, say
from mimoagent.cli.summary import closing_lines, result_line, status
from mimoagent.runner.progress import Progress
from mimoagent.store.layout import RESULTS_FILE

T = TypeVar("T")


class Display:
    def __init__(self) -> None:
        self.progress: Progress | None = None
        self._live = ExitStack()

    def __call__(self, progress: Progress) -> None:
        if self.progress is None:
            self.progress = progress
            kept = f" ({progress.resumed} have a result already)" if progress.resumed else ""
            say(f"Running {count(progress.total - progress.resumed, 'rollout')}{kept}")
            if sys.stdout.isatty():
                self._live.enter_context(_live_bar(progress))
        if result := progress.latest:
            say(result_line(progress, result))

    async def with_status_lines(self, work: Awaitable[T], interval: float) -> T:
        """For a log file, which has no live bar."""

        async def repeat() -> None:
            while interval:
                await asyncio.sleep(interval)
                if self.progress:
                    say(" | ".join(status(self.progress)))

        repeating = asyncio.create_task(repeat())
        try:
            return await work
        finally:
            repeating.cancel()

    @property
    def exit_code(self) -> int:
        """0 only if every rollout has its result."""
        return int(bool(self.progress and (self.progress.errors or self.progress.stopped_by)))

    def close(self) -> None:
        self._live.close()


@contextmanager
def shown(
    output: str | Path | None, *, summary: bool = True, results_file: str = RESULTS_FILE
) -> Iterator[Display]:
    """Gives the `on_progress` of a run, and prints the summary however the run ends."""
    display = Display()
    try:
        yield display
    finally:
        display.close()
        if display.progress and summary:
            say("\n" + "\n".join(closing_lines(display.progress, output, results_file)))


@contextmanager
def _live_bar(progress: Progress) -> Iterator[None]:
    from rich.console import Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    def render() -> Any:
        return Group(
            *(Text(printable(line)) for line in status(progress)), ProgressBar(progress.total, progress.done)
        )

    with Live(get_renderable=render, refresh_per_second=2, transient=True):
        yield
