"""Rows from Arrow tables: parquet files and Hugging Face datasets. Both libraries load only when used."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from mimoagent.datasets.reading.entry import MAX_ROW, TOO_BIG, Entry, entry_of
from mimoagent.errors import InputError

_BATCH_ROWS = 256


def read_parquet(path: Path) -> Iterator[Entry]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield from _entries(file.iter_batches(_BATCH_ROWS, use_threads=False), str(path))
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path}: cannot be read as parquet: {error}") from None


def open_split(name: str, split: str) -> Any:
    """One split of a dataset on the hub or in a local directory."""
    import datasets

    is_local = Path(name).is_dir()
    saved = is_local and any(Path(name, file).is_file() for file in ("state.json", "dataset_dict.json"))
    try:
        loaded = datasets.load_from_disk(name) if saved else datasets.load_dataset(name)
    except Exception as error:  # the library has no common base for its errors
        what = "holds no task.toml, in it or its subfolders" if is_local else "no such file or folder"
        cause = f"{error}: {error.__cause__}" if error.__cause__ else str(error)
        raise InputError(f"{name}: {what}, and as a Hugging Face dataset it fails: {cause}") from error
    if not isinstance(loaded, dict):
        return loaded
    if split in loaded:
        return loaded[split]
    if not saved:
        with suppress(ValueError):  # the library's own forms, such as `test[:10]` and `dev+test`
            return datasets.load_dataset(name, split=split)
    raise InputError(f"{name}: has no split {split!r}; choose from {', '.join(map(str, loaded))}")


def read_split(dataset: Any, name: str) -> Iterator[Entry]:
    # Through the library and not its Arrow table, which holds columns of mixed JSON as encoded text.
    for number, row in enumerate(dataset, 1):
        yield entry_of(row, f"{name}, row {number}")


def _entries(batches: Iterable[Any], name: str) -> Iterator[Entry]:
    done = 0
    for batch in batches:
        if batch.nbytes > MAX_ROW:
            for index in range(len(batch)):
                if batch.slice(index, 1).nbytes > MAX_ROW:
                    raise InputError(f"{name}, row {done + index + 1}: {TOO_BIG}")
        try:
            rows = batch.to_pylist(maps_as_pydicts="strict")
        except (KeyError, ValueError, OverflowError) as error:
            raise InputError(f"{name}, rows {done + 1} to {done + len(batch)}: {error}") from None
        for number, row in enumerate(rows, done + 1):
            yield entry_of(row, f"{name}, row {number}")
        done += len(batch)
