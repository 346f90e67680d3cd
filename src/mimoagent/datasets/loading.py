"""Reads datasets, selects rows by id, and validates the selected ones as tasks."""

import random
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from mimoagent import registry
from mimoagent.config.text import read_text
from mimoagent.datasets.reading.entry import Entry
from mimoagent.datasets.reading.hugging_face import DEFAULT_SPLIT, Part
from mimoagent.datasets.reading.sources import Source, Sources, open_sources
from mimoagent.datasets.reading.validation import make_task, warn_of_slips
from mimoagent.datasets.skipping import ADVICE, Skipped, Tasks
from mimoagent.datasets.task import Task
from mimoagent.errors import InputError

SHUFFLE_SEED = 42
MAX_IDS = 2_000_000


def load_tasks(
    source: Sources,
    *,
    split: str = DEFAULT_SPLIT,
    subset: str | None = None,
    revision: str | None = None,
    shuffle: bool = False,
    filter: str = "",
    slice: str = "",
    ids: Collection[str] | Path | None = None,
    skip_invalid: bool = False,
) -> Tasks:
    """The tasks of a file, a folder, a Hugging Face dataset, a list of those, or rows in memory.

    Selection is over all sources, in this order: `shuffle` (the same way each time), `filter` (a regular
    expression that matches the start of an id), `ids` (or the `Path` of a file with one per line), `slice`
    (`a:b:c`; a bare `5` is the first five). Then `skip_invalid` leaves out the rows that make no task, and
    lists them in the result's `skipped`. Raises `InputError`.
    """
    selection = _Selection(shuffle, _parse_filter(filter), ids, _parse_slice(slice))
    sources = open_sources(source, Part(split, subset or None, revision or None))
    names = ", ".join(each.name for each in sources.values())

    def make(name: str, entry: Entry) -> Task | Skipped:
        try:
            return make_task(entry, name, sources[name].revision, sources[name].place)
        except InputError as error:
            if not skip_invalid:
                raise InputError(f"{error}\n{ADVICE}") from None
            return Skipped.because(str(error), entry.id, entry.place)

    if filter or slice or ids is not None:  # Reading twice keeps the other rows out of memory.
        chosen = selection.apply([entry.id for _, entry in _distinct(sources)], names)
        by_id = {entry.id: make(name, entry) for name, entry in _fetch(sources, set(chosen), names)}
        made = [by_id[task_id] for task_id in chosen]
    elif shuffle:
        by_id = {entry.id: make(name, entry) for name, entry in _distinct(sources)}
        made = [by_id[task_id] for task_id in selection.apply(list(by_id), names)]
    else:
        made = [make(name, entry) for name, entry in _distinct(sources)]
    tasks = Tasks(each for each in made if isinstance(each, Task))
    if skip_invalid:
        tasks.skipped = [each for each in made if isinstance(each, Skipped)]
        if not tasks:
            raise InputError(f"{names}: none of the selected rows is valid. {tasks.skipped[0].message}")
    warn_of_slips(tasks)
    return tasks


@dataclass(frozen=True, slots=True)
class _Selection:
    shuffle: bool
    pattern: re.Pattern[str]
    ids: Collection[str] | Path | None
    window: slice

    def apply(self, known: list[str], source: str) -> list[str]:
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


def _read_ids(path: Path, known: set[str]) -> set[str]:
    """Space around an id is a slip of the editor, unless a row has that very id."""
    lines = read_text(path).split("\n", MAX_IDS)
    if len(lines) > MAX_IDS and lines[-1]:
        raise InputError(f"{path}: has more than the limit of {MAX_IDS:,} lines")
    return {line if line in known else line.strip() for line in lines} - {""}


def _check_ids(ids: Collection[str] | Path, known: list[str], source: str) -> set[str]:
    if isinstance(ids, Path):
        ids = _read_ids(ids, set(known))
    wanted = {ids} if isinstance(ids, str) else set(map(str, ids))
    if missing := sorted(task_id[:200] for task_id in wanted.difference(known)):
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


def _entries(sources: Mapping[str, Source]) -> Iterator[tuple[str, Entry]]:
    for name, source in sources.items():
        entry = None
        for entry in source.read():
            yield name, entry
        if entry is None:
            raise InputError(f"{source.name}: holds no rows")


def _distinct(sources: Mapping[str, Source]) -> Iterator[tuple[str, Entry]]:
    seen: set[str] = set()
    for name, entry in _entries(sources):
        if (key := _folded(entry.id)) in seen:
            # Reading again here spares every other run from keeping the place of each row.
            first = next((each for _, each in _entries(sources) if _folded(each.id) == key), entry)
            if first.id == entry.id:
                raise InputError(f"{entry.place}: duplicate instance_id {first.id!r}, first at {first.place}")
            raise InputError(
                f"{entry.place}: instance_id {entry.id!r} and {first.id!r} (at {first.place}) would share a "
                "directory on file systems that ignore case; rename one"
            )
        seen.add(key)
        yield name, entry


def _folded(task_id: str) -> str:
    """Each id names a directory, and macOS and Windows ignore case and the spelling of accents there."""
    folded = unicodedata.normalize("NFC", task_id).lower()
    return task_id if folded == task_id else folded  # An equal copy would only take memory.


def _fetch(sources: Mapping[str, Source], wanted: set[str], names: str) -> Iterator[tuple[str, Entry]]:
    for name, entry in _entries(sources):
        if entry.id in wanted:
            yield name, entry
            wanted.remove(entry.id)
            if not wanted:
                return
    raise InputError(f"{names}: changed while it was being read")
