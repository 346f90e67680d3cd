"""Which results a run has set out to replace, and has not replaced yet.

A file beside the results lists their units on its first line. Each later line names one that was replaced.
"""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from mimoagent.store.results_file import append_line
from mimoagent.trajectory.storage import Folder, from_json, to_json, writing


def path_beside(results: Path) -> Path:
    return results.with_name(f".{results.name}.outdated")


def write(path: Path, unit_ids: Collection[str]) -> None:
    if unit_ids:
        Folder(path.parent).write(path.name, to_json(sorted(unit_ids)) + "\n")
    else:
        with writing(path):
            path.unlink(missing_ok=True)


def strike(path: Path, unit_id: str) -> None:
    append_line(path, to_json(unit_id))


def read(path: Path) -> set[str]:
    """A line that is still being written ends the reading."""
    unit_ids = set[str]()
    with suppress(OSError, ValueError, TypeError, RecursionError), path.open("rb") as file:
        unit_ids.update(from_json(file.readline()))
        for line in file:
            unit_ids.discard(from_json(line))
    return unit_ids
