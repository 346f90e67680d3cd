"""Directories that last as long as their owner wants them: a sandbox's files, or a pull in progress."""

import contextlib
import logging
import os
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from mimoagent.environments.daemonless.locks import try_lock
from mimoagent.environments.daemonless.programs import failure_of
from mimoagent.environments.spec import Leftover
from mimoagent.environments.waiting import uninterrupted

log = logging.getLogger(__name__)

_OWNER = "owner"
"""The file that the owner keeps locked. It holds the run's label."""
_SECONDS_TO_LOCK = 60
_REMOVAL_TIMEOUT = 3600
# A directory that its owner may not write stops `rm`, unless that runs as root.
_REMOVE = 'rm -rf -- "$@" 2>/dev/null || { chmod -R u+rwx -- "$@"; rm -rf -- "$@"; }'


class Scratch:
    """`as_owner` is put before a command that must be able to remove any file of a sandbox."""

    def __init__(self, root: Path, as_owner: Sequence[str]) -> None:
        self.root = root
        self._as_owner = as_owner

    @contextlib.asynccontextmanager
    async def directory(self, run: str = "") -> AsyncIterator[Path]:
        path = self.root / f"mimoagent-{secrets.token_hex(6)}"
        path.mkdir()
        lock = None
        try:
            (unnamed := path / f".{_OWNER}").write_text(run)
            lock = try_lock(unnamed)
            unnamed.rename(path / _OWNER)
            yield path
        finally:
            try:
                # A rollout's result must not be lost over what `gc` can mend.
                if complaint := await uninterrupted(self.remove([path])):
                    log.warning("Removing %s: %s", path, complaint)
            finally:
                if lock is not None:
                    os.close(lock)

    def survey(self) -> dict[Leftover, bool]:
        """Every directory, and whether its owner is dead."""
        found = {}
        for path in self.root.glob("mimoagent-*"):
            with contextlib.suppress(FileNotFoundError):  # Its owner is removing it.
                if (owner := path / _OWNER).exists():
                    run = owner.read_text()
                    if is_dead := (lock := try_lock(owner)) is not None:
                        os.close(lock)
                else:
                    run, is_dead = "", time.time() - path.stat().st_mtime > _SECONDS_TO_LOCK
                found[Leftover(path.name, path.name, run or None)] = is_dead
        return found

    async def remove(self, paths: Sequence[Path]) -> str | None:
        """The complaint, if it fails."""
        argv = [*self._as_owner, "/bin/sh", "-c", _REMOVE, "sh", *map(str, paths)]
        return await failure_of(argv, _REMOVAL_TIMEOUT)
