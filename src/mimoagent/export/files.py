"""An export's files. They are written beside their place, and moved there only when all are complete."""

import shutil
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

from mimoagent.errors import InputError
from mimoagent.models import wire
from mimoagent.trajectory.storage import writing

Columns = Mapping[str, str]
"""Each column's Arrow type. `T[]` is a list, and `json` is a value of any shape."""
_ROW_GROUP_BYTES = 16 << 20
_ROW_GROUP_ROWS = 1000


class Files:
    def __init__(self, output: Path) -> None:
        self._output = output
        self._stage: Path | None = None
        self.open = ExitStack()
        """What has to be closed before the files are whole."""

    def __enter__(self) -> None:
        try:
            self._output.parent.mkdir(parents=True, exist_ok=True)
            self._stage = Path(tempfile.mkdtemp(".partial", ".export-", self._output.parent))
        except OSError as error:
            raise InputError(f"-o {self._output}: cannot be written: {error.strerror}") from None

    def __exit__(self, *_: object) -> None:
        assert self._stage is not None
        try:
            with writing(self._output):
                self.open.close()
        finally:
            shutil.rmtree(self._stage, ignore_errors=True)

    def path(self, name: str) -> Path:
        """Where to write what will have this name in the output's directory."""
        assert self._stage is not None
        return self._stage / name

    def append(self, name: str, data: bytes) -> None:
        with writing(self._output):
            self.path(name).parent.mkdir(parents=True, exist_ok=True)
            with self.path(name).open("ab") as file:
                file.write(data)

    def publish(self) -> list[Path]:
        with writing(self._output):
            self.open.close()
            return [path.replace(self._output.parent / path.name) for path in sorted(self.path("").iterdir())]


class Table(Protocol):
    def add(self, row: dict[str, Any]) -> None: ...

    def flush(self) -> None: ...


def open_table(files: Files, output: Path, columns: Columns) -> Table:
    if output.is_dir() or output.suffix not in (".jsonl", ".parquet"):
        raise InputError(f"-o {output} must be a file whose name ends in .jsonl or .parquet")
    return _Lines(files, output) if output.suffix == ".jsonl" else _Parquet(files, output, columns)


class _Lines:
    def __init__(self, files: Files, output: Path) -> None:
        self._files = files
        self._name = output.name

    def add(self, row: dict[str, Any]) -> None:
        self._files.append(self._name, wire.encode(row) + b"\n")

    def flush(self) -> None:
        pass


class _Parquet:
    def __init__(self, files: Files, output: Path, columns: Columns) -> None:
        import pyarrow

        self._files = files
        self._output = output
        self._columns = columns
        self._schema = pyarrow.schema({name: _arrow_type(kind) for name, kind in columns.items()})
        self._writer: Any = None
        self._rows: list[Any] = []
        self._bytes = 0

    def add(self, row: dict[str, Any]) -> None:
        import pyarrow

        arrays = [
            _cell(row[field.name], self._columns[field.name]).cast(field.type) for field in self._schema
        ]
        self._rows.append(pyarrow.record_batch(arrays, schema=self._schema))
        self._bytes += self._rows[-1].nbytes
        if self._bytes >= _ROW_GROUP_BYTES or len(self._rows) >= _ROW_GROUP_ROWS:
            self.flush()

    def flush(self) -> None:
        import pyarrow.parquet

        if not self._rows:
            return
        with writing(self._output):
            if self._writer is None:
                path = self._files.path(self._output.name)
                self._writer = pyarrow.parquet.ParquetWriter(path, self._schema, compression="zstd")
                self._files.open.callback(self._writer.close)
            self._writer.write_table(pyarrow.Table.from_batches(self._rows))
        self._rows, self._bytes = [], 0


def _arrow_type(kind: str) -> Any:
    import pyarrow

    if kind.endswith("[]"):
        return pyarrow.list_(_arrow_type(kind[:-2]))
    return pyarrow.json_() if kind == "json" else pyarrow.type_for_alias(kind)


def _cell(value: Any, kind: str) -> Any:
    import pyarrow

    if kind == "json[]":
        value = [wire.encode(item).decode() for item in value]
    elif kind == "json":
        value = wire.encode(value).decode()
    elif kind == "string":
        value = wire.encodable({"text": value})["text"]
    return pyarrow.array([value], _arrow_type(kind.replace("json", "string")))
