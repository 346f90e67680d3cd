"""Runs our own shell scripts in a sandbox: one round trip, exact bytes both ways, no trace left."""

import asyncio
import io
import posixpath
import secrets
import shlex
import tarfile
from collections.abc import Iterable, Mapping
from contextlib import suppress

from mimoagent.environments.base import Environment
from mimoagent.environments.spec import CommandResult
from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import InconclusiveError, MimoagentError

MAX_RESULT = 256 << 20
TEMP_PREFIX = "mimoagent-script."
_TEMP_PLACES = '"${TMPDIR:-/tmp}" /var/tmp /dev/shm'

# System directories come first, so that a `git` or `find` planted earlier on the task's PATH never runs.
_FRAME = f"""
TASK_PATH=$PATH PATH=/usr/bin:/bin:/usr/sbin:/sbin:$PATH
export LC_ALL=C COPYFILE_DISABLE=1
unset TAR_OPTIONS CDPATH
for T in {_TEMP_PLACES}; do
  mkdir -m 700 "$T/$NAME" 2>/dev/null && T=$T/$NAME && break
  T=
done
[ "$T" ] || {{ echo "no writable temporary directory"; exit 1; }}
trap 'rm -rf "$T"' EXIT
tar -xmof - -C "$T" || exit
(set -e; . "$T/script") >"$T/out/log" 2>&1 </dev/null
status=$?
if [ $status = 0 ]; then tar -cf - -C "$T/out" . 2>/dev/null; else tail -c 4000 "$T/out/log"; exit $status; fi
"""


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
    files = {**(inputs or {}), "script": encode(assignments + script), "out/log": b""}
    result = await _execute(environment, _pack(files), as_root, timeout)
    if result.omitted:
        raise InconclusiveError(f"{cause}: the result is over {MAX_RESULT >> 20} MiB", cause=cause)
    if not result.ok:
        said = result.data[-4000:].decode(errors="replace").strip()
        why = result.reason if result.returncode is None else said or f"exit status {result.returncode}"
        raise InconclusiveError(f"{cause}: {why}", cause=cause, output=said)
    return _Results(await unpack(result.data, cause=cause), cause)


async def _execute(environment: Environment, archive: bytes, as_root: bool, timeout: float) -> CommandResult:
    """A script that is killed cannot remove its directory, which on `local` would outlive the sandbox."""
    name = TEMP_PREFIX + secrets.token_hex(8)
    result = None
    try:
        result = await environment.execute(
            f"NAME={name}{_FRAME}",
            cwd="/",
            user="root" if as_root and environment.isolated else None,
            stdin=archive,
            timeout=timeout,
            max_output=MAX_RESULT,
        )
        return result
    finally:
        if not environment.isolated and (result is None or result.returncode is None):
            await uninterrupted(_remove_directory(environment, name))


async def _remove_directory(environment: Environment, name: str) -> None:
    with suppress(MimoagentError, OSError):
        await environment.execute(
            f'for T in {_TEMP_PLACES}; do rm -rf "$T/{name}"; done', cwd="/", timeout=60
        )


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
