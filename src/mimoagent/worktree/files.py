"""Puts files into a task's directory, whatever the agent left in their way."""

import posixpath
from collections.abc import Iterable, Mapping
from shlex import quote

from mimoagent.environments.base import Environment
from mimoagent.errors import InfraError
from mimoagent.worktree.paths import inner_path, parents_of
from mimoagent.worktree.script import MOST_PRINTED, printing, run_script


def clearing(paths: Iterable[str]) -> str:
    """Shell text that removes relative `paths`, and any symlink or file in place of one of their parents."""
    paths = [inner_path(path) for path in paths]
    parents = [quote(f"./{parent}") for parent in parents_of(paths)]
    lines = [f"if [ -L {parent} ] || [ -f {parent} ]; then rm -f {parent}; fi" for parent in parents]
    names = [quote(f"./{path}") for path in paths]
    lines += [f"if [ -L {name} ] || [ -e {name} ]; then rm -rf {name}; fi" for name in names]
    return "".join(f"{line}\n" for line in lines)


def writing(files: Mapping[str, bytes]) -> tuple[str, dict[str, bytes]]:
    """Shell text and its inputs, which create `files` where nothing is. Programs are made executable."""
    directories = sorted({posixpath.dirname(path) for path in files} - {""})
    lines = [f"mkdir -p -- {quote(directory)}" for directory in directories]
    inputs = {}
    for number, (path, data) in enumerate(files.items()):
        if len(data) <= MOST_PRINTED:
            lines.append(f"{printing(data)} >{quote(path)}")
        else:
            inputs[f"file{number}"] = data
            lines.append(f'cat "$T/file{number}" >{quote(path)}')
        if data.startswith((b"#!", b"\x7fELF")):
            lines.append(f"chmod -- +x {quote(path)}")
    return "".join(f"{line}\n" for line in lines), inputs


def overwriting(files: Mapping[str, str]) -> tuple[str, dict[str, bytes]]:
    """Shell text and its inputs, which write `files` into the working directory, following no symlink."""
    script, inputs = writing({path: text.encode() for path, text in files.items()})
    return f'cd "$CWD"\n{clearing(files)}{script}', inputs


async def overwrite(environment: Environment, files: Mapping[str, str], *, cause: str) -> None:
    """Raises `InconclusiveError`."""
    script, inputs = overwriting(files)
    await run_script(environment, script, inputs=inputs, cause=cause)


def need_own_directory(environment: Environment, what: str, *, fatal: bool = False) -> None:
    """Refuses to go on in a user's own directory, since `what` would change things that are theirs."""
    if not environment.owns_cwd:
        raise InfraError(
            f"{what} would overwrite or delete files in {environment.cwd}, which is yours. "
            "Leave `cwd` unset to get a temporary directory, or use a sandbox such as docker.",
            cause="directory_not_ours",
            fatal=fatal,
        )
