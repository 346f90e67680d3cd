"""Turns a folder of DeepSWE tasks into one JSONL file of rows."""

import argparse
import json
import sys
from pathlib import Path

from mimoagent.datasets.deepswe.folder import deepswe_row
from mimoagent.datasets.loading import load_tasks
from mimoagent.datasets.reading.folders import find_task_folders
from mimoagent.errors import InputError


def convert(source: Path, out: Path) -> int:
    """Writes all rows and returns how many. If a task is bad, nothing is written."""
    if not source.is_dir():
        raise InputError(f"{source}: no such folder")
    folders = find_task_folders(source)
    if not folders:
        raise InputError(f"{source}: none of its subfolders has a task.toml")
    rows = [deepswe_row(folder) for folder in folders]
    try:
        load_tasks(rows)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    return len(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--src", type=Path, required=True, help="a folder with one subfolder per task")
    parser.add_argument("--out", type=Path, required=True, help="the JSONL file to write")
    arguments = parser.parse_args()
    try:
        count = convert(arguments.src, arguments.out)
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"Wrote {count} task{'s' * (count != 1)} to {arguments.out}", file=sys.stderr)


if __name__ == "__main__":
    main()
