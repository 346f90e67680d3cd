"""Folders as bytes: a task's on the way to an actor, and a rollout's on the way back."""

import io
import os
import tarfile
import zipfile
from pathlib import Path

from mimoagent.rollout.opening import clear_attempt
from mimoagent.rollout.unit import Unit
from mimoagent.store import layout
from mimoagent.store.layout import directory_name
from mimoagent.trajectory.storage import Folder, writing


def pack_task(folder: Path) -> bytes:
    """With modes and links, which are part of a task. Raises `OSError`."""

    def relocatable(member: tarfile.TarInfo) -> tarfile.TarInfo:
        if member.issym():
            link = folder / member.name
            member.linkname = os.path.relpath(os.path.realpath(link), link.parent)
        # Without these rights, the unpacked copy could not be removed.
        member.mode |= 0o700 if member.isdir() else 0
        return member

    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as archive:
        archive.add(folder, ".", filter=relocatable)
    return buffer.getvalue()


def unpack_task(data: bytes, folder: Path) -> None:
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        # `pack_task` made it from a real folder, and modes decide the tag of a built image.
        archive.extraction_filter = lambda member, _: member
        archive.extractall(folder)


def pack_outputs(folder: Path, unit: Unit) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(
        buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as archive:
        for path in folder.rglob("*"):
            if path != folder / _alias(unit):
                archive.write(path, path.relative_to(folder))
    return buffer.getvalue()


def unpack_outputs(data: bytes, folder: Folder, unit: Unit) -> None:
    assert folder.path is not None
    clear_attempt(folder, unit)
    with writing(folder.path), zipfile.ZipFile(io.BytesIO(data)) as archive:
        archive.extractall(folder.path)
    if (folder.path / layout.TRAJECTORY_FILE).exists():
        folder.link(layout.TRAJECTORY_FILE, _alias(unit))


def _alias(unit: Unit) -> str:
    return layout.trajectory_alias(directory_name(unit.task.id))
