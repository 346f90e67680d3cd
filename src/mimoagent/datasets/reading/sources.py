"""Tells what kind of source a dataset is."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mimoagent import registry
from mimoagent.datasets.reading.entry import Entry, entry_of
from mimoagent.datasets.reading.folders import find_task_folders, folder_entry
from mimoagent.datasets.reading.json_rows import read_json
from mimoagent.datasets.reading.tables import open_split, read_parquet, read_split
from mimoagent.errors import InputError

_HUB_NAME = re.compile(r"\w[\w-]*/\w[\w.-]*", re.ASCII)
_READ_SUFFIXES = {".jsonl", ".ndjson", ".json", ".gz", ".parquet"}
_UNREAD_SUFFIXES = {".csv", ".tsv", ".xlsx", ".yaml", ".yml", ".toml", ".arrow"}


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    read: Callable[[], Iterable[Entry]]
    """Starts from the first row each time."""


def open_source(source: str | Path | Iterable[Mapping[str, Any]], split: str) -> Source:
    if not isinstance(source, str | os.PathLike):
        if isinstance(source, Mapping) or not isinstance(source, Iterable):
            raise InputError(f"a dataset is a path, a name or a list of rows, not a {type(source).__name__}")
        rows = list(source)
        return Source("the dataset", lambda: _in_memory(rows))
    if not source:
        raise InputError("the name of the dataset is empty")
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    try:
        if path.is_dir():
            return _folder(path, split)
        if path.exists():
            return _file(path)
        if isinstance(source, str) and _is_hub_name(source):
            return _split(source, split)
        raise InputError(f"{path}: no such file or folder{_hint(path)}")
    except OSError as error:
        raise InputError(f"{error.filename or path}: cannot be read: {error.strerror or error}") from None


def _in_memory(rows: list[Any]) -> Iterator[Entry]:
    return (entry_of(row, f"row {number}") for number, row in enumerate(rows, 1))


def _folder(path: Path, split: str) -> Source:
    if folders := find_task_folders(path):
        entries = [folder_entry(folder) for folder in folders]
        return Source(str(path), lambda: entries)
    return _split(str(path), split)


def _file(path: Path) -> Source:
    if not path.is_file():  # a pipe can be read only once
        entries = list(read_json(path))
        return Source(str(path), lambda: entries)
    if path.suffix.lower() in _UNREAD_SUFFIXES:
        raise InputError(
            f"{path}: {path.suffix} files are not read; give JSONL, JSON, parquet or a folder of tasks"
        )
    with path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1" or path.suffix.lower() == ".parquet"
    return Source(str(path), lambda: read_parquet(path) if is_parquet else read_json(path))


def _split(name: str, split: str) -> Source:
    dataset = open_split(name, split)
    return Source(name, lambda: read_split(dataset, f"{name} ({split})"))


def _is_hub_name(name: str) -> bool:
    """`org/name`, unless it looks more like a mistyped path."""
    path = Path(name)
    is_file_name = path.suffix.lower() in _READ_SUFFIXES | _UNREAD_SUFFIXES
    return bool(_HUB_NAME.fullmatch(name)) and not is_file_name and not path.parent.exists()


def _hint(path: Path) -> str:
    neighbours = [child.name for child in path.parent.iterdir()] if path.parent.is_dir() else []
    if guess := registry.nearest(path.name, neighbours):
        return f" (did you mean {str(path.parent / guess)!r}?)"
    return " (a Hugging Face name has the form org/name)" if len(path.parts) == 1 and not path.suffix else ""
