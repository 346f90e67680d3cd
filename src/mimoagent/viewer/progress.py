"""Finds the rollouts that have begun a record but have no result yet."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from mimoagent.analysis.runs import Run
from mimoagent.errors import InputError
from mimoagent.store import layout
from mimoagent.store.result import Result
from mimoagent.trajectory.recorder import RECORD_FILE
from mimoagent.trajectory.storage import from_json
from mimoagent.viewer.files import confined, stamp

IN_PROGRESS = "In progress"
_GROUP_MEMBER = "rollout_"


class Begun(msgspec.Struct, frozen=True):
    result: Result
    """A stand-in, with the rollout's names and directory."""
    written: float
    """When its record last grew. It may have been killed since: nothing on disk tells."""


def begun(run: Run) -> list[Begun]:
    root = run.saved.path
    staged = [f"{layout.STAGING}/{name}" for name in _directories(root / layout.STAGING)]
    found = (_begun(root, directory) for directory in [*_unfinished(run), *staged])
    return list(filter(None, found))


def record_header(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            return dict(from_json(file.readline()))
    except (OSError, ValueError, TypeError, RecursionError):
        return {}


def _unfinished(run: Run) -> Iterator[str]:
    if not run.unrun:
        return
    finished = {result.directory for result in run.results.values()}
    for task in _directories(run.saved.path):
        if task not in finished:
            names = (name for name in _directories(run.saved.path / task) if name.startswith(_GROUP_MEMBER))
            members = [f"{task}/{name}" for name in names] or [task]
            yield from (member for member in members if member not in finished)


def _begun(root: Path, directory: str) -> Begun | None:
    try:
        record = confined(root, root / directory / RECORD_FILE)
    except InputError:
        return None
    header = record_header(record)
    task, unit = header.get("instance_id"), header.get("unit_id")
    if not (isinstance(task, str) and isinstance(unit, str)):
        return None
    number = unit.removeprefix(task).removeprefix(f"/{_GROUP_MEMBER}")
    result = Result(
        instance_id=task,
        unit_id=unit,
        rollout=int(number) if number.isdecimal() else 0,
        exit_status=IN_PROGRESS,
        directory=directory,
    )
    return Begun(result, stamp(record)[0] / 1e9)


def _directories(path: Path) -> list[str]:
    try:
        with os.scandir(path) as entries:
            return [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []
