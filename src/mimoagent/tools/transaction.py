"""Reads several files in one round trip, and changes them in another: all of them, or none."""

import asyncio
import io
import posixpath
import secrets
import tarfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from shlex import quote

from mimoagent.environments.base import DEFAULT_MAX_FILE, Environment
from mimoagent.errors import ToolError

_TIMEOUT = 600
_PROBLEMS = {
    "directory": "is a directory",
    "special": "is not a regular file",
    "unreadable": "cannot be read: permission denied",
}
_INSPECT = """show() {
  if [ -d "$1" ]; then s=directory
  elif [ -f "$1" ]; then s="file $(stat -L -c '%a %d:%i' "$1")"; [ -z "$2" ] || [ -r "$1" ] || s=unreadable
  elif [ -e "$1" ] || [ -L "$1" ]; then s=special
  else s=missing; fi
  printf '%s%s\\n' "$boundary" "$s"
  case $2$s in readfile*) cat "$1" || exit 1;; esac
}"""
_PREPARE = """for d in "${TMPDIR:-/tmp}" /var/tmp /dev/shm .; do
  t=$(mktemp -d "$d/.mimoagent-XXXXXX" 2>/dev/null) && break
done || { echo "no temporary directory can be written"; exit 1; }
trap 'rm -rf "$t"' EXIT
tar -xf - -C "$t" || exit 1
parents() { [ -d "${1:-/}" ] || { parents "${1%/*}" && mkdir "$1" && made "$1"; }; }
made() { k=$((k + 1)); eval "made$k=\\$1"; undo="rmdir \\"\\$made$k\\"; $undo"; }
fail() { eval "$undo" 2>/dev/null; exit 1; }
undo= k=0"""


@dataclass(frozen=True, slots=True)
class File:
    data: bytes
    mode: str = ""
    """In octal. A new file with none gets the default."""
    identity: str = ""
    """The same for all the paths of one file."""


async def inspect(environment: Environment, paths: Sequence[str], read: Collection[str]) -> dict[str, File]:
    """Those of the absolute `paths` that exist. Only the ones in `read` come with their content."""
    boundary = secrets.token_hex(16)
    calls = [f"show {quote(path)} {'read' if path in read else ''}" for path in paths]
    script = "\n".join([f"boundary={boundary}", _INSPECT, *calls])
    result = await environment.execute(script, cwd="/", timeout=_TIMEOUT, max_output=DEFAULT_MAX_FILE)
    if not result.ok or result.omitted:
        raise ToolError("the files are too large to patch." if result.ok else "the files could not be read.")
    files = {}
    for path, part in zip(paths, result.data.split(boundary.encode())[1:], strict=True):
        header, _, data = part.partition(b"\n")
        state, *details = header.decode().split()
        if state in _PROBLEMS:
            raise ToolError(f"{path} {_PROBLEMS[state]}.")
        if state == "file":
            files[path] = File(data, *details)
    return files


async def commit(environment: Environment, before: Mapping[str, File], after: Mapping[str, File]) -> None:
    """Makes `before` into `after`. A file is written in place, so it keeps its mode, owner and links."""
    written = {path: file for path, file in after.items() if file is not before.get(path)}
    _refuse_aliases({path: before[path] for path in written if path in before})
    steps = [_remove(path, number) for number, path in enumerate(before) if path not in after]
    steps += [
        _write(path, file, number, before.get(path)) for number, (path, file) in enumerate(written.items())
    ]
    archive = await asyncio.to_thread(pack, {str(n): file.data for n, file in enumerate(written.values())})
    result = await environment.execute(
        "\n".join([_PREPARE, *steps]), cwd="/", timeout=_TIMEOUT, stdin=archive
    )
    if result.returncode is None:
        raise ToolError("the patch was cut off while it was written. Check the files.")
    if not result.ok:
        raise ToolError(f"the patch could not be written, so no file was changed: {result.output.strip()}")


def _refuse_aliases(files: Mapping[str, File]) -> None:
    seen: dict[str, str] = {}
    for path, file in files.items():
        if file.identity and seen.setdefault(file.identity, path) != path:
            raise ToolError(f"{seen[file.identity]} and {path} are one file. Use one name for it.")


def _undone_by(command: str) -> str:
    return f'undo={quote(command)}"; $undo"'


def _remove(path: str, number: int) -> str:
    target, saved = quote(path), f'"$t/removed{number}"'
    return f"cp -pP {target} {saved} && rm -f {target} || fail; {_undone_by(f'cp -pP {saved} {target}')}"


def _write(path: str, file: File, number: int, old: File | None) -> str:
    target, saved = quote(path), f'"$t/old{number}"'
    if old:
        prepare = f"cat {target} >{saved}"
        undo = f"cat {saved} >{target}; chmod {old.mode} {target}"
    else:
        prepare, undo = f"parents {quote(posixpath.dirname(path))}", f"rm -f {target}"
    chmod = f" && chmod {file.mode} {target}" if file.mode and not (old and old.mode == file.mode) else ""
    return f'{prepare} || fail; {_undone_by(undo)}; cat "$t/{number}" >{target}{chmod} || fail'


def pack(files: Mapping[str, bytes]) -> bytes:
    """A tar archive, in which one command's stdin can carry several files."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, data in (files or {".empty": b""}).items():  # Busybox refuses an empty archive.
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(data), 1
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()
