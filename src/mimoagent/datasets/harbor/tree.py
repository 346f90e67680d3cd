"""The files of a task folder that may enter a sandbox. None comes from elsewhere on the host."""

import asyncio
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from mimoagent.config.text import read_text
from mimoagent.datasets.folders.files import inside
from mimoagent.environments.base import Environment
from mimoagent.errors import InfraError, InputError

IGNORE_FILE = ".harborignore"
_FILTERED = ("tests", "solution")
_Rules = tuple[tuple[Path, GitIgnoreSpec], ...]


@dataclass(frozen=True, slots=True)
class Node:
    name: Path
    """Relative to the task's folder."""
    link: str | None = None
    """The target of a link that stays a link."""


def walk(folder: Path, part: str, *, filtered: bool = True) -> Iterator[Node]:
    """`part` of the task and all below it, parents first. Raises `InputError`.

    A link within `part` stays a link; one to another part of the task counts as what it points to.
    """
    top = Path(os.path.realpath(folder / part))

    def visit(name: Path, rules: _Rules, ancestors: tuple[str, ...]) -> Iterator[Node]:
        path = inside(folder, name)
        real = os.path.realpath(path)
        if (
            ancestors
            and path.is_symlink()
            and all(Path(p).is_relative_to(top) for p in (real, ancestors[-1]))
        ):
            yield Node(name, os.path.relpath(real, ancestors[-1]))
        elif path.is_file():
            yield Node(name)
        elif real in ancestors or not path.is_dir():
            raise InputError(f"{path}: is a special file, or a link that is broken or goes in a circle")
        else:
            yield Node(name)
            ignores = filtered and Path(part).name in _FILTERED
            if ignores and (path / IGNORE_FILE).exists():
                lines = read_text(inside(folder, name / IGNORE_FILE)).split("\n")
                rules = (*rules, (path, _parse_rules(lines, path / IGNORE_FILE)))
            for child in sorted(path.iterdir()):
                if not (ignores and _is_ignored(child, rules)):
                    yield from visit(name / child.name, rules, (*ancestors, real))

    if os.path.lexists(folder / part):
        yield from visit(Path(part), (), ())


def digest(folder: Path, nodes: Iterable[Node]) -> str:
    total = hashlib.sha256()
    for node in nodes:
        path, content = folder / node.name, node.link
        if content is None and path.is_file():
            with path.open("rb") as file:
                content = f"{path.stat().st_mode & 0o100} {hashlib.file_digest(file, 'sha256').hexdigest()}"
        total.update(ascii((str(node.name), content)).encode())
    return total.hexdigest()


async def upload(
    environment: Environment, folder: Path, part: str, target: str, *, user: str | None, script: str = ""
) -> None:
    """Copies `part` into `target`, with its entry point `script` made runnable. Raises `OSError`."""
    staging = tempfile.TemporaryDirectory(prefix="mimoagent-task-")
    try:
        await asyncio.to_thread(_stage, folder, part, Path(staging.name), script)
        await environment.upload(Path(staging.name, part), target, user=user)
    finally:
        await asyncio.to_thread(staging.cleanup)


def runnable(script: bytes) -> bytes:
    """A script that was saved on Windows would fail at its first line."""
    script = script.removeprefix(b"\xef\xbb\xbf")
    return script.replace(b"\r\n", b"\n") if script.partition(b"\n")[0].endswith(b"\r") else script


def _stage(folder: Path, part: str, staging: Path, script: str) -> None:
    try:
        for node in walk(folder, part):
            source, copy = folder / node.name, staging / node.name
            if node.name == Path(part, script) and script:
                copy.write_bytes(runnable(source.read_bytes()))
                copy.chmod(0o755)
            elif node.link is not None:
                copy.symlink_to(node.link)
            elif source.is_dir():
                copy.mkdir(parents=True)
                copy.chmod(0o755)
            else:
                shutil.copyfile(source, copy)
                # As in git, only the executable bit counts, and not the umask of whoever checked it out.
                copy.chmod(0o755 if source.stat().st_mode & 0o100 else 0o644)
    except (OSError, InputError) as error:
        raise InfraError(f"cannot copy {folder / part}: {error}", cause="task_files_unreadable") from error


def _parse_rules(lines: list[str], path: Path) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(lines)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _is_ignored(path: Path, rules: _Rules) -> bool:
    if path.name == IGNORE_FILE:
        return True
    suffix = "/" if path.is_dir() else ""
    for directory, spec in reversed(rules):
        if (ignored := spec.check_file(path.relative_to(directory).as_posix() + suffix).include) is not None:
            return ignored
    return False
