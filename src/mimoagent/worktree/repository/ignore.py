"""Which new files stay out of a patch: those that the baseline ignores, and litter from running tests."""

import posixpath
import re
from collections.abc import Iterable, Mapping

from mimoagent.worktree.script import TEMP_PREFIX

_LITTER = (
    *("**/__pycache__/", "**/*.pyc", "**/.pytest_cache/", "**/.mypy_cache/", "**/.ruff_cache/"),
    *("**/.hypothesis/", "**/.tox/", "**/.nox/", "**/.coverage", "**/.venv/", "**/node_modules/"),
    f"**/{TEMP_PREFIX}*/",
)
LITTER_RULES = "".join(f"{rule}\n" for rule in _LITTER)
LITTER_PATHSPECS = " ".join(f"':(exclude,glob){re.sub('/$', '/**', rule)}'" for rule in _LITTER)


def flatten(ignore_files: Mapping[str, str]) -> str:
    """The rules of a tree's .gitignore files, by path, as one file for its root."""
    rules = []
    for path in sorted(ignore_files, key=lambda path: path.count("/")):
        directory = _literal(posixpath.dirname(f"/{path}")).rstrip("/")
        for line in ignore_files[path].removeprefix("\ufeff").replace("\r\n", "\n").split("\n"):
            pattern = line.removeprefix("!")
            if pattern.strip(" /") and not line.startswith("#"):
                anywhere = "" if "/" in pattern.rstrip(" ").removesuffix("/") else "**/"
                sign = "!" if line.startswith("!") else ""
                rules.append(f"{sign}{directory}/{anywhere}{pattern.removeprefix('/')}\n")
    return "".join(rules)


def exactly(paths: Iterable[str]) -> str:
    """Rules that match `paths` and nothing else."""
    return "".join(f"/{_literal(path)}\n" for path in paths)


def _literal(path: str) -> str:
    return re.sub(r"([\\*?\[ ])", r"\\\1", path).replace("\n", "?").replace("\r", "?")
