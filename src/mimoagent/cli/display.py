"""Shows a run: a line per result, a live bar where there is a terminal, and the closing summary."""

import asyncio
import datetime
import shlex
import sys
from collections.abc import Awaitable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from mimoagent.cli.console import program, say
from mimoagent.runner.progress import Progress
from mimoagent.store.layout import RESULTS_FILE

T = TypeVar("T")
_ERROR_CHARS = 300
_CAUSES = 10


class Display:
    def __init__(self) -> None:
        self.progress: Progress | None = None
        self._live = ExitStack()

    def __call__(self, progress: Progress) -> None:
        if self.progress is None:
            self.progress = progress
            kept = f" ({progress.resumed} have a result already)" if progress.resumed else ""
            say(f"Running {_count(progress.total - progress.resumed, 'rollout')}{kept}")
            if sys.stdout.isatty():
                self._live.enter_context(_live_bar(progress))
        if result := progress.latest:
            reward = "" if result.reward is None else f"  reward {result.reward:g}"
            error = f"  {result.error.strip().splitlines()[0][:_ERROR_CHARS]}" if result.error else ""
            position = f"[{progress.done:>{len(str(progress.total))}}/{progress.total}]"
            say(f"{position} {result.unit_id}: {result.exit_status}{reward}{error}")

    async def with_status_lines(self, work: Awaitable[T], interval: float) -> T:
        """For a log file, which has no live bar."""

        async def repeat() -> None:
            while interval:
                await asyncio.sleep(interval)
                if self.progress:
                    say(_status(self.progress))

        repeating = asyncio.create_task(repeat())
        try:
            return await work
        finally:
            repeating.cancel()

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
            say("\n" + "\n".join(_summary(display.progress, output, results_file)))


def _summary(progress: Progress, output: str | Path | None, results_file: str) -> Iterator[str]:
    yield f"{progress.done} of {_count(progress.total, 'rollout')} done in {_clock(progress.elapsed)}"
    for status, number in progress.statuses.most_common():
        yield f"  {number:>6}  {status}"
    errors = progress.errors.total()
    if progress.graded:
        rates = (
            f"Passed: {progress.passed} of {progress.graded} graded ({progress.passed / progress.graded:.1%})"
        )
        if progress.graded < progress.total:
            rates += f"; {progress.passed / progress.total:.1%} of all {progress.total}"
        yield rates
    if progress.skipped:
        yield f"Skipped as invalid, and in no figure here: {_count(sum(progress.skipped.values()), 'task')}"
        yield from (f"  {number:>6}  {cause}" for cause, number in islice(progress.skipped.items(), _CAUSES))
    if progress.mean_reward is not None:
        yield f"Mean reward: {progress.mean_reward:.3f}"
    if errors:
        causes = ", ".join(f"{number} {cause}" for cause, number in progress.errors.most_common())
        yield f"Errors, with no reward: {causes}"
    if progress.tokens:
        yield f"Tokens: {progress.tokens:,}"
    if output is not None:
        yield f"Output: {output}"
        option = [] if results_file == RESULTS_FILE else ["--results-file", results_file]
        where = shlex.join([str(output), *option])
        yield f"  Statistics:    {program()} stats {where}"
        yield f"  Trajectories:  {program()} view {where}"
    if errors or progress.done < progress.total:
        yield "The same command runs the missing and failed rollouts again."


def _status(progress: Progress) -> str:
    left = progress.seconds_left
    parts = [
        f"{progress.done}/{progress.total} done",
        f"{progress.running} running",
        f"pass {progress.passed / progress.graded:.0%}" if progress.graded else "pass -",
        _count(progress.errors.total(), "error"),
        f"{progress.tokens:,} tokens",
        f"{'?' if left is None else _clock(left)} left",
    ]
    return " | ".join(parts)


@contextmanager
def _live_bar(progress: Progress) -> Iterator[None]:
    from rich.console import Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    def render() -> Any:
        return Group(Text(_status(progress)), ProgressBar(progress.total, progress.done))

    with Live(get_renderable=render, refresh_per_second=2, transient=True):
        yield


def _clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
