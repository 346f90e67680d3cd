"""Turns run directories into what trainers and other tools read. Nothing is held but one group."""

from collections.abc import Callable, Sequence
from pathlib import Path

from mimoagent.errors import InputError
from mimoagent.export.atif import Atif
from mimoagent.export.base import Format, Summary
from mimoagent.export.selection import Filters, select
from mimoagent.export.sft import Sft
from mimoagent.export.swebench import Predictions
from mimoagent.export.tokens import Tokens
from mimoagent.store.layout import RESULTS_FILE
from mimoagent.store.saved import read_groups

FORMATS: dict[str, Callable[[Path, Filters, Summary], Format]] = {
    "tokens": Tokens,
    "sft": Sft,
    "atif": Atif,
    "swebench": Predictions,
}


def export(
    runs: Sequence[str | Path],
    format: str,
    output: Path,
    filters: Filters | None = None,
    results_file: str = RESULTS_FILE,
) -> Summary:
    """The output appears whole or not at all. A damaged rollout is warned of, counted and passed over."""
    if format not in FORMATS:
        raise InputError(f"unknown format {format!r}; choose one of {', '.join(FORMATS)}")
    if any(output.resolve() == (Path(run) / results_file).resolve() for run in runs):
        raise InputError(f"-o {output} would overwrite a run's results")
    filters, summary = filters or Filters(), Summary()
    writer = FORMATS[format](output, filters, summary)
    with writer.files:
        for group in read_groups(runs, results_file):
            for rollout, advantage, refusal in select(group, filters, writer.demands.refuses):
                summary.count(refusal or writer.try_to_add(rollout, advantage))
        writer.finish()
    return summary
