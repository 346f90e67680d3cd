"""How anything reaches the disk: masked, whole or not at all, and with a full disk stopping the run."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from mimoagent.config.secrets import Masker
from mimoagent.errors import InfraError

FORMAT_VERSION = 1


def to_json(value: Any, *, indent: int = 0) -> str:
    try:
        data = msgspec.json.encode(value, enc_hook=str)
    except UnicodeEncodeError:  # Models do emit lone surrogates, and only the standard library escapes them.
        return json.dumps(msgspec.to_builtins(value, enc_hook=str), indent=indent or None)
    return (msgspec.json.format(data, indent=indent) if indent else data).decode()


def from_json(data: bytes) -> Any:
    """Decodes JSON, even with lone surrogates. Raises `ValueError`."""
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError:  # Only the standard library reads lone surrogates.
        return json.loads(data)


@contextmanager
def writing(path: Path | str) -> Iterator[None]:
    """Turns a failed write into an error that stops the run, since no further rollout could be saved."""
    try:
        yield
    except OSError as error:
        raise _write_failed(path, error) from error


def _write_failed(path: Path | str, error: OSError) -> InfraError:
    message = f"cannot write {path}: {error.strerror or error}. Mend that, then run the same command again"
    return InfraError(message, cause="output_write_failed", fatal=True)


class Folder:
    """Writes files under one directory; with no directory, nowhere. It holds no descriptor open."""

    def __init__(self, path: Path | None = None, mask: Masker | None = None) -> None:
        self.path = path
        self.mask = Masker() if mask is None else mask

    def append(self, name: str, text: str) -> None:
        if self.path is not None:
            # This runs for every message, and pathlib and `writing` would cost more than the write.
            path = f"{self.path}/{name}"
            try:
                self._put(path, os.O_APPEND, text)
            except OSError as error:
                raise _write_failed(path, error) from error

    def write(self, name: str, text: str) -> None:
        """Replaces a file atomically, so readers see the old content or the new and never a part."""
        if self.path is not None:
            path = self.path / name
            partial = path.with_name(f".{path.name}.partial")
            with writing(path):
                self._put(str(partial), os.O_TRUNC, text)
                partial.replace(path)

    def link(self, name: str, alias: str) -> None:
        if self.path is not None:
            with writing(self.path / alias):
                (self.path / alias).unlink(missing_ok=True)
                try:
                    os.link(self.path / name, self.path / alias)
                except OSError:  # Some network file systems have no hard links.
                    self.write(alias, (self.path / name).read_text(encoding="utf-8"))

    def _put(self, path: str, mode: int, text: str) -> None:
        data = memoryview(self.mask(text).encode(errors="backslashreplace"))
        flags = os.O_WRONLY | os.O_CREAT | mode
        try:
            descriptor = os.open(path, flags, 0o666)
        except FileNotFoundError:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, flags, 0o666)
        try:
            while data:
                data = data[os.write(descriptor, data) :]
        finally:
            os.close(descriptor)
