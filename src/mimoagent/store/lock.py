"""The lock that a process holds for as long as it writes a run. It also tells readers that the run is live.

The kernel releases it when the process dies, so it cannot go stale.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mimoagent.errors import InputError
from mimoagent.store import layout

_TRIES, _PAUSE_SECONDS = 20, 0.02


@contextmanager
def holding(run: Path) -> Iterator[None]:
    try:
        descriptor = os.open(run / layout.LOCK, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise InputError(f"{run}: cannot be the output directory: {error.strerror}") from None
    try:
        with suppress(OSError):  # A file system without locks is no reason to refuse.
            _take(descriptor, run)
        with suppress(OSError):
            os.utime(descriptor)
        yield
    finally:
        os.close(descriptor)


def _take(descriptor: int, run: Path) -> None:
    """Tries more than once, because a reader holds the lock for a moment to see whether it is free."""
    for _ in range(_TRIES):
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(_PAUSE_SECONDS)
    raise InputError(f"{run}: another run is writing to this directory")


def held_since(run: Path) -> int | None:
    """When the process that is writing the run began, in nanoseconds of the file system's clock.

    None if there is no such process, or if the file system has no locks to tell by.
    """
    with suppress(OSError):
        descriptor = os.open(run / layout.LOCK, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return os.fstat(descriptor).st_mtime_ns
        finally:
            os.close(descriptor)
    return None
