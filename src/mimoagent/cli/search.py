import gc
import sys
from collections.abc import Collection
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from mimoagent.cli import options
from mimoagent.errors import InputError

if TYPE_CHECKING:
    from mimoagent.analysis.runs import Run
    from mimoagent.analysis.search import Match
    from mimoagent.store.saved import SavedRollout

Role = StrEnum("Role", ["system", "developer", "user", "assistant", "tool"])
Outcome = StrEnum("Outcome", ["pass", "fail", "error", "ungraded"])
_REGEX_SIGNS = (".*", ".+", "|", "\\", "^", "$", "[")


def search(
    runs: Annotated[list[Path], Argument(metavar="RUN", help="Output directories of runs.")],
    pattern: Annotated[str, Argument(metavar="PATTERN", help="The text to find, in any case.")],
    role: Annotated[list[Role] | None, Option(help="Only in messages of this role. Repeatable.")] = None,
    tool: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only in this tool's calls and results. Repeatable.")
    ] = None,
    outcome: Annotated[
        list[Outcome] | None, Option(help="Only in rollouts that ended so. Repeatable.")
    ] = None,
    flag: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only in rollouts with this flag. Repeatable.")
    ] = None,
    regex: Annotated[
        bool, Option("-E", "--regex", help="PATTERN is a Python regular expression. This is slower.")
    ] = False,
    match_case: Annotated[
        bool, Option("-s", "--match-case", help="Tell capitals from small letters.")
    ] = False,
    json: Annotated[bool, Option("--json", help="Print a line of JSON for each match.")] = False,
    results_file: options.ResultsFile = "results.jsonl",
) -> None:
    """Find text in the conversations of runs, and print each line that holds it.

    Output is searched as a terminal shows it, and tool definitions are left out. As grep does, it exits with
    0 if it found something, 1 if not, and 2 for bad input or a rollout that could not be read.
    """
    from mimoagent.analysis.runs import open_runs
    from mimoagent.analysis.search import Search
    from mimoagent.cli import console
    from mimoagent.cli.parallel import on_all_cores

    gc.disable()  # It would walk every result many times, and find nothing.
    wanted = Search(pattern, regex=regex, match_case=match_case, roles=role or (), tools=tool or ())
    rollouts = _chosen(open_runs(runs, results_file), outcome or (), flag or ())

    def find(rollout: "SavedRollout") -> list[str] | InputError:
        try:
            return [
                _json(rollout, m) if json else _line(rollout, m, len(runs) > 1)
                for m in wanted.in_rollout(rollout)
            ]
        except InputError as error:
            return error

    lines = matching = unreadable = 0
    with on_all_cores(find, rollouts) as findings:
        for found in findings:
            if isinstance(found, InputError):
                console.complain(f"warning: {found}")
                unreadable += 1
            elif found:
                lines, matching = lines + len(found), matching + 1
                if not console.say("\n".join(found)):
                    break
    if not lines or sys.stdout.isatty():
        console.complain(
            f"{console.count(lines, 'line')} in {matching:,} of {console.count(len(rollouts), 'rollout')}"
        )
    if not (lines or regex) and any(sign in pattern for sign in _REGEX_SIGNS):
        console.complain("The pattern was taken as plain text. For a regular expression, add --regex.")
    raise Exit(2 if unreadable else 0 if lines else 1)


def _chosen(runs: "list[Run]", outcomes: Collection[str], flags: Collection[str]) -> "list[SavedRollout]":
    from mimoagent.analysis.report import natural_order
    from mimoagent.analysis.runs import outcome_of
    from mimoagent.cli.console import complain, count
    from mimoagent.store.saved import SavedRollout

    for run in runs:
        run.refresh()
        if run.unreadable:
            complain(f"warning: {run.results_path}: {count(run.unreadable, 'unreadable line')} left out")
    known = {flag for run in runs for result in run.results.values() for flag in result.flags}
    for flag in sorted({*flags} - known):
        complain(
            f"warning: no rollout has the flag {flag!r}. They have: {', '.join(sorted(known)) or 'none'}"
        )
    return [
        SavedRollout(run.saved, result)
        for run in runs
        for result in sorted(run.results.values(), key=lambda result: natural_order(result.unit_id))
        if (not outcomes or outcome_of(result) in outcomes) and (not flags or {*flags} & {*result.flags})
    ]


def _line(rollout: "SavedRollout", match: "Match", with_run: bool) -> str:
    unit = f"{rollout.run.name}/{rollout.result.unit_id}" if with_run else rollout.result.unit_id
    segment = "" if match.segment == "main" else f" {match.segment}"
    what = [match.role, *[match.part] * (match.part != "content"), *filter(None, [match.tool])]
    return f"{unit}{segment} step {match.step} ({' '.join(what)}): {match.excerpt}".replace("\n", "\\n")


def _json(rollout: "SavedRollout", match: "Match") -> str:
    from json import dumps

    from msgspec.structs import asdict

    from mimoagent.analysis.runs import outcome_of

    result = rollout.result
    about = {name: getattr(result, name) for name in ("instance_id", "rollout", "unit_id", "reward")}
    # It is in ASCII, which no terminal's encoding or escaping can spoil.
    return dumps({"run": rollout.run.name, **about, "outcome": outcome_of(result), **asdict(match)})
