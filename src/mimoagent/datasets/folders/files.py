"""Reads the files of a task folder. No link in one may lead to another file of the host."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mimoagent.config.text import read_text
from mimoagent.datasets.limits import MAX_NESTING, TOO_DEEP
from mimoagent.errors import InputError

MANIFEST = "task.toml"

_COMMENT = r"(?:<!--(?=.*-->[^\S\n]*$)|#)"
_CANARIES = re.compile(rf"(?im)(?:[^\S\n]*+{_COMMENT}(?=.*canary).*+\n?)*+(?:[^\S\n]*+(?:\n|\Z))*+")
# The parser's time and memory grow with the square of a key's parts.
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\."""
_DEEP_KEY = re.compile(rf"(?m)(?:^|[{{,\[])(?:{_KEY_PART}){{{MAX_NESTING}}}")


def inside(folder: Path, name: str | Path) -> Path:
    """The path of `name` in `folder`, unless it leads out of the folder."""
    path = folder / name
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise InputError(f"{path}: is a link that leads out of the task's folder; put a copy there")
    return path


def read_manifest(folder: Path) -> dict[str, Any]:
    path = inside(folder, MANIFEST)
    text = read_text(path, max_length=1 << 20)
    if _DEEP_KEY.search(text):
        raise InputError(f"{path}: {TOO_DEEP}")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None


def table(manifest: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    value = manifest.get(name)
    return value if isinstance(value, Mapping) else {}


def read_instruction(folder: Path, name: str = "instruction.md") -> str:
    """Without the leading comments that mark benchmark data, which the agent is not to see."""
    return _CANARIES.sub("", read_text(inside(folder, name)), count=1)
