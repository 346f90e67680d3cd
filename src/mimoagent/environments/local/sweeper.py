"""Lets all local sandboxes share each search of the host's processes.

A search reads every process, so with one per sandbox the cost would grow with the square of their number.
"""

import asyncio
import functools
import os
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from mimoagent.environments.local import processes

# Resting in proportion to the work keeps the searches to a fifth of a core, however many processes there are.
_REST_PER_SECOND_OF_WORK = 4


class _Sweeper:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "mimoagent-sweeper")
        self._waiting: deque[tuple[processes.Target, Future[int]]] = deque()
        self._rested_at = 0.0

    def submit(self, target: processes.Target) -> Future[int]:
        count: Future[int] = Future()
        # A running future cannot be cancelled, so the processes are killed even if the caller gives up.
        count.set_running_or_notify_cancel()
        self._waiting.append((target, count))
        self._thread.submit(self._serve_all_waiting)
        return count

    def _serve_all_waiting(self) -> None:
        if not self._waiting:
            return
        time.sleep(max(0, self._rested_at - time.monotonic()))
        requests = [self._waiting.popleft() for _ in range(len(self._waiting))]
        began = time.thread_time()
        try:
            counts = processes.sweep([target for target, _ in requests])
        except Exception as error:  # noqa: BLE001
            for _, future in requests:
                future.set_exception(error)
        else:
            for (_, future), count in zip(requests, counts, strict=True):
                future.set_result(count)
        self._rested_at = time.monotonic() + _REST_PER_SECOND_OF_WORK * (time.thread_time() - began)


@functools.cache
def _sweeper_of(pid: int) -> _Sweeper:
    """A forked child needs its own, since it inherits no thread."""
    return _Sweeper()


async def sweep(tags: range, *, kill: bool = True) -> int:
    """Counts, and perhaps kills, the processes with these tags, by a search that begins after this call."""
    return await asyncio.wrap_future(_sweeper_of(os.getpid()).submit(processes.Target(tags, kill=kill)))
