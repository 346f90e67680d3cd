"""Reads a sandbox's upper layer, which holds all that it has changed.

Files are told apart by their contents, since a write does not always move a file's times. The sandbox may be
changing them meanwhile, so no symlink is followed and nothing waits for a pipe.
"""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from mimoagent.environments.changes import Change

# Beyond these, reading the layer would cost more than the scripts that it can save.
_MOST_ENTRIES = 500
_MOST_BYTES = 1 << 20
_MOST_LEVELS = 32
# What bubblewrap puts into /dev, which is no part of the layer.
_DEVICES = {
    *("console", "core", "fd", "full", "mqueue", "null", "ptmx", "pts", "random", "shm"),
    *("stderr", "stdin", "stdout", "tty", "urandom", "zero"),
}


class _TooMuchError(Exception):
    pass


def read(upper: Path, layers: Sequence[Path], pid: int) -> frozenset[Change] | None:
    """None if it is large, cannot be read, or is not all: the sandbox of `pid` may keep files in /dev too."""
    devices = Path(f"/proc/{pid}/root/dev")
    with contextlib.suppress(OSError, _TooMuchError), _opened(str(upper), None) as top:
        if {path.name for path in devices.iterdir()} <= _DEVICES and not any((devices / "shm").iterdir()):
            return frozenset(_Walk().through(top, "", list(map(str, layers))))
    return None


class _Walk:
    def __init__(self) -> None:
        self._entries_left, self._bytes_left = _MOST_ENTRIES, _MOST_BYTES

    def through(self, directory: int, path: str, layers: Sequence[str]) -> Iterator[Change]:
        """`layers` are those of the image that have a directory at `path`."""
        with os.scandir(directory) as entries:
            for entry in entries:
                self._entries_left -= 1
                if self._entries_left < 0 or path.count("/") > _MOST_LEVELS:
                    raise _TooMuchError
                yield from self._describe(directory, entry, f"{path}/{entry.name}", layers)

    def _describe(
        self, directory: int, entry: os.DirEntry[str], path: str, layers: Sequence[str]
    ) -> Iterator[Change]:
        status = entry.stat(follow_symlinks=False)
        facts = status.st_mode, status.st_uid, status.st_gid
        if stat.S_ISDIR(status.st_mode):
            with _opened(entry.name, directory) as inner:
                hides_the_images = "user.overlay.opaque" in os.listxattr(inner)
                yield Change(path, (*facts, hides_the_images), is_plain=False)
                below = [layer for layer in layers if _kind(layer + path) == stat.S_IFDIR]
                yield from self.through(inner, path, below)
        elif stat.S_ISREG(status.st_mode):
            self._bytes_left -= status.st_size
            if self._bytes_left < 0:
                raise _TooMuchError
            with _opened(entry.name, directory) as file:
                digest = hashlib.blake2b(os.read(file, status.st_size)).digest()
            covers_more = any(_kind(layer + path) in (stat.S_IFDIR, stat.S_IFLNK) for layer in layers)
            yield Change(path, (*facts, digest), is_plain=status.st_nlink == 1 and not covers_more)
        else:  # A deleted file of the image is one of these too.
            target = os.readlink(entry.name, dir_fd=directory) if stat.S_ISLNK(status.st_mode) else ""
            yield Change(path, (*facts, target), is_plain=False)


def _kind(path: str) -> int | None:
    try:
        return stat.S_IFMT(os.lstat(path).st_mode)
    except FileNotFoundError:
        return None


@contextlib.contextmanager
def _opened(name: str, directory: int | None) -> Iterator[int]:
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
