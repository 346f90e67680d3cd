"""The fields of a result, and those of the statistics."""

from collections.abc import Iterator

from mimoagent import Result
from mimoagent.analysis.figures import Figures
from mimoagent.config.descriptions import own_docstrings
from reference_pages.markdown import opening, table


def lines() -> Iterator[str]:
    yield from opening("Fields of the results", "[Outputs](../outputs.md) describes the run directory.")
    for title, struct in (("A line of `results.jsonl`", Result), ("`mimoagent stats --json`", Figures)):
        described = own_docstrings(struct)
        rows = [(f"`{key}`", described.get(key, "")) for key in struct.__struct_fields__]
        yield from (f"## {title}", "", *table(("Field", "Meaning"), rows))
