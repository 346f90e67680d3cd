"""Reads the files of a task folder. No link in one may lead to another file of the host."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mimoagent.config.text import read_text
from mimoagent.errors import InputError

MANIFEST = "task.toml"

_CANARY = re.compile(r"<!--.*canary.*-->|#.*canary.*", re.IGNORECASE)


def inside(folder: Path, name: str | Path) -> Path:
    """The path of `name` in `folder`, unless it leads out of the folder."""
    path = folder / name
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise InputError(f"{path}: is a link that leads out of the task's folder; put a copy there")
    return path


def read_manifest(folder: Path) -> dict[str, Any]:
    path = inside(folder, MANIFEST)
    try:
        return tomllib.loads(read_text(path, max_length=1 << 20))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None


def table(manifest: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    value = manifest.get(name)
    return value if isinstance(value, Mapping) else {}


def read_instruction(folder: Path) -> str:
    """Without the leading comments that mark benchmark data, which the agent is not to see."""
    lines = read_text(inside(folder, "instruction.md")).split("\n")
    start = 0
    while start < len(lines) and _CANARY.fullmatch(lines[start].strip()):
        start += 1
    while start < len(lines) and not lines[start].strip():
        start += 1
    return "\n".join(lines[start:])
