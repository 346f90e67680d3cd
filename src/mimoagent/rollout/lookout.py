"""Looks out for a full disk and short memory, from a process that goes on while the runner stands still.

It runs as a script, so it imports only the standard library, and little of that, since every run pays for its
start. It writes a byte for each strain that it sees, and ends with its input.
"""

import os
import select
import sys

INTERVAL = 0.05
DISK, MEMORY = b"d", b"m"
_SHORT_SHARE = 0.02
# A large write fails, and is taken back, well before the last byte is gone.
_LEAST_BYTES, _AMPLE_BYTES, _LEAST_FILES = 1 << 20, 256 << 20, 16


class Disk:
    def __init__(self, path: str) -> None:
        self.path = path
        self.most_bytes = self.most_files = 0
        """The most that were ever free."""

    def is_full(self) -> bool:
        try:
            disk = os.statvfs(self.path)
        except OSError:
            return False
        room = (disk.f_bfree if os.geteuid() == 0 else disk.f_bavail) * disk.f_frsize
        self.most_bytes, self.most_files = max(self.most_bytes, room), max(self.most_files, disk.f_favail)
        needed = max(_LEAST_BYTES, min(self.most_bytes * _SHORT_SHARE, _AMPLE_BYTES))
        return room < needed or (disk.f_files > 0 and disk.f_favail < _LEAST_FILES)


def _is_short_of_memory(meminfo: str) -> bool:
    try:
        with open(meminfo, "rb") as lines:  # noqa: PTH123 (pathlib is slow to import)
            sizes = dict(line.split()[:2] for line in lines)
        return int(sizes[b"MemAvailable:"]) < int(sizes[b"MemTotal:"]) * _SHORT_SHARE
    except (OSError, KeyError):
        return False


def _look_out(meminfo: str, paths: list[str]) -> None:
    disks = [Disk(path) for path in paths]
    os.set_blocking(1, False)
    while not select.select([0], [], [], INTERVAL)[0]:
        seen = DISK * any(disk.is_full() for disk in disks) + MEMORY * _is_short_of_memory(meminfo)
        try:
            os.write(1, seen)
        except (BlockingIOError, BrokenPipeError):
            continue


if __name__ == "__main__":
    _look_out(sys.argv[1], sys.argv[2:])
