"""The names in a run directory."""

import hashlib
import re
import shutil
from pathlib import Path

from mimoagent.trajectory.recorder import RECORD_FILE

RESULTS_FILE = "results.jsonl"
RUN_FILE = "run.json"
SKIPPED_FILE = "skipped.jsonl"
RUN_LOG = "mimoagent.log"
STAGING = ".staging"
LOCK = ".lock"

TRAJECTORY_FILE = "traj.json"
EXTRA_FILE = "reward_extra_info.json"
ROLLOUT_LOG = "instance.log"

_UNSAFE = re.compile(r"^\.|[%/\\\x00-\x1f\x7f]|\.(?=(?:jsonl?|log|unreadable)$)", re.I)
_MAX_NAME_BYTES = 200


def directory_name(instance_id: str) -> str:
    """One path component that is no other id's and none of the run's own files. Most ids are unchanged."""
    name = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", instance_id).encode(errors="backslashreplace")
    if len(name) <= _MAX_NAME_BYTES:
        return name.decode()
    return f"{name[: _MAX_NAME_BYTES - 20].decode(errors='ignore')}%%{hashlib.sha256(name).hexdigest()[:16]}"


def trajectory_alias(task_directory: str) -> str:
    """The original's name for the trajectory."""
    return f"{task_directory}.{TRAJECTORY_FILE}"


def rollout_files(directory: str) -> list[str]:
    """All that a rollout writes. Nothing else in its directory is ours to remove."""
    alias = trajectory_alias(directory.partition("/")[0])
    return [ROLLOUT_LOG, RECORD_FILE, TRAJECTORY_FILE, alias, EXTRA_FILE, "agent_msgs", "judge_workspace"]


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
