"""Rows from Arrow tables. pyarrow loads only when it is used."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mimoagent.datasets.limits import MAX_ROW, MAX_VALUES, TOO_BIG, TOO_MANY
from mimoagent.errors import InputError

BATCH_ROWS = 256


def read_parquet(path: Path) -> Iterator[tuple[Any, str]]:
    """Each row with its place."""
    for first, batch in check_sizes(parquet_batches(path), str(path)):
        try:
            rows = batch.to_pylist(maps_as_pydicts="strict")
        except (KeyError, ValueError, OverflowError) as error:
            raise InputError(f"{path}, rows {first} to {first + len(batch) - 1}: {error}") from None
        for number, row in enumerate(rows, first):
            yield row, f"{path}, row {number}"


def parquet_batches(path: Path) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            for index in range(file.num_row_groups):
                size = _batch_size(file.metadata.row_group(index), f"{path}, row group {index + 1}")
                yield from file.iter_batches(size, [index], use_threads=False)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path}: cannot be read as parquet: {error}") from None


def check_sizes(batches: Iterable[Any], name: str) -> Iterator[tuple[int, Any]]:
    """Each batch with the number of its first row, once its rows are known to be within the limits."""
    first = 1
    for batch in batches:
        for index in range(len(batch) if _excess(batch) else 0):
            if problem := _excess(batch.slice(index, 1)):
                raise InputError(f"{name}, row {first + index}: {problem}")
        yield first, batch
        first += len(batch)


def _batch_size(group: Any, place: str) -> int:
    """Goes by the file's own account of a group of rows, before any of it is unpacked."""
    values = sum(group.column(index).num_values for index in range(group.num_columns))
    if group.num_rows and group.total_byte_size > MAX_ROW * group.num_rows:
        raise InputError(f"{place}: {TOO_BIG}")
    if values > MAX_VALUES * group.num_rows:
        raise InputError(f"{place}: {TOO_MANY}")
    # A value that repeats is stored once, so each row may be as large as its whole group.
    return max(1, min(BATCH_ROWS, 4 * MAX_ROW // (int(group.total_byte_size + values) + 1)))


def _excess(rows: Any) -> str | None:
    if rows.nbytes > MAX_ROW:
        return TOO_BIG
    return TOO_MANY if sum(map(_count_values, rows.columns)) > MAX_VALUES else None


def _count_values(column: Any) -> int:
    import pyarrow.compute

    kind = column.type
    if pyarrow.types.is_struct(kind):
        return len(column) + sum(map(_count_values, column.flatten()))
    if pyarrow.types.is_map(kind):
        column = column.cast(pyarrow.list_(kind.field(0).type))
    return len(column) + (_count_values(pyarrow.compute.list_flatten(column)) if kind.num_fields == 1 else 0)
