"""results.jsonl: lines are only ever appended, and a unit's last line is its result."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from mimoagent.errors import InputError
from mimoagent.store.result import Result, from_line, with_shared_text
from mimoagent.trajectory.storage import FORMAT_VERSION, writing

log = logging.getLogger(__name__)


def read_results(path: Path) -> dict[str, Result]:
    """Each unit's result. Lines that cannot be read, such as one torn by a crash, are passed over."""
    return {result.unit_id: result for result in each_result(path)}


def each_result(path: Path) -> Iterator[Result]:
    """Every line that can be read, also those that a later one replaces."""
    return (result for _, result in _lines(path) if result)


def append_line(path: Path, line: str) -> None:
    data = line.encode() + b"\n"
    with writing(path), path.open("ab", buffering=0) as file:
        size = file.tell()
        try:
            while data:
                data = data[file.write(data) :]
        except OSError:
            file.truncate(size)  # or the next line would be joined to this one's stump
            raise


def tidy(path: Path) -> dict[str, Result]:
    """Leaves one whole line per unit, and returns the results. Unreadable lines are set aside, not lost."""
    results: dict[str, Result] = {}
    _tidy(path, lambda result: results.__setitem__(result.unit_id, with_shared_text(result)))
    return results


def drop_replaced(path: Path) -> None:
    """`tidy`, without holding the results."""
    _tidy(path, lambda _: None)


def _tidy(path: Path, take: Callable[[Result], None]) -> None:
    offsets: dict[str, int] = {}
    unreadable: list[bytes] = []
    untidy, offset = False, 0
    for line, result in _lines(path):
        untidy = untidy or result is None or result.unit_id in offsets or not line.endswith(b"\n")
        if result:
            take(result)
            offsets[result.unit_id] = offset
        elif line.strip():
            unreadable.append(_ended(line))
        offset += len(line)
    if unreadable:
        aside = path.with_name(f"{path.name}.unreadable")
        with writing(aside), aside.open("ab") as file:
            file.writelines(unreadable)
        log.warning("%s: %d unreadable lines were moved to %s", path, len(unreadable), aside.name)
    if untidy:
        _keep_lines(path, offsets.values())


def _keep_lines(path: Path, offsets: Iterable[int]) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        with path.open("rb") as old, partial.open("wb") as new:
            for offset in offsets:
                old.seek(offset)
                new.write(_ended(old.readline()))
            new.flush()
            os.fsync(new.fileno())
        partial.replace(path)


def _ended(line: bytes) -> bytes:
    return line.rstrip(b"\r\n") + b"\n"


def _lines(path: Path) -> Iterator[tuple[bytes, Result | None]]:
    if not path.exists():
        return
    try:
        with path.open("rb") as file:
            for line in file:
                result = _parse(line)
                if result and result.format_version > FORMAT_VERSION:
                    raise InputError(f"{path}: written by a newer mimoagent; upgrade to read it")
                yield line, result
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


def _parse(line: bytes) -> Result | None:
    try:
        return from_line(line)
    except (ValueError, RecursionError):
        return None
