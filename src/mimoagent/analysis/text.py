"""A report as lines for a terminal."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from mimoagent.analysis.comparison import Comparison, Difference, Flip
from mimoagent.analysis.figures import Figures
from mimoagent.analysis.intervals import Interval
from mimoagent.analysis.report import Report, RunReport
from mimoagent.analysis.usage import Cost, Spread
from mimoagent.trajectory.storage import to_json

_MOST_LISTED = 10
_LABEL_WIDTH = 14
_SETTING_CHARS = 40
Format = Callable[[float], str]


def lines(report: Report, by: str | None) -> Iterator[str]:
    for run in report.runs:
        yield from _run(run, by)
        yield ""
    if report.comparisons:
        yield from _table("run", [run.figures for run in report.runs])
        for comparison in report.comparisons:
            yield from _comparison(comparison)
        yield ""
    yield "In brackets: 95% intervals, clustered by task."


def _run(run: RunReport, by: str | None) -> Iterator[str]:
    figures = run.figures
    models = f" ({', '.join(figures.models)})" if figures.models else ""
    yield f"{figures.name}{models}: {_count(figures.rollouts, 'rollout')} of {_count(figures.tasks, 'task')}"
    if figures.unrun:
        yield f"  UNFINISHED: {figures.unrun:,} more have no result yet, and count as 0 in the score."
    if run.outdated:
        yield f"  UNFINISHED: a rerun has yet to replace {_count(run.outdated, 'old result')} counted here."
    if run.unreadable_lines:
        yield f"  WARNING: {_count(run.unreadable_lines, 'unreadable line')} of results left out."
    yield from (f"  WARNING: {warning}" for warning in figures.warnings)
    if figures.rollouts:
        yield ""
        yield from (f"  {label:<{_LABEL_WIDTH}}{text}" for label, text in _rows(run) if text)
    if run.configs:
        yield ""
        yield from _table("config", run.configs)
    for comparison in run.comparisons:
        yield from _comparison(comparison)
    if by and run.by and run.by != run.configs:
        yield ""
        yield from _table(by, run.by)


def _rows(run: RunReport) -> Iterator[tuple[str, str]]:
    figures, skipped = run.figures, run.skipped
    if figures.score is not None:
        score = _estimate(figures.score, figures.score_interval, _percent)
        whole = figures.rollouts + figures.unrun
        standing = "provisional" if figures.unrun or run.outdated else "the figure to publish"
        yield "Score", f"{score}  {figures.passed:,} passed of all {whole:,}, errors as 0: {standing}"
    if skipped:
        yield (
            "Skipped",
            f"{_count(sum(skipped.values()), 'invalid task')}, not in the score: {_counts(skipped)}",
        )
    if figures.graded:
        rate = _estimate(figures.pass_rate, figures.pass_rate_interval, _percent)
        yield "Pass rate", f"{rate}  {figures.passed:,} of {figures.graded:,} graded"
    if figures.mean_reward is not None:
        yield "Mean reward", _estimate(figures.mean_reward, figures.mean_reward_interval, _reward)
    if figures.reward_parts.keys() - {"task"}:
        yield (
            "  its parts",
            ", ".join(f"{name} {_reward(mean)}" for name, mean in figures.reward_parts.items()),
        )
    for k, value in figures.pass_at_k.items():
        if k <= 8 or k.bit_count() == 1 or k == len(figures.pass_at_k):
            left_out = figures.pass_at_k_left_out[k]
            note = f"  leaves out {_count(left_out, 'task')} with fewer than {k} graded" if left_out else ""
            yield f"pass@{k}", _estimate(value, figures.pass_at_k_interval[k], _percent) + note
    if len(figures.pass_at_k) > 1:
        yield "Groups", _shares({kind.replace("_", "-"): n for kind, n in figures.groups.items()}, _whole)
    yield (
        "Errors",
        f"{figures.errors:,} of {figures.rollouts:,}: {_counts(figures.errors_by_cause)}"
        if figures.errors
        else "none",
    )
    yield "Not graded", _whole(figures.ungraded) if figures.ungraded else ""
    yield "Stop reasons", _counts(figures.stop_reasons)
    yield "Flags", _counts(figures.flags)
    yield "Steps", _spread(figures.steps, lambda steps: f"{round(steps, 1):,}".removesuffix(".0"))
    yield "Tokens", _spread(figures.tokens, _whole)
    for role, tokens in figures.tokens_by_role.items():
        yield f"  {role}", _counts({kind.replace("_", " "): n for kind, n in tokens.items() if n})
    yield "Cost", _cost(figures.cost) if figures.cost else ""
    yield "Time", _spread(figures.seconds, _duration)
    yield "  spent on", _shares({name: n for name, n in figures.seconds_by_phase.items() if n}, _duration)


def _table(heading: str, parts: Sequence[Figures]) -> Iterator[str]:
    k = max(len(part.pass_at_k) for part in parts)
    columns: dict[str, Callable[[Figures], str]] = {
        "rollouts": lambda part: _whole(part.rollouts),
        "errors": lambda part: _whole(part.errors),
        "score": lambda part: _estimate(part.score, part.score_interval, _percent),
        "mean reward": lambda part: _estimate(part.mean_reward, part.mean_reward_interval, _reward),
        f"pass@{k}": lambda part: _estimate(part.pass_at_k.get(k), None, _percent) if k > 1 else "-",
        "steps": lambda part: f"{part.steps.mean:.1f}" if part.steps else "-",
        "tokens": lambda part: _whole(part.tokens.mean) if part.tokens else "-",
        "cost": lambda part: _dollars(part.cost.per_rollout) if part.cost else "-",
    }
    cells = [[name, *map(cell, parts)] for name, cell in columns.items()]
    filled = [column for column in cells if set(column[1:]) != {"-"}]
    names = [heading, *(" ".join(part.name.splitlines()) for part in parts)]
    width, widths = max(map(len, names)), [max(map(len, column)) for column in filled]
    for name, *row in zip(names, *filled, strict=True):
        yield f"  {name:<{width}}  " + "  ".join(map(str.rjust, row, widths))


def _comparison(comparison: Comparison) -> Iterator[str]:
    yield ""
    heading = f"  {comparison.candidate} against {comparison.baseline}"
    if not comparison.pass_at_1:
        yield f"{heading}: one of them has no graded rollout."
        return
    if comparison.pass_at_1.paired:
        others = comparison.unshared_tasks
        left_out = f" ({others:,} that only one has graded left out)" if others else ""
        yield f"{heading}, paired on {_count(comparison.shared_tasks, 'shared task')}{left_out}"
    else:
        yield f"{heading}, unpaired: they share {_count(comparison.shared_tasks, 'task')}"
    rows = [("pass@1", _difference(comparison, comparison.pass_at_1, _percent, _points))]
    if comparison.mean_reward and comparison.mean_reward != comparison.pass_at_1:
        rows.append(
            ("Mean reward", _difference(comparison, comparison.mean_reward, _reward, "{:+.3f}".format))
        )
    rows += [("Gained", _flips(comparison.gained)), ("Lost", _flips(comparison.lost))]
    for place, (key, pair) in enumerate(comparison.settings.items()):
        rows.append(("" if place else "Config", f"{key}: {' -> '.join(map(_setting, pair))}"))
    if comparison.changed_tasks:
        rows.append(("WARNING", f"the rows of {_count(comparison.changed_tasks, 'shared task')} differ"))
    yield from (f"    {label:<{_LABEL_WIDTH - 2}}{text}" for label, text in rows if text)


def _difference(comparison: Comparison, found: Difference, level: Format, change: Format) -> str:
    verdict = {
        "better": f"{comparison.candidate} is better",
        "worse": f"{comparison.candidate} is worse",
        "within_noise": "the difference is within noise",
        "too_few_tasks": "too few tasks to tell",
    }[found.verdict]
    size = _estimate(found.difference, found.interval, change)
    return f"{level(found.baseline)} -> {level(found.candidate)}, {size}: {verdict}"


def _flips(flips: Sequence[Flip]) -> str:
    listed = [
        "{} ({}/{} -> {}/{})".format(flip.instance_id, *flip.baseline, *flip.candidate)
        for flip in flips[:_MOST_LISTED]
    ]
    if len(flips) > _MOST_LISTED:
        listed.append(f"and {len(flips) - _MOST_LISTED:,} more, which --json lists")
    return f"\n{'':<{_LABEL_WIDTH + 2}}".join([_count(len(flips), "task"), *listed]) if flips else ""


def _setting(value: object) -> str:
    text = "unset" if value is None else to_json(value)
    return text if len(text) <= _SETTING_CHARS else f"{text[:_SETTING_CHARS]}..."


def _estimate(value: float | None, interval: Interval | None, form: Format) -> str:
    if value is None:
        return "-"
    return form(value) + (f" [{form(interval[0])}, {form(interval[1])}]" if interval else "")


def _spread(spread: Spread | None, form: Format) -> str:
    if spread is None:
        return ""
    return ", ".join(
        f"{name} {form(getattr(spread, name))}" for name in ("mean", "median", "p90", "max", "total")
    )


def _cost(cost: Cost) -> str:
    text = f"{_dollars(cost.total)}: {_dollars(cost.per_rollout)} per rollout"
    if cost.per_pass is not None:
        text += f", {_dollars(cost.per_pass)} per pass"
    return text + (f"; {cost.unpriced_tokens:,} more tokens have no price" if cost.unpriced_tokens else "")


def _shares(parts: Mapping[str, float], form: Format) -> str:
    total = sum(parts.values())
    return ", ".join(f"{name} {part / total:.0%} ({form(part)})" for name, part in parts.items())


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _whole(value: float) -> str:
    return f"{value:,.0f}"


def _percent(value: float) -> str:
    return f"{value:.1%}"


def _points(value: float) -> str:
    return f"{value * 100:+.1f}"


def _reward(value: float) -> str:
    return f"{value:.3f}"


def _dollars(value: float) -> str:
    return f"${value:,.{2 if value >= 1 else 4}f}"


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.{1 if seconds >= 1 else 2}f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"
