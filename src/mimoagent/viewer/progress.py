"""Finds the rollouts that have begun a record but have no result yet, and whether they are still running."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mimoagent.analysis.runs import Key, Run, key_of
from mimoagent.errors import InputError
from mimoagent.store import layout, lock
from mimoagent.store.result import Result
from mimoagent.trajectory.recorder import RECORD_FILE
from mimoagent.trajectory.storage import from_json
from mimoagent.viewer.files import confined, stamp

IN_PROGRESS, STOPPED = "In progress", "Stopped"
_GROUP_MEMBER = re.compile(r"(?:request_([0-9]{1,18})_)?rollout_([0-9]{1,18})")


class Activity(NamedTuple):
    is_live: bool
    """Whether a process is writing the run."""
    begun: dict[Key, Result]
    """Stand-ins with a rollout's names and directory, and `IN_PROGRESS` or `STOPPED` as their status."""

    def count(self, status: str) -> int:
        return sum(result.exit_status == status for result in self.begun.values())


def activity(run: Run) -> Activity:
    """A rerun that was stopped is not among those begun, since the earlier result still stands."""
    root = run.saved.path
    live_since = lock.held_since(root)
    staged = [f"{layout.STAGING}/{name}" for name in _directories(root / layout.STAGING)]
    found = filter(None, (_begun(root, directory, live_since) for directory in [*_unfinished(run), *staged]))
    begun = {
        key_of(result): result
        for result in found
        if result.exit_status == IN_PROGRESS or key_of(result) not in run.results
    }
    return Activity(live_since is not None, begun)


def record_header(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            return dict(from_json(file.readline()))
    except (OSError, ValueError, TypeError, RecursionError):
        return {}


def _unfinished(run: Run) -> Iterator[str]:
    # A pool does not know how many rollouts it will be asked for, so its run never counts as complete.
    if not run.unrun and any(result.request is None for result in run.results.values()):
        return
    finished = {result.directory for result in run.results.values()}
    for task in _directories(run.saved.path):
        if task not in finished:
            names = filter(_GROUP_MEMBER.fullmatch, _directories(run.saved.path / task))
            members = [f"{task}/{name}" for name in names] or [task]
            yield from (member for member in members if member not in finished)


def _begun(root: Path, directory: str, live_since: int | None) -> Result | None:
    try:
        record = confined(root, root / directory / RECORD_FILE)
    except InputError:
        return None
    header = record_header(record)
    task, unit = header.get("instance_id"), header.get("unit_id")
    if not (isinstance(task, str) and isinstance(unit, str)):
        return None
    member = _GROUP_MEMBER.fullmatch(unit.removeprefix(f"{task}/")) if unit != task else None
    # A record from before the live process began was left by one that has died.
    is_live = live_since is not None and stamp(record)[0] >= live_since
    return Result(
        instance_id=task,
        unit_id=unit,
        request=int(member[1]) if member and member[1] else None,
        rollout=int(member[2]) if member else 0,
        exit_status=IN_PROGRESS if is_live else STOPPED,
        directory=directory,
    )


def _directories(path: Path) -> list[str]:
    try:
        with os.scandir(path) as entries:
            return [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []
