"""Runs our own shell scripts in a sandbox: one round trip, exact bytes both ways, no trace left."""

import asyncio
import io
import posixpath
import re
import secrets
import shlex
import shutil
import tarfile
import tempfile
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path

from mimoagent.environments.base import Environment
from mimoagent.environments.commands import LONGEST_ARGUMENT
from mimoagent.environments.spec import CommandResult
from mimoagent.environments.waiting import uninterrupted
from mimoagent.environments.watchdog import CleanUp
from mimoagent.errors import InconclusiveError
from mimoagent.worktree.paths import parents_of

MAX_RESULT = 256 << 20
TEMP_PREFIX = "mimoagent-script."

# The tests run under bash, and so with what BASH_ENV exports, such as the PATH of a virtual environment.
# System directories come first, so that a `git` or `find` planted earlier on the task's PATH never runs.
_OPENING = """
[ -z "$BASH_ENV" ] ||
  command eval "$(bash -c '/bin/sh -c "export -p" >&3' 3>&1 >/dev/null 2>&1 </dev/null)" 2>/dev/null
TASK_PATH=$PATH PATH=/usr/bin:/bin:/usr/sbin:/sbin:$PATH
export PATH LC_ALL=C COPYFILE_DISABLE=1
unset TAR_OPTIONS CDPATH IFS GLOBIGNORE FUNCNEST
"""
_RUN = """
(set -e; set --; . "$T/script") >"$T/out/log" 2>&1 </dev/null
status=$?
[ $status = 0 ] || { tail -c 4000 "$T/out/log"; exit $status; }
"""
_IN_SANDBOX = """
for T in "${{TMPDIR:-/tmp}}" /var/tmp /dev/shm; do
  T=$T/{name}
  mkdir -m 700 "$T" {directories} 2>/dev/null && break
  T=
done
[ "$T" ] || {{ echo "no writable temporary directory"; exit 1; }}
trap 'rm -rf "$T"' EXIT
{writing}
{run}
tar -cf - -C "$T/out" . 2>/dev/null
"""
# Escaped, this much still fits into one argument of a command.
MOST_PRINTED = LONGEST_ARGUMENT // 5
_USES_DIRECTORY = re.compile(r"\$\{?T\b")
_ESCAPED_FOR_PRINTF = re.compile(rb"^-|[^\n -~]|[%'\\]")


class _Results(dict[str, bytes]):
    """An agent can replace the programs that a script calls, so a missing result is no bug of ours."""

    def __init__(self, files: Mapping[str, bytes], cause: str) -> None:
        super().__init__(files)
        self._cause = cause

    def __missing__(self, name: str) -> bytes:
        raise InconclusiveError(f"{self._cause}: the result lacks {name!r}", cause=self._cause)


async def run_script(
    environment: Environment,
    script: str,
    *,
    cause: str,
    inputs: Mapping[str, bytes] | None = None,
    variables: Mapping[str, str] | None = None,
    as_root: bool = False,
    timeout: float = 600,
) -> dict[str, bytes]:
    """Runs POSIX shell text under `set -e`, and returns the files that it wrote into `$T/out`.

    `inputs` are files in the fresh directory `$T`, and `variables` are shell variables, as is `$CWD`. What
    the script prints is the result `log`. A failure is an `InconclusiveError`, as the agent may be why.
    """
    variables = {"CWD": environment.cwd, **(variables or {})}
    assignments = "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items())
    text = assignments + script

    async def run(command: str, stdin: bytes = b"") -> bytes:
        user = "root" if as_root and environment.isolated else None
        result = await environment._run_script(
            _OPENING + command, user=user, stdin=stdin, timeout=timeout, max_output=MAX_RESULT
        )
        _check(result, cause)
        return result.data

    # Making and removing `$T` would be most of a short script's cost.
    if not (inputs or _USES_DIRECTORY.search(script) or len(text) > MOST_PRINTED or "\0" in text):
        return _Results({"log": await run(f"set -e --\n{text}")}, cause)
    files = {**(inputs or {}), "script": encode(text), "out/log": b""}
    if not environment.isolated:
        return _Results(await _run_on_host(run, files, cause), cause)
    archive = await run(*_command_for_sandbox(files))
    return _Results(await unpack(archive, cause=cause), cause)


def _command_for_sandbox(files: Mapping[str, bytes]) -> tuple[str, bytes]:
    """A command that writes `files` and runs the script among them, and its input.

    The shell prints small files itself, which saves three processes and a round trip.
    """
    if sum(len(name) + len(data) + 20 for name, data in files.items()) > MOST_PRINTED:
        directories, writing, stdin = "", 'tar -xmof - -C "$T" || exit', _pack(files)
    else:
        directories = " ".join(f'"$T"/{shlex.quote(parent)}' for parent in parents_of(files))
        lines = (f'{printing(data)} >"$T"/{shlex.quote(name)} || exit' for name, data in files.items())
        writing, stdin = "\n".join(lines), b""
    name = TEMP_PREFIX + secrets.token_hex(8)
    return _IN_SANDBOX.format(name=name, directories=directories, writing=writing, run=_RUN), stdin


def printing(data: bytes) -> str:
    """A command that prints exactly `data`, and starts no process."""
    escaped = _ESCAPED_FOR_PRINTF.sub(lambda byte: b"\\%03o" % byte[0][0], data)
    return f"printf '{escaped.decode()}'"


async def _run_on_host(
    run: Callable[[str], Awaitable[bytes]], files: Mapping[str, bytes], cause: str
) -> dict[str, bytes]:
    """On our own file system we move the files ourselves, which saves four processes."""
    directory = Path(tempfile.gettempdir(), TEMP_PREFIX + secrets.token_hex(8))
    if_we_are_killed = CleanUp(["rm", "-rf", "--"], str(directory))
    try:
        await uninterrupted(asyncio.to_thread(_write_directory, directory, files))
        await run(f"T={shlex.quote(str(directory))}{_RUN}")
        return await asyncio.to_thread(_read_directory, directory / "out", cause)
    except OSError as error:
        raise InconclusiveError(f"{cause}: {error}", cause=cause) from error
    finally:
        await uninterrupted(asyncio.to_thread(shutil.rmtree, directory, ignore_errors=True))
        if_we_are_killed.cancel()


def _write_directory(directory: Path, files: Mapping[str, bytes]) -> None:
    directory.mkdir(0o700)
    for parent in {posixpath.dirname(name) for name in files}:
        (directory / parent).mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (directory / name).write_bytes(data)


def _read_directory(directory: Path, cause: str) -> dict[str, bytes]:
    paths = [path for path in directory.rglob("*") if path.is_file()]
    if sum(path.stat().st_size for path in paths) > MAX_RESULT:
        raise _too_large(cause)
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def _check(result: CommandResult, cause: str) -> None:
    if result.omitted:
        raise _too_large(cause)
    if not result.ok:
        said = result.data[-4000:].decode(errors="replace").strip()
        why = result.reason if result.returncode is None else said or f"exit status {result.returncode}"
        raise InconclusiveError(f"{cause}: {why}", cause=cause, output=said)


def _too_large(cause: str) -> InconclusiveError:
    return InconclusiveError(f"{cause}: the result is over {MAX_RESULT >> 20} MiB", cause=cause)


async def unpack(archive: bytes, *, cause: str) -> dict[str, bytes]:
    """The files of a tar archive by name, without touching the host's disk."""
    try:
        return await asyncio.to_thread(_unpack, archive) if len(archive) > 1 << 20 else _unpack(archive)
    except (tarfile.TarError, KeyError, ValueError, OverflowError, RecursionError) as error:
        raise InconclusiveError(f"{cause}: unreadable result: {error}", cause=cause) from error


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def decode(data: bytes) -> str:
    """Text from which `encode` gives the same bytes back, as file names need."""
    return data.decode(errors="surrogateescape")


def join_paths(paths: Iterable[str]) -> bytes:
    return b"".join(encode(path) + b"\0" for path in paths)


def split_paths(data: bytes) -> list[str]:
    return decode(data).split("\0")[:-1]


def _pack(files: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def _unpack(data: bytes) -> dict[str, bytes]:
    """Takes no more memory than `data` does: hard links share their bytes, and sparse files are left out."""
    files: dict[str, bytes] = {}
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        for member in archive:
            name = posixpath.normpath(member.name)
            if member.islnk():
                files[name] = files[posixpath.normpath(member.linkname)]
            elif member.isfile() and not member.issparse() and (file := archive.extractfile(member)):
                files[name] = file.read()
    return files
