import gc
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def stats(
    runs: Annotated[list[Path], Argument(metavar="RUN", help="Output directories of runs.")],
    by: Annotated[
        str | None,
        Option(
            metavar="FIELD", help="Split by a field of the results, such as flags, repo or row.difficulty."
        ),
    ] = None,
    json: Annotated[bool, Option("--json", help="Print JSON; see docs/statistics.md.")] = False,
    results_file: Annotated[str, Option(metavar="NAME", help="As given to the run.")] = "results.jsonl",
) -> None:
    """Score runs, with intervals, and compare each with the first."""
    from json import dumps

    import msgspec

    from mimoagent.analysis import text
    from mimoagent.analysis.report import report
    from mimoagent.analysis.runs import open_runs
    from mimoagent.cli import console

    gc.disable()  # it would walk every result many times, and find nothing
    opened = open_runs(runs, results_file)
    for run in opened:
        run.refresh()
    found = report(opened, by)
    if json:  # in ASCII, which no terminal's encoding or escaping can spoil
        console.say(dumps(msgspec.to_builtins(found.as_json()), indent=2))
    else:
        console.say("\n".join(text.lines(found, by)))
