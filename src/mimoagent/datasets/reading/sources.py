"""Tells what kind of source each dataset is, and gives it a name."""

import itertools
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mimoagent import registry
from mimoagent.datasets.reading.entry import Entry, entry_of
from mimoagent.datasets.reading.hugging_face import DEFAULT_SPLIT, Part, open_split, read_split
from mimoagent.datasets.reading.json_rows import read_json
from mimoagent.datasets.reading.tables import read_parquet
from mimoagent.errors import InputError

log = logging.getLogger(__name__)

Sources = str | Path | Iterable[str | Path] | Iterable[Mapping[str, Any]]

_HUB_NAME = re.compile(r"\w[\w-]*/\w[\w.-]*", re.ASCII)
_READ_SUFFIXES = {".jsonl", ".ndjson", ".json", ".gz", ".parquet"}
_UNREAD_SUFFIXES = {
    ".csv",
    ".tsv",
    ".xlsx",
    ".yaml",
    ".yml",
    ".toml",
    ".arrow",
    ".zip",
    ".zst",
    ".xz",
    ".bz2",
}


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    """As the user gave it, for messages."""
    read: Callable[[], Iterable[Entry]]
    """Starts from the first row each time."""
    options: tuple[str, ...] = ()
    """The fields of `Part` that it uses."""
    revision: str = ""
    place: Mapping[str, str | None] | None = None
    """As `Task.place`."""


def open_sources(given: Sources, part: Part) -> dict[str, Source]:
    """The sources by their short names. Rows in memory are one source, whose name is empty."""
    if isinstance(given, Mapping) or not isinstance(given, str | os.PathLike | Iterable):
        raise InputError(f"a dataset is a path, a name or a list of rows, not a {type(given).__name__}")
    items: list[Any] = [given] if isinstance(given, str | os.PathLike) else list(given)
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        opened = (replace(_open(item, part), place=_place(item, part)) for item in items)
        sources = dict(zip(_short_names(items), opened, strict=True))
    else:
        sources = {"": Source("the dataset", lambda: _in_memory(items))}
    _check_options(part, {option for source in sources.values() for option in source.options})
    return sources


def _short_names(items: list[str | Path]) -> list[str]:
    """A hub name, or as few of a path's last parts as tell it from the others, however it was spelt."""
    paths = [Path(item if _is_hub_name(item) else os.path.abspath(_expand(item))).parts for item in items]  # noqa: PTH100
    names = []
    for item, parts in zip(items, paths, strict=True):
        if paths.count(parts) > 1:
            raise InputError(f"{item}: is given twice as a dataset")
        length = len(parts) if _is_hub_name(item) else 1
        while length < len(parts) and sum(other[-length:] == parts[-length:] for other in paths) > 1:
            length += 1
        names.append(Path(*parts[-length:]).as_posix())
    return names


def _place(item: str | Path, part: Part) -> dict[str, str | None] | None:
    source = str(item) if _is_hub_name(item) else str(_expand(item).absolute())
    is_pipe = source.startswith(("/dev/std", "/dev/fd/", "/proc/")) or Path(source).is_fifo()
    return None if is_pipe else {"source": source, "split": part.split, "subset": part.subset}


def _check_options(part: Part, used: set[str]) -> None:
    if part.subset and "subset" not in used:
        raise InputError(f"the subset {part.subset!r} is not used: only Hugging Face datasets have subsets")
    if part.revision and "revision" not in used:
        raise InputError(f"the revision {part.revision!r} is not used: only datasets on the hub have one")
    # Scripts pass a split whatever the source is, and they must keep working.
    if part.split != DEFAULT_SPLIT and "split" not in used:
        log.warning("The split %r is not used: no dataset here has splits, so all rows are read", part.split)


def _expand(source: str | Path) -> Path:
    return Path(os.path.expanduser(source))  # noqa: PTH111 (Path.expanduser raises on an unknown user)


def _open(source: str | Path, part: Part) -> Source:
    if not source:
        raise InputError("the name of the dataset is empty")
    path = _expand(source)
    try:
        if path.is_dir():
            return _folder(path, part)
        if path.exists():
            return _file(path)
        if _is_hub_name(source):
            return _split(str(source), part)
        raise InputError(f"{path}: no such file or folder{_hint(path)}")
    except OSError as error:
        raise InputError(f"{error.filename or path}: cannot be read: {error.strerror or error}") from None


def _in_memory(rows: list[Any]) -> Iterator[Entry]:
    return (entry_of(row, f"row {number}") for number, row in enumerate(rows, 1))


def _folder(path: Path, part: Part) -> Source:
    # Rows from a file are spared this import, which brings the manifests' classes along.
    from mimoagent.datasets.reading.folders import find_task_folders, folder_entry

    if folders := find_task_folders(path):
        entries = [folder_entry(folder) for folder in folders]
        return Source(str(path), lambda: entries)
    return _split(str(path), part)


def _file(path: Path) -> Source:
    if not path.is_file():  # A pipe can be read only once.
        entries = list(itertools.starmap(entry_of, read_json(path)))
        return Source(str(path), lambda: entries)
    if path.suffix.lower() in _UNREAD_SUFFIXES:
        raise InputError(
            f"{path}: {path.suffix} files are not read; give JSONL, JSON, parquet or a folder of tasks"
        )
    with path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1" or path.suffix.lower() == ".parquet"
    read = read_parquet if is_parquet else read_json
    return Source(str(path), lambda: itertools.starmap(entry_of, read(path)))


def _split(name: str, part: Part) -> Source:
    split, place = open_split(name, part), f"{name} ({part.split})"
    return Source(
        name, lambda: itertools.starmap(entry_of, read_split(split.rows, place)), split.options, split.commit
    )


def _is_hub_name(name: str | Path) -> bool:
    """`org/name`, unless it looks more like a mistyped path."""
    if not isinstance(name, str) or not _HUB_NAME.fullmatch(name):
        return False
    is_file_name = Path(name).suffix.lower() in _READ_SUFFIXES | _UNREAD_SUFFIXES
    return not is_file_name and not os.path.exists(Path(name).parent)  # noqa: PTH110 (it never raises)


def _hint(path: Path) -> str:
    neighbours = [child.name for child in path.parent.iterdir()] if path.parent.is_dir() else []
    if guess := registry.nearest(path.name, neighbours):
        return f" (did you mean {str(path.parent / guess)!r}?)"
    return " (a Hugging Face name has the form org/name)" if len(path.parts) == 1 and not path.suffix else ""
