"""Everything that `mimoagent stats` says of some runs."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from mimoagent.analysis.comparison import Comparison, Side, compare
from mimoagent.analysis.figures import Figures, figures
from mimoagent.analysis.runs import Run, cause_of, key_of
from mimoagent.errors import InputError
from mimoagent.store.result import Result
from mimoagent.trajectory.storage import FORMAT_VERSION, to_json

_NONE = "(none)"
_SWEBENCH_ID = re.compile(r"(.+)__(.+)-\d+")
_NUMBER = re.compile(r"([0-9]+)")
_MAPS = ("row", "metadata")
_OFFERED = 30
_ROW_FIELDS = " Results keep a row's short fields, but none whose name suggests an answer, a test or a key."
_ALIASES = {"model": "model_name_or_path", "task": "instance_id", "flag": "flags"}


class RunReport(msgspec.Struct):
    figures: Figures
    outdated: int
    """The results that an unfinished rerun has yet to replace. They are in the figures."""
    unreadable_lines: int
    skipped: dict[str, int]
    """The tasks that `--skip-invalid` left out, by cause. They are in no figure."""
    configs: list[Figures]
    """Empty unless there are several."""
    comparisons: list[Comparison]
    """Of each other config with the first by name."""
    by: list[Figures]

    def as_json(self) -> dict[str, Any]:
        fields = msgspec.structs.asdict(self)
        return msgspec.structs.asdict(fields.pop("figures")) | fields


class Report(msgspec.Struct):
    runs: list[RunReport]
    comparisons: list[Comparison]
    """Of each later run with the first."""

    def as_json(self) -> dict[str, Any]:
        runs = [run.as_json() for run in self.runs]
        body = runs[0] if len(runs) == 1 else {"runs": runs, "comparisons": self.comparisons}
        return body | {"format_version": FORMAT_VERSION}


def report(runs: Sequence[Run], by: str | None = None) -> Report:
    sides = [Side(run.name, list(run.results.values()), run.manifest) for run in runs]
    return Report([_run_report(run, by) for run in runs], _against_first(sides))


def _run_report(run: Run, by: str | None) -> RunReport:
    results = list(run.results.values())
    configs = split(run, "config") if len({result.config for result in results}) > 1 else []
    return RunReport(
        figures(run.name, results, run.manifest, run.unrun),
        len(run.outdated),
        run.unreadable,
        run.manifest.skipped,
        [figures(*side) for side in configs],
        _against_first(configs),
        [figures(*side) for side in split(run, by)] if by and results else [],
    )


def _against_first(sides: Sequence[Side]) -> list[Comparison]:
    return [compare(sides[0], side) for side in sides[1:]]


def split(run: Run, field: str) -> list[Side]:
    """A rollout with a list of values, such as its flags, counts under each."""
    value_of = _reader(run, _ALIASES.get(field, field))
    parts = defaultdict[str, list[Result]](list)
    for result in run.results.values():
        for name in labels(value_of(result)):
            parts[name].append(result)
    return [Side(name, parts[name], run.manifest) for name in sorted(parts, key=natural_order)]


def labels(value: Any) -> list[str]:
    """The names of the parts of a split that a rollout with this value counts under."""
    values = (value or [None]) if isinstance(value, list) else [value]
    names = (
        _NONE if each in (None, "") else each if isinstance(each, str) else to_json(each) for each in values
    )
    return list(dict.fromkeys(names))


def _reader(run: Run, field: str) -> Callable[[Result], Any]:
    part, _, key = field.partition(".")
    if part in _MAPS and any(key in getattr(result, part) for result in run.results.values()):
        return lambda result: getattr(result, part).get(key)
    if field == "error_cause":
        return cause_of
    if field in Result.__struct_fields__:
        return lambda result: getattr(result, field)
    if added := run.added_field(field):
        return lambda result: added.get(key_of(result))
    if field == "repo":
        return lambda result: (
            (match := _SWEBENCH_ID.fullmatch(result.instance_id)) and "/".join(match.groups())
        )
    own = {f"{p}.{key}" for result in run.results.values() for p in _MAPS for key in getattr(result, p)}
    raise InputError(
        f"--by {field}: no line of {run.results_path} has such a field. Try config, dataset, model, task, "
        f"repo, exit_status, stop_reason, error_cause, {', '.join(['flags', *sorted(own)[:_OFFERED]])}."
        + (_ROW_FIELDS if part == "row" else "")
    )


def natural_order(name: str) -> str:
    """A sort key that puts `task-9` before `task-10`."""
    parts = _NUMBER.split(name)
    for place in range(1, len(parts), 2):
        parts[place] = parts[place].zfill(12)
    return "".join(parts)
