"""Locks between processes that never block the event loop. The kernel frees a dead holder's."""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import AsyncIterator
from pathlib import Path

_LONGEST_PAUSE = 0.25


def try_lock(path: Path, *, shared: bool = False) -> int | None:
    """A descriptor that holds the lock until it is closed, or None if the file is locked or gone."""
    try:
        descriptor = os.open(path, os.O_RDWR)
    except FileNotFoundError:
        return None
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(descriptor), path.stat()):  # Its last holder may have removed it.
            return descriptor
    except (BlockingIOError, FileNotFoundError):
        pass
    except OSError:
        os.close(descriptor)
        raise
    os.close(descriptor)
    return None


@contextlib.asynccontextmanager
async def alone(path: Path) -> AsyncIterator[None]:
    """Waits for its turn. The file exists only meanwhile."""
    pause = 0.005
    while True:
        path.touch()
        if (descriptor := try_lock(path)) is not None:
            break
        await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        os.close(descriptor)
