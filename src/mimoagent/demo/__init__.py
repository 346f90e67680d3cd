"""The demo's tasks, and the script that its model follows."""

import functools
import json
import re
import shlex
import sys
import tomllib
from pathlib import Path
from typing import Any

from mimoagent.errors import InputError
from mimoagent.store.layout import RESULTS_FILE
from mimoagent.testing import Call, Request, Turn
from mimoagent.trajectory.messages import text_of
from mimoagent.trajectory.storage import Folder

_TASKS_FILE = "demo_tasks.jsonl"
_PYTHON = shlex.quote(sys.executable)


@functools.cache
def _tasks() -> dict[str, dict[str, Any]]:
    return tomllib.loads(Path(__file__).with_name("tasks.toml").read_text(encoding="utf-8"))


def write_tasks(output: Path) -> Path:
    """Saves the tasks as `generic` rows, to be read, changed and run again."""
    if (output / RESULTS_FILE).exists() and not (output / _TASKS_FILE).exists():
        raise InputError(f"{output} holds another run. Choose another -o.")
    rows = [
        {
            "instance_id": name,
            "dataset_type": "generic",
            "problem_statement": task["statement"],
            "files": {task["file"]: task["source"]},
            "test_files": {"check.py": task["check"]},
            "test_command": f"{_PYTHON} check.py",
        }
        for name, task in _tasks().items()
    ]
    Folder(output).write(_TASKS_FILE, "".join(json.dumps(row) + "\n" for row in rows))
    return output / _TASKS_FILE


def script(request: Request) -> Turn:
    """Reads the file, makes the edit that tasks.toml gives, tries it, and reports."""
    prompt = text_of(request.messages[1])
    task = next(task for task in _tasks().values() if task["statement"] in prompt)
    cwd = re.findall(r"The working directory is (.*)\.\n", prompt)[0]
    path = f"{cwd}/{task['file']}"
    turns = [
        Turn("I will read the code first.", [Call("read", {"path": path})]),
        Turn(
            task["diagnosis"], [Call("edit", {"path": path, "old_str": task["old"], "new_str": task["new"]})]
        ),
        Turn("Now I will try it.", [Call("bash", {"command": f"{_PYTHON} -c {shlex.quote(task['trial'])}"})]),
        Turn(f"I changed {task['file']}, and the example from the task now works."),
    ]
    return turns[request.turn]
