"""Carries files from one sandbox to another. An archive is never unpacked on the host."""

import asyncio
import io
import posixpath
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from shlex import quote

from mimoagent.environments.base import Environment
from mimoagent.errors import InconclusiveError
from mimoagent.worktree.script import run_script

MAX_MEMBERS = 200_000
_NAME = "artifact"

# A link to a file does not cross: on the other side it could point to the expected answer.
# Some builds of busybox lack --exclude, so `sanitize` applies the patterns too.
_PACK = """
if [ -d "$SOURCE" ]; then
  tar -cf "$T/out/directory" {excludes} -C "$SOURCE" . || tar -cf "$T/out/directory" -C "$SOURCE" .
elif [ -L "$SOURCE" ]; then
  : >"$T/out/link"
elif [ -f "$SOURCE" ]; then
  tar -cf "$T/out/file" -C "${{SOURCE%/*}}/" "./${{SOURCE##*/}}"
fi
"""
# A directory is emptied and not replaced: it may be a mount point or the working directory.
_UNPACK_DIRECTORY = """
[ -d "$TARGET" ] || { rm -f "$TARGET"; mkdir -p "$TARGET"; }
find "$TARGET/" -mindepth 1 -maxdepth 1 -exec rm -rf {} +
tar -xpf "$T/archive" -C "$TARGET"
[ -z "$OWNER" ] || chown -hR "$OWNER" "$TARGET/"
"""
_UNPACK_FILE = f"""
tar -xpf "$T/archive" -C "$T"
mkdir -p "${{TARGET%/*}}/"
rm -rf "$TARGET"
mv "$T/{_NAME}" "$TARGET"
[ -z "$OWNER" ] || chown "$OWNER" "$TARGET"
"""


@dataclass(frozen=True, slots=True)
class Parcel:
    path: str
    archive: bytes | None = None
    """None if there was nothing at `path`."""
    is_directory: bool = False
    files: int = 0
    dropped: int = 0
    """How many entries were special files, or links that lead out of it."""


async def pack(environment: Environment, source: str, excludes: Sequence[str] = ()) -> Parcel:
    """Raises `InconclusiveError`."""
    path = posixpath.normpath(posixpath.join(environment.cwd, source))
    script = _PACK.format(excludes=" ".join(quote(f"--exclude={pattern}") for pattern in excludes))
    found = await run_script(
        environment, script, variables={"SOURCE": path}, as_root=True, cause="artifact_capture_failed"
    )
    if (archive := found.get("directory", found.get("file"))) is None:
        return Parcel(path, dropped=int("link" in found))
    try:
        return await asyncio.to_thread(sanitize, path, archive, "directory" in found, excludes)
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
        raise InconclusiveError(
            f"{path} cannot be carried: {error}", cause="artifact_capture_failed"
        ) from None


async def unpack(environment: Environment, parcel: Parcel, owner: str = "") -> None:
    """Replaces what is at the parcel's path. Raises `InconclusiveError`."""
    if parcel.archive is not None:
        await run_script(
            environment,
            _UNPACK_DIRECTORY if parcel.is_directory else _UNPACK_FILE,
            inputs={"archive": parcel.archive},
            variables={"TARGET": parcel.path, "OWNER": owner},
            as_root=True,
            cause="artifact_restore_failed",
        )


def sanitize(path: str, archive: bytes, is_directory: bool, excludes: Sequence[str] = ()) -> Parcel:
    """Writes the archive anew with only what stays inside it, since the agent may have replaced `tar`."""
    kept: dict[str, tarfile.TarInfo] = {}
    dropped = 0
    output = io.BytesIO()
    with (
        tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as source,
        tarfile.open(fileobj=output, mode="w", format=tarfile.GNU_FORMAT) as target,
    ):
        for count, member in enumerate(source):
            if count >= MAX_MEMBERS:
                raise ValueError(f"it holds more than {MAX_MEMBERS:,} files")
            name = posixpath.normpath(member.name) if is_directory else _NAME
            if name == "." or (is_directory and _is_excluded(name, excludes)):
                continue
            if not (_is_safe(name, member, kept) and (is_directory or member.isreg())):
                dropped += 1
                continue
            kept[name] = copy = _copy(name, member)
            target.addfile(copy, source.extractfile(member) if member.isreg() else None)
    if not (kept or is_directory):
        return Parcel(path, dropped=dropped)
    return Parcel(path, output.getvalue(), is_directory, sum(not m.isdir() for m in kept.values()), dropped)


def _is_excluded(name: str, patterns: Sequence[str]) -> bool:
    """As tar matches: a pattern may start at any directory, and takes all below what it names."""
    return any(fnmatchcase(f"/./{name}/", f"*/{pattern}/*") for pattern in patterns)


def _is_safe(name: str, member: tarfile.TarInfo, kept: dict[str, tarfile.TarInfo]) -> bool:
    parent = posixpath.dirname(name)
    if name in kept or name == ".." or (parent and not (parent in kept and kept[parent].isdir())):
        return False
    if "\0" in name + member.linkname:
        return False
    if member.islnk():
        original = kept.get(posixpath.normpath(member.linkname))
        return original is not None and original.isreg()
    if member.issym():
        # Going up is safe only from real directories, so `..` may come only first.
        steps = PurePosixPath(member.linkname).parts
        up = steps.count("..")
        return member.linkname[:1] not in "/" and up <= name.count("/") and ".." not in steps[up:]
    return member.isdir() or (member.isreg() and not member.issparse())


def _copy(name: str, member: tarfile.TarInfo) -> tarfile.TarInfo:
    copy = tarfile.TarInfo(f"./{name}")
    copy.mode, copy.mtime = member.mode & 0o777, int(member.mtime)
    if member.isreg():
        copy.size = member.size
    else:
        copy.type = member.type
        copy.linkname = f"./{posixpath.normpath(member.linkname)}" if member.islnk() else member.linkname
    return copy
