import math
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from mimoagent.errors import InputError

if TYPE_CHECKING:
    from collections import Counter

    from mimoagent.export.base import Summary

Format = StrEnum("Format", ["tokens", "sft", "atif", "swebench"])
Role = StrEnum("Role", ["policy", "side", "judge", "user"])


def _patterns(help: str) -> object:
    return Option(metavar="PATTERN", help=f"{help} Repeatable; * matches anything.", show_default=False)


def export(
    runs: Annotated[list[Path], Argument(metavar="RUN", help="Output directories of runs.")],
    format: Annotated[Format, Option("-f", "--format", help="See docs/training-data.md.")],
    output: Annotated[
        Path, Option("-o", "--output", metavar="OUT", help="A .jsonl or .parquet file; for atif a directory.")
    ],
    min_reward: Annotated[float | None, Option(help="Keep rollouts with at least this reward.")] = None,
    best_of_group: Annotated[bool, Option("--best-of-group", help="Keep one rollout per group.")] = False,
    rewards_differ: Annotated[
        bool, Option("--rewards-differ", help="Keep groups whose rewards are not all equal.")
    ] = False,
    with_flag: Annotated[list[str] | None, _patterns("Keep rollouts with such a flag.")] = None,
    without_flag: Annotated[list[str] | None, _patterns("Leave out rollouts with such a flag.")] = None,
    config: Annotated[list[str] | None, _patterns("Keep rollouts of the config with this label.")] = None,
    agent: Annotated[
        list[str] | None, _patterns("Keep the conversations of this agent, such as main.")
    ] = None,
    role: Annotated[
        list[Role] | None, Option(help="Keep this role's conversations. Repeatable; tokens and sft: policy.")
    ] = None,
    keep_ungraded: Annotated[
        bool, Option("--keep-ungraded", help="tokens and sft: keep rollouts that have no reward.")
    ] = False,
    token_ids: Annotated[
        bool, Option("--token-ids", help="atif: give each step its ids, which grow quadratically.")
    ] = False,
    results_file: Annotated[str, Option(metavar="NAME", help="As given to the run.")] = "results.jsonl",
) -> None:
    """Turn runs into training data, ATIF trajectories or SWE-bench predictions."""
    from mimoagent import export as library
    from mimoagent.cli import console
    from mimoagent.export.selection import Filters
    from mimoagent.store.demands import DAMAGED

    console.prepare()
    if min_reward is not None and math.isnan(min_reward):
        raise InputError("--min-reward must be a number")
    filters = Filters(
        min_reward=min_reward,
        best_of_group=best_of_group,
        rewards_differ=rewards_differ,
        with_flags=with_flag or (),
        without_flags=without_flag or (),
        configs=config or (),
        agents=agent or (),
        roles=role or (),
        keep_ungraded=keep_ungraded,
        token_ids=token_ids,
    )
    summary = library.export(runs, format, output, filters, results_file)
    console.say("\n".join(_report(summary, "files" if format == "atif" else "rows")))
    raise Exit(int(not summary.written or DAMAGED in summary.left_out))


def _report(summary: "Summary", unit: str) -> list[str]:
    total = summary.rollouts + summary.left_out.total()
    lines = [f"Nothing was written: none of the {total} rollouts is left."]
    if summary.written:
        where = ", ".join(map(str, summary.written))
        lines = [f"Wrote {summary.rows} {unit} from {summary.rollouts} of {total} rollouts to {where}"]
    lines += _counts("Rollouts left out", summary.left_out)
    lines += _counts("Segments left out", summary.segments_left_out)
    merges = summary.merges
    if merges.turns:
        lines.append(f"Merged {merges.merged} of {merges.turns} turns ({merges.merged / merges.turns:.1%}).")
    if merges.first_difference:
        lines.append(
            "First difference: {run}/{unit_id}, {segment}, message {message}. From token {position}, within "
            "an earlier {within}, {was} became {now}.".format_map(merges.first_difference)
        )
    return lines


def _counts(heading: str, counts: "Counter[str]") -> list[str]:
    return (
        [f"{heading}:", *(f"{count:8}  {reason}" for reason, count in counts.most_common())] if counts else []
    )
