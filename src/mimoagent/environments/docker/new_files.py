"""Gives the working directory's new files back what they lose by becoming part of an image.

A commit rounds their times to seconds, so `make` would miss that a source changed right after it was built.
And in an image a directory cannot be renamed, as by `git mv`, and hard links part at the first write.
"""

import asyncio
import os
import posixpath
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from shlex import quote

from mimoagent.environments.spec import CommandResult
from mimoagent.errors import SnapshotError

Run = Callable[[str, bytes], Awaitable[CommandResult]]
"""Runs a script as root, with the given input."""

MAX_LISTING = 16 << 20
_SCRIPT = "/.mimoagent-new-files"
_PATHS_A_CALL = 200
# Nobody builds or moves these, and they are large.
_LEFT_ALONE = " -o ".join(f"-name {name}" for name in (".git", ".venv", "node_modules", "site-packages"))
# /dev is as old as the container. A first write changes all parents, so an old directory has nothing new.
_LIST = rf"""-xdev \( ! -cnewer /dev -o -path /tmp \) -printf 'old - - %p\0' -prune \
  -o \( {_LEFT_ALONE} \) -prune \
  -o -type d -printf 'directory %D - %p\0' -o -type f -printf 'file %D:%i %T@ %p\0'"""

CAN_LIST = "find /dev -maxdepth 0 -printf '' 2>/dev/null"
FORGET = f"rm -f {_SCRIPT}"
RESTORE = f"[ ! -f {_SCRIPT} ] || {{ /bin/sh -e {_SCRIPT} && {FORGET}; }}"


async def note(run: Run, cwd: str) -> None:
    """Leaves a script for `RESTORE` in the sandbox. Without GNU find there is none."""
    listing = await run(f"{FORGET}; find -H {quote(cwd)} {_LIST} 2>/dev/null; :", b"")
    try:
        if not listing.ok or listing.omitted:
            raise ValueError
        script = await asyncio.to_thread("".join, _commands(listing.data, cwd))
    except ValueError:
        raise SnapshotError("the new files cannot be listed") from None
    if script and not (await run(f"cat >{_SCRIPT} || exit 1", os.fsencode(script))).ok:
        raise SnapshotError("the list of new files cannot be saved")


def _commands(listing: bytes, cwd: str) -> Iterator[str]:
    devices: dict[str, str] = {}
    names: dict[str, str] = {}
    by_time = defaultdict[str, list[str]](list)
    links, in_the_image = [], {cwd}
    for entry in listing.split(b"\0")[:-1]:
        kind, identity, time, path = os.fsdecode(entry).split(" ", 3)
        if kind == "directory" and identity == devices.get(cwd, identity):
            devices[path] = identity
        elif kind != "file":
            while path not in in_the_image:
                in_the_image.add(path)
                path = posixpath.dirname(path)
        elif (first := names.setdefault(identity, path)) == path:
            by_time[time].append(quote(path))
        else:
            links.append(f"ln -f -- {quote(first)} {quote(path)}\n")
    for path in devices:
        if path not in in_the_image and posixpath.dirname(path) in in_the_image:
            # Where it cannot rename, `mv` copies.
            aside = quote(posixpath.dirname(path).rstrip("/") + _SCRIPT + "-moved")
            yield f"mv -- {quote(path)} {aside}; mv {aside} {quote(path)}\n"
    for time, paths in by_time.items():
        for start in range(0, len(paths), _PATHS_A_CALL):
            yield f"touch -c -m -d {quote('@' + time)} -- {' '.join(paths[start : start + _PATHS_A_CALL])}\n"
    yield from links
