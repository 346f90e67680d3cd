"""The fields of a row, for the dataset types whose rows people write."""

from collections.abc import Iterator

from mimoagent import Row, registry
from mimoagent.config.descriptions import field_descriptions
from reference_pages.markdown import choices_of, code_list, default_of, opening, table

# The rows of the other types are taken as their owners publish them, or are made from a folder.
HAND_WRITTEN = ("generic", "opensource-code", "deepswe")


def rows_of(row: type[Row]) -> dict[str, tuple[str, str, str]]:
    described = field_descriptions(row)
    return {
        key: (f"`{key}`", default_of(field), described.get(key, "") + choices_of(field.annotation))
        for key, field in row.model_fields.items()
    }


def lines() -> Iterator[str]:
    yield from opening("Fields of a row", "[Datasets](../datasets.md) says how a row's type is chosen.")
    common = rows_of(Row)
    yield from ("## Every row", "", *table(("Field", "Default", "Meaning"), common.values()))
    for name in HAND_WRITTEN:
        own = rows_of(registry.resolve("dataset", name).Row)
        own = {key: cells for key, cells in own.items() if cells != common.get(key)}
        yield from (f"## `{name}`", "")
        yield from table(("Field", "Default", "Meaning"), (cells for cells in own.values() if cells[2]))
        if others := [key for key, cells in own.items() if not cells[2]]:
            yield from (f"Its other fields are {code_list(others)}.", "")
