"""Reads run directories, ours and the original's, one group at a time.

Results are in the order in which they finished, and a later line replaces an earlier one. So they are first
sorted in a temporary database on disk, which keeps memory flat however large a run is.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from mimoagent.errors import InputError
from mimoagent.store import layout
from mimoagent.store.result import Result, from_line, to_line
from mimoagent.store.results_file import each_result
from mimoagent.trajectory.recorder import RECORD_FILE, Role, Segment, check_format_version
from mimoagent.trajectory.storage import from_json

_ORIGINAL_ROLES: dict[str, Role] = {"judge": "judge", "user_agent": "user"}
_CACHE_KIB = 512
_KEY = "task, run, request, number, unit"


@dataclass(frozen=True, slots=True)
class SavedRun:
    path: Path
    name: str
    """The directory's, with `#2`, `#3`, ... where several runs share it."""


@dataclass(frozen=True, slots=True)
class Trajectory:
    info: dict[str, Any]
    config: dict[str, Any]
    segments: dict[str, Segment]
    """Those of the original have no notes but `usage: {}` on each reply."""


@dataclass(frozen=True, slots=True)
class SavedRollout:
    """Its files are read at each call, and raise `InputError` if they are damaged."""

    run: SavedRun
    result: Result

    @property
    def path(self) -> Path:
        directory = Path(self.result.directory)
        if directory.is_absolute() or ".." in directory.parts:
            raise InputError(f"{self.run.path}: the directory of {self.result.unit_id} is outside the run")
        return self.run.path / directory

    @property
    def trajectory_file(self) -> str:
        if self.result.format_version:
            return layout.TRAJECTORY_FILE
        return layout.trajectory_alias(Path(self.result.instance_id).name)

    def trajectory(self) -> Trajectory | None:
        """None if no agent ran, as with `--recalc-input`."""
        ours, name = self.result.format_version > 0, self.trajectory_file
        data = _read_object(self.path / name)
        if data is None:
            if self.result.steps:
                raise InputError(f"{self.path / name} is missing")
            return None
        with damage_in(self.path / name):
            about = data["segments"] if ours else {}
            segments = {
                key: _segment(key, held, about.get(key)) for key, held in (data.get("trajs") or {}).items()
            }
            return Trajectory(dict(data["info"]), dict(data.get("config") or {}), segments)

    def started(self) -> float | None:
        with (
            suppress(OSError, ValueError, LookupError, TypeError),
            (self.path / RECORD_FILE).open("rb") as record,
        ):
            return float(from_json(record.readline())["time"])
        return None

    def extra(self) -> dict[str, Any]:
        return _read_object(self.path / layout.EXTRA_FILE) or {}

    def patch(self) -> str | None:
        patch = self.extra().get("model_patch")
        return patch if isinstance(patch, str) else None


def read_groups(
    paths: Sequence[str | Path], results_file: str = layout.RESULTS_FILE
) -> Iterator[list[SavedRollout]]:
    """Each group: the rollouts of one task in one run, or of one request in a pool's. Ordered by task."""
    import sqlite3  # A run needs none, and is spared the megabyte.

    runs = named_runs([Path(path) for path in paths])
    for run in runs:
        if not (run.path / results_file).is_file():
            raise InputError(f"{run.path} is not a run's directory: it has no {results_file}")
    with closing(sqlite3.connect("")) as index:
        index.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        index.execute(f"CREATE TABLE results ({_KEY}, line, PRIMARY KEY ({_KEY}))")
        for number, run in enumerate(runs):
            rows = (_row(number, result) for result in each_result(run.path / results_file))
            index.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?)", rows)
        ordered = index.execute(f"SELECT task, run, request, line FROM results ORDER BY {_KEY}")
        for (_, number, _), group in itertools.groupby(ordered, key=lambda row: row[:3]):
            yield [with_reward(SavedRollout(runs[number], from_line(row[3]))) for row in group]


@contextmanager
def damage_in(path: Path) -> Iterator[None]:
    """For code that walks what a file holds."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({type(error).__name__}: {error})") from None


def named_runs(paths: Sequence[Path]) -> list[SavedRun]:
    runs, names = dict[Path, SavedRun](), Counter[str]()
    for path in paths:
        real = path.resolve()
        if real in runs:
            raise InputError(f"{path} is given twice")
        names[real.name] += 1
        runs[real] = SavedRun(path, real.name + (f"#{names[real.name]}" if names[real.name] > 1 else ""))
    return list(runs.values())


def _row(run: int, result: Result) -> tuple[bytes, int, int, int, bytes, bytes]:
    task, unit = (text.encode(errors="surrogatepass") for text in (result.instance_id, result.unit_id))
    return task, run, result.request or 0, result.rollout, unit, to_line(result).encode()


def with_reward(rollout: SavedRollout) -> SavedRollout:
    """The original keeps a reward and counts only in the trajectory, and writes 0 where its grader failed."""
    result = rollout.result
    if result.format_version or result.error:
        return rollout
    try:
        extra, trajectory = rollout.extra(), rollout.trajectory()
    except InputError:  # whoever reads the files will hear of it
        return rollout
    reward = trajectory and trajectory.info.get("reward")
    with suppress(LookupError, TypeError, ValueError):
        counts = msgspec.convert(trajectory and trajectory.info["model_stats"], dict[str, int])
        result = msgspec.structs.replace(result, steps=counts.pop("api_calls"), tokens=counts)
    if category := extra.get("error_category"):
        cause = str(extra.get("error") or category)
        result = msgspec.structs.replace(
            result, passed=None, error=cause, error_cause=cause, error_category=str(category)
        )
    elif isinstance(reward, int | float) and abs(reward) < float("inf"):
        result = msgspec.structs.replace(result, reward=float(reward))
    return SavedRollout(rollout.run, result)


def _segment(name: str, held: dict[str, Any], about: dict[str, Any] | None) -> Segment:
    messages, tools = held["messages"], held.get("tools") or []
    if about is None:
        notes: list[dict[str, Any]] = [{"usage": {}} if m["role"] == "assistant" else {} for m in messages]
        return Segment(name, name, _ORIGINAL_ROLES.get(name, "policy"), tools, None, messages, notes)
    if len(about["notes"]) != len(messages):
        raise ValueError(f"{name} has {len(messages)} messages and {len(about['notes'])} notes")
    return Segment(name, about["agent"], about["role"], tools, about["parent"], messages, about["notes"])


def _read_object(path: Path) -> dict[str, Any] | None:
    try:
        with damage_in(path):
            data: dict[str, Any] = from_json(path.read_bytes())
            check_format_version(data, path)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    return data
