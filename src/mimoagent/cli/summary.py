"""The words for a run's progress: while it runs, and when it has ended."""

import datetime
import shlex
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from mimoagent.cli.console import count, program
from mimoagent.runner.progress import Progress
from mimoagent.runner.redo import OUTDATED
from mimoagent.store.layout import RESULTS_FILE
from mimoagent.store.result import Result

_ERROR_CHARS = 300
_CAUSES = 10
_FETCHES = 3
_PHASES = {"set_up": "setting up", "act": "acting", "collect": "collecting", "grade": "grading"}


def result_line(progress: Progress, result: Result) -> str:
    reward = "" if result.reward is None else f"  reward {_reward(result.reward)}"
    error = f"  {result.error.strip().splitlines()[0][:_ERROR_CHARS]}" if result.error else ""
    position = f"[{progress.done:>{len(str(progress.total))}}/{progress.total}]"
    return f"{position} {result.unit_id}: {result.exit_status}{reward}{error}"


def status(progress: Progress) -> Iterator[str]:
    activity, spent, left = progress.activity(), progress.spent, progress.seconds_left
    parts = [
        f"{progress.done}/{progress.total} done",
        f"{activity.running} running",
        f"pass {progress.passed / progress.graded:.0%}" if progress.graded else "pass -",
        count(progress.errors.total(), "error"),
        f"{spent.tokens:,} tokens",
        _dollars(spent.dollars) if progress.is_priced else "",
        "stopping" if progress.stopped_by else f"{'?' if left is None else _clock(left)} left",
    ]
    yield " | ".join(filter(None, parts))
    phases = ", ".join(f"{activity.phases.get(phase, 0)} {doing}" for phase, doing in _PHASES.items())
    mean = progress.mean_reward
    yield phases if mean is None else f"{phases} | mean reward {mean:.3f}"
    yield from activity.fetching[:_FETCHES]
    if (more := len(activity.fetching) - _FETCHES) > 0:
        yield f"and {count(more, 'more image')}"


def closing_lines(progress: Progress, output: str | Path | None, results_file: str) -> Iterator[str]:
    yield f"{progress.done} of {count(progress.total, 'rollout')} done in {_clock(progress.elapsed)}"
    yield from _outcomes(progress)
    yield from _spending(progress)
    if output is not None:
        yield f"Output: {output}"
        option = [] if results_file == RESULTS_FILE else ["--results-file", results_file]
        where = shlex.join([str(output), *option])
        yield f"  Statistics:    {program()} stats {where}"
        yield f"  Trajectories:  {program()} view {where}"
    yield from _going_on(progress)


def _going_on(progress: Progress) -> Iterator[str]:
    if progress.stopped_by:
        unrun = count(progress.total - progress.done, "rollout")
        yield f"Stopped at {progress.stopped_by} with {unrun} left. To go on, run again with a higher limit."
    if progress.left_to_redo:
        yield (
            f"Not yet replaced: {count(len(progress.left_to_redo), 'old result')}. The same command would "
            f"begin the rerun anew. To finish it, use `--redo {OUTDATED}` as the only redo flag."
        )
    elif not progress.stopped_by and (progress.errors or progress.done < progress.total):
        yield "The same command runs the missing and failed rollouts again."


def _outcomes(progress: Progress) -> Iterator[str]:
    for name, number in progress.statuses.most_common():
        ends = sorted({*progress.reward_ranges.get(name, ())})
        is_plain = ends in ([], [int(name.endswith("Pass"))])
        yield f"  {number:>6}  {name}" + ("" if is_plain else f"  (reward {' to '.join(map(_reward, ends))})")
    if progress.graded:
        rates = (
            f"Passed: {progress.passed} of {progress.graded} graded ({progress.passed / progress.graded:.1%})"
        )
        if progress.graded < progress.total:
            rates += f"; {progress.passed / progress.total:.1%} of all {progress.total}"
        yield rates
    if progress.skipped:
        yield f"Skipped as invalid, and in no figure here: {count(sum(progress.skipped.values()), 'task')}"
        yield from (f"  {number:>6}  {cause}" for cause, number in islice(progress.skipped.items(), _CAUSES))
    if progress.mean_reward is not None:
        yield f"Mean reward: {progress.mean_reward:.3f}"
    if progress.errors:
        causes = ", ".join(f"{number} {cause}" for cause, number in progress.errors.most_common())
        yield f"Errors, with no reward: {causes}"


def _spending(progress: Progress) -> Iterator[str]:
    kept, spent = progress.in_results, progress.spent
    if kept.tokens:
        yield f"Tokens: {kept.tokens:,}"
        if progress.is_priced:
            yield f"Cost: {_dollars(kept.dollars)}"
    if spent.tokens > kept.tokens:
        cost = f", {_dollars(spent.dollars - kept.dollars)}" if progress.is_priced else ""
        yield f"Also used, by attempts that left no result: {spent.tokens - kept.tokens:,} tokens{cost}"


def _reward(reward: float) -> str:
    """A reward just short of 1 must not be rounded to what looks like a pass."""
    short = f"{reward:g}"
    return f"{reward:.15g}" if float(short).is_integer() else short


def _dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 or not amount else f"${amount:.4f}"


def _clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))
