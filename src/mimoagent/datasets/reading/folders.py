"""Rows from task folders, in Harbor's layout or DeepSWE's."""

from pathlib import Path

from mimoagent.datasets.deepswe.folder import deepswe_id, deepswe_row, is_deepswe
from mimoagent.datasets.folders.files import MANIFEST, read_manifest, table
from mimoagent.datasets.reading.entry import Entry, check_id
from mimoagent.errors import InputError


def find_task_folders(root: Path) -> list[Path]:
    """`root` if it is a task; else its subfolders that are, or failing that theirs."""
    level = [root]
    for _ in range(3):
        if tasks := [folder for folder in level if (folder / MANIFEST).exists()]:
            for folder in set(level).difference(tasks):
                # Skipping it would change a benchmark's denominator unseen.
                if (folder / "instruction.md").exists():
                    raise InputError(f"{folder}: has an instruction.md but no {MANIFEST}")
            return tasks
        children = (child for folder in level for child in folder.iterdir())
        level = sorted(child for child in children if child.is_dir() and not child.name.startswith("."))
    return []


def folder_entry(folder: Path) -> Entry:
    """Reads only the manifest, so that a task that is not selected is not held to anything else."""
    manifest, place = read_manifest(folder), str(folder)
    if is_deepswe(folder, manifest):
        task_id = check_id(deepswe_id(folder, manifest), place)
        return Entry(task_id, place, lambda: {**deepswe_row(folder), "instance_id": task_id})
    task_id = check_id(table(manifest, "task").get("name") or folder.resolve().name, place)
    return Entry(
        task_id, place, lambda: {"dataset_type": "harbor", "instance_id": task_id, "task_dir": folder}
    )
