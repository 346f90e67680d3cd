"""Keeps an agent from rewriting the doctests of a module that it has to edit.

Other test files are simply restored, but here the tests and the code to mend share a file.
"""

import ast
import warnings
from collections.abc import Iterator, Sequence

from mimoagent.environments.base import Environment
from mimoagent.errors import InconclusiveError
from mimoagent.worktree.patches import touched_paths
from mimoagent.worktree.repository import Repository

_MAX_MODULE = 4 << 20
_Docstrings = list[tuple[str, ast.Constant]]
"""Each with the dotted name of its function or class. The module's own has an empty name."""


async def apply_keeping_doctests(
    repository: Repository, patch: str, reference: str, modules: Sequence[str]
) -> None:
    """Applies `patch`, but for its changes to the doctests in `modules`. Raises `InconclusiveError`."""
    if not (paths := sorted(set(modules).intersection(touched_paths(patch)))):
        return await repository.apply(patch)
    try:
        await _apply(repository, patch, reference, paths)
    except OSError as error:
        raise InconclusiveError(
            f"cannot restore the doctests: {error}", cause="reset_tests_failed"
        ) from error


async def _apply(repository: Repository, patch: str, reference: str, paths: list[str]) -> None:
    environment = repository.environment
    baseline = await _read(environment, paths)
    await repository.apply(reference)
    solved = await _read(environment, paths)
    await repository.restore(touched_paths(reference))
    await repository.apply(patch)
    for path, *versions in zip(paths, baseline, solved, await _read(environment, paths), strict=True):
        if (kept := with_doctests(*versions)) != versions[-1]:
            await environment.write_file(path, kept)


def with_doctests(baseline: bytes, solved: bytes, current: bytes) -> bytes:
    """`current`, with the solved module's docstring wherever the agent has changed one that holds tests.

    The baseline's docstring would not do, since the bug may have changed that too.
    """
    if (before := _docstrings(baseline)) is None or (wanted := _docstrings(solved)) is None:
        return current
    if (found := _docstrings(current)) is None:
        return baseline  # The task's Python may accept what ours does not.
    tests = {name: node.value for name, node in wanted if ">>>" in str(node.value)}
    unchanged = {(name, node.value) for name, node in before}
    lines = current.removeprefix(b"\xef\xbb\xbf").splitlines(keepends=True)
    for name, node in found:
        if name in tests and (name, node.value) not in unchanged:
            first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
            start, end = lines[first][: node.col_offset], lines[last][node.end_col_offset :]
            # Empty entries keep the other docstrings at their positions in the list.
            lines[first : last + 1] = [start + ascii(tests[name]).encode() + end, *[b""] * (last - first)]
    return b"".join(lines)


async def _read(environment: Environment, paths: list[str]) -> list[bytes]:
    """A module that is missing counts as empty."""
    contents = []
    for path in paths:
        try:
            contents.append(await environment.read_file(path, max_bytes=_MAX_MODULE))
        except FileNotFoundError:
            contents.append(b"")
    return contents


def _docstrings(source: bytes) -> _Docstrings | None:
    """None unless it is Python in UTF-8. The source is only parsed, and never run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(_walk(ast.parse(source.decode("utf-8-sig")), ""))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _walk(node: ast.AST, name: str) -> Iterator[tuple[str, ast.Constant]]:
    if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
        name = "" if isinstance(node, ast.Module) else f"{name}.{node.name}"
        match node.body:
            case [ast.Expr(ast.Constant(str()) as docstring), *_]:
                yield name, docstring
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _walk(child, name)
