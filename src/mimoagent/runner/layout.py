"""The names in a run directory."""

import shutil
from pathlib import Path

from mimoagent.trajectory.recorder import RECORD_FILE

RESULTS_FILE = "results.jsonl"
RUN_FILE = "run.json"
RUN_LOG = "mimoagent.log"
STAGING = ".staging"

TRAJECTORY_FILE = "traj.json"
EXTRA_FILE = "reward_extra_info.json"
ROLLOUT_LOG = "instance.log"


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
