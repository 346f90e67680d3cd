"""How many rollouts may be in each stage at once.

A rollout takes a place in line, then room for a sandbox, then a slot to start in. Set up, it trades its place
for a worker, and gives that back before it waits to be graded. Nobody waits for a limit that comes earlier
in this order than one which it holds, so they cannot deadlock.
"""

import asyncio
import logging
import os
import resource
from contextlib import suppress

from mimoagent.environments.base import Environment

log = logging.getLogger(__name__)

_OWN_DESCRIPTORS = 128
# Of a rollout: a stream to its sandbox and a connection to the model; then parallel tools and a tunnel too.
_LEAST_DESCRIPTORS, _AMPLE_DESCRIPTORS = 6, 32


class Limits:
    def __init__(
        self,
        workers: int = 1,
        max_starting: int | None = None,
        max_grading: int | None = None,
        max_sandboxes: int | None = None,
    ) -> None:
        self.capacity = capacity(workers, max_sandboxes)
        self.line = asyncio.Semaphore(max(workers, max_starting or 0))
        self.sandboxes = asyncio.Semaphore(self.capacity)
        self.workers = asyncio.Semaphore(workers)
        self.grading = asyncio.Semaphore(max_grading or workers)
        self.cores = asyncio.Semaphore(max_grading or _cores())
        """Held by a verifier whose tests run on this machine, so that they do not slow each other down."""
        self.after_strain = asyncio.Lock()
        """Those that failed under strain are settled in turn, or they would strain each other again."""
        self._max_starting = max_starting
        self._starting: dict[type[Environment], asyncio.Semaphore] = {}

    def starting(self, backend: type[Environment]) -> asyncio.Semaphore:
        """Held while a sandbox starts and is set up."""
        if backend not in self._starting:
            self._starting[backend] = asyncio.Semaphore(
                self._max_starting or backend.starts_at_once or self.capacity
            )
        return self._starting[backend]


def capacity(workers: int, max_sandboxes: int | None) -> int:
    """One worker means one at a time: only who asks for more has accepted that tasks run side by side."""
    return max_sandboxes or (2 * workers if workers > 1 else 1)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def allow_descriptors(sandboxes: int) -> None:
    """Raises the soft limit no further than needed, since local commands inherit it."""
    least, ample = (_OWN_DESCRIPTORS + each * sandboxes for each in (_LEAST_DESCRIPTORS, _AMPLE_DESCRIPTORS))
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return
    for wanted in (ample, least):  # macOS refuses some values even below its hard limit.
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                soft = wanted
    if soft < least:
        log.warning(
            "%d sandboxes need at least %d open files, and this process may have %d. Raise the hard limit "
            "(`ulimit -n %d` as root, or LimitNOFILE in systemd), or lower --workers or --max-sandboxes.",
            *(sandboxes, least, soft, ample),
        )
