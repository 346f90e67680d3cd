"""Reads a dataset, selects rows by id, and validates the selected ones as tasks."""

import random
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mimoagent import registry
from mimoagent.datasets.reading.entry import Entry
from mimoagent.datasets.reading.sources import Source, open_source
from mimoagent.datasets.reading.validation import make_task, warn_of_slips
from mimoagent.datasets.task import Task
from mimoagent.errors import InputError

SHUFFLE_SEED = 42


def load_tasks(
    source: str | Path | Iterable[Mapping[str, Any]],
    *,
    split: str = "dev",
    shuffle: bool = False,
    filter: str = "",
    slice: str = "",
    ids: Collection[str] | None = None,
) -> list[Task]:
    """The tasks of a file, a folder, a Hugging Face dataset or rows in memory. Raises `InputError`.

    Selection goes in this order: `shuffle` (the same way each time), `filter` (a regular expression that
    matches the start of an id), `ids`, `slice` (`a:b:c`; a bare `5` is the first five).
    """
    selection = _Selection(shuffle, _parse_filter(filter), ids, _parse_slice(slice))
    rows = open_source(source, split)
    if not filter and not slice and ids is None:
        by_id = {entry.id: make_task(entry) for entry in _distinct(rows)}
        tasks = [by_id[task_id] for task_id in selection.apply(list(by_id), rows.name)]
    else:  # reading twice keeps the rows that are not selected out of memory
        tasks = _fetch(rows, selection.apply([entry.id for entry in _distinct(rows)], rows.name))
    warn_of_slips(tasks)
    return tasks


@dataclass(frozen=True, slots=True)
class _Selection:
    shuffle: bool
    pattern: re.Pattern[str]
    ids: Collection[str] | None
    window: slice

    def apply(self, known: list[str], source: str) -> list[str]:
        if not known:
            raise InputError(f"{source}: holds no rows")
        if self.shuffle:
            known = sorted(known)
            random.Random(SHUFFLE_SEED).shuffle(known)
        chosen = [task_id for task_id in known if self.pattern.match(task_id)]
        if not chosen:
            raise InputError(
                f"{source}: the filter {self.pattern.pattern!r} matches the start of none of the "
                f"{len(known)} ids, such as {known[0]!r}"
            )
        if self.ids is not None:
            wanted = _check_ids(self.ids, known, source)
            chosen = [task_id for task_id in chosen if task_id in wanted]
            if not chosen:
                why = "the filter matches none of the given ids" if wanted else "the list of ids is empty"
                raise InputError(f"{source}: nothing is selected: {why}")
        if not chosen[self.window]:
            raise InputError(f"{source}: the slice selects none of the {len(chosen)} rows")
        return chosen[self.window]


def _check_ids(ids: Collection[str], known: list[str], source: str) -> set[str]:
    wanted = {ids} if isinstance(ids, str) else set(map(str, ids))
    if missing := sorted(wanted.difference(known)):
        listed = ", ".join(map(repr, missing[:5])) + (f" and {len(missing) - 5} more" * (len(missing) > 5))
        guess = registry.nearest(missing[0], known) if len(known) <= 5000 else None
        hint = f" (did you mean {guess!r}?)" if guess else ""
        raise InputError(f"{source}: has no row with the id {listed}{hint}")
    return wanted


def _parse_filter(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"the filter {text!r} is not a regular expression: {error}") from None


def _parse_slice(text: str) -> slice:
    try:
        window = slice(*(int(part) if part.strip() else None for part in text.split(":")))
        window.indices(0)
    except (ValueError, TypeError):
        raise InputError(
            f"the slice {text!r} is not START:STOP or START:STOP:STEP in whole numbers, with a STEP "
            "other than 0; for example 0:10"
        ) from None
    return window


def _distinct(rows: Source) -> Iterator[Entry]:
    seen: dict[str, tuple[str, str]] = {}
    for entry in rows.read():
        # Each id names a directory, and macOS and Windows ignore case and the spelling of accents there.
        key = unicodedata.normalize("NFC", entry.id).lower()
        if key in seen:
            other, place = seen[key]
            if other == entry.id:
                raise InputError(f"{entry.place}: duplicate instance_id {other!r}, first at {place}")
            raise InputError(
                f"{entry.place}: instance_id {entry.id!r} and {other!r} (at {place}) would share a "
                "directory on file systems that ignore case; rename one"
            )
        seen[key] = entry.id, entry.place
        yield entry


def _fetch(rows: Source, chosen: list[str]) -> list[Task]:
    wanted = set(chosen)
    tasks: dict[str, Task] = {}
    for entry in rows.read():
        if entry.id in wanted:
            tasks[entry.id] = make_task(entry)
            if len(tasks) == len(wanted):
                return [tasks[task_id] for task_id in chosen]
    raise InputError(f"{rows.name}: changed while it was being read")
