"""A run's results in memory. Reading again costs only the lines that were added since."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal

import msgspec

from mimoagent.errors import InputError
from mimoagent.store import layout, outdated
from mimoagent.store.result import Result, from_line
from mimoagent.store.saved import SavedRollout, SavedRun, damage_in, named_runs, with_reward
from mimoagent.trajectory.recorder import check_format_version
from mimoagent.trajectory.storage import FORMAT_VERSION, from_json

Outcome = Literal["pass", "fail", "error", "ungraded"]
Key = tuple[str, int, str]
_TOO_LARGE = 1e100
"""Sums and squares of smaller numbers stay finite."""


class ConfigUsed(msgspec.Struct):
    config: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    """What can change a result, by dotted key."""


class Manifest(msgspec.Struct):
    rollouts: int = 0
    skipped: dict[str, int] = {}
    configs: dict[str, ConfigUsed] = {}
    """By digest."""


def outcome_of(result: Result) -> Outcome:
    if result.error:
        return "error"
    return "ungraded" if result.passed is None else "pass" if result.passed else "fail"


def cause_of(result: Result) -> str | None:
    """The original's errors have only a status."""
    return (result.error_cause or result.exit_status) if result.error else None


def key_of(result: Result) -> Key:
    return result.instance_id, result.rollout, result.unit_id


class Run:
    def __init__(self, saved: SavedRun, results_file: str) -> None:
        self.saved = saved
        self.results_path = saved.path / results_file
        self.manifest = Manifest()
        self.results: dict[Key, Result] = {}
        self.outdated: set[str] = set()
        """The units whose results a rerun has yet to replace. They count until it does."""
        self.unreadable = 0
        self.revision = 0
        """Grows whenever any of the above changes."""
        self.check: Callable[[Path], object] = lambda path: None
        """Called before a file is read. It forbids that by raising `InputError`."""
        self._inode = self._offset = 0
        self._last_line = b""

    @property
    def name(self) -> str:
        return self.saved.name

    @property
    def unrun(self) -> int:
        return max(0, self.manifest.rollouts - len(self.results))

    def refresh(self) -> None:
        self.check(self.results_path)
        self.check(self.saved.path / layout.RUN_FILE)
        self.check(outdated_path := outdated.path_beside(self.results_path))
        manifest, unit_ids = _read_manifest(self.saved.path / layout.RUN_FILE), outdated.read(outdated_path)
        if (manifest, unit_ids) != (self.manifest, self.outdated):
            self.manifest, self.outdated = manifest, unit_ids
            self.revision += 1
        try:
            with self.results_path.open("rb") as file:
                self._read_on(file)
        except FileNotFoundError:  # no rollout has finished yet
            self._forget()
        except OSError as error:
            raise InputError(f"{self.results_path} cannot be read: {error.strerror}") from None

    def added_field(self, name: str) -> dict[Key, Any]:
        """The values of a field that someone has added to the lines."""
        found = {}
        with self.results_path.open("rb") as file:
            for line in file:
                if (result := self._parse(line)) and name in (fields := from_json(line)):
                    found[key_of(result)] = fields[name]
        return found

    def _read_on(self, file: BinaryIO) -> None:
        inode = os.fstat(file.fileno()).st_ino
        file.seek(self._offset - len(self._last_line))
        if inode != self._inode or file.read(len(self._last_line)) != self._last_line:
            self._forget()  # a resumed run rewrites the file
            self._inode = inode
            file.seek(0)
        for line in file:
            if result := self._parse(line):
                result = self._settled(result)
                self.results[key_of(result)] = result
            elif not line.endswith(b"\n"):
                break  # it may still be being written
            elif line.strip():
                self.unreadable += 1
            self._offset += len(line)
            self._last_line = line
            self.revision += 1

    def _forget(self) -> None:
        self.revision += bool(self._offset)
        self.results, self.unreadable, self._offset, self._last_line = {}, 0, 0, b""

    def _parse(self, line: bytes) -> Result | None:
        try:
            result = from_line(line)
        except (ValueError, RecursionError):
            return None
        if result.format_version > FORMAT_VERSION:
            raise InputError(f"{self.results_path}: written by a newer mimoagent; upgrade to read it")
        size = abs(result.reward or 0) + abs(sum(result.seconds.values()))
        return result if size < _TOO_LARGE else None  # which NaN is not

    def _settled(self, result: Result) -> Result:
        """An error has no grade, and a reward has a verdict, whoever wrote the line."""
        if not (result.format_version or result.error) and result.reward is None:
            with suppress(InputError):
                rollout = SavedRollout(self.saved, result)
                for name in (rollout.trajectory_file, layout.EXTRA_FILE):
                    self.check(rollout.path / name)
                result = with_reward(rollout).result
        if result.error:
            return msgspec.structs.replace(result, reward=None, passed=None)
        if result.passed is None and result.reward is not None:
            return msgspec.structs.replace(result, passed=result.reward >= 1)
        return result


def open_runs(paths: Sequence[Path], results_file: str = layout.RESULTS_FILE) -> list[Run]:
    """Checks that they are runs, but reads nothing yet."""
    for path in paths:
        if not path.is_dir():
            hint = f". Give its run's directory, {path.parent}" if path.is_file() else ""
            raise InputError(f"{path} is not a directory{hint}")
        if (path / results_file).is_file():
            continue
        missing = f"{path} has no {results_file}"
        if other := next(filter(_holds_results, sorted(path.glob("*.jsonl"))), None):
            raise InputError(f"{missing}. Did you mean --results-file {other.name}?")
        if not (path / layout.RUN_FILE).is_file():  # which a run writes before its first result
            inner = next(
                (inner for inner in sorted(path.glob("*/")) if _holds_results(inner / results_file)), None
            )
            raise InputError(
                f"{missing}, so it is not a run's directory" + (f". Did you mean {inner}?" if inner else "")
            )
    return [Run(saved, results_file) for saved in named_runs(paths)]


def _holds_results(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return from_line(file.readline()).exit_status != "None"
    except (OSError, ValueError, RecursionError):
        return False


def _read_manifest(path: Path) -> Manifest:
    try:
        with damage_in(path):
            data = from_json(path.read_bytes())
            check_format_version(data, path)
            return msgspec.convert(data, Manifest)
    except FileNotFoundError:
        return Manifest()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
