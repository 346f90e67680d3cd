"""Evidence of strain on this machine's disk, memory and processor, where sandboxes share them.

A failure under such strain may be a neighbour's doing. It may also be the rollout's own, so each kind of
strain comes with a way to tell.
"""

import asyncio
import math
import os
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from shlex import quote

from mimoagent import clock
from mimoagent.environments.base import Environment
from mimoagent.errors import InfraError, SandboxWreckedError

_INTERVAL = 0.1
_FULL_BYTES, _FULL_FILES = 1 << 20, 16
_SHORT_SHARE_OF_MEMORY = 0.02
_WAIT_FOR_ROOM = 600
_SAMPLES_AFTER_TEARDOWN = 10
_MEMORY = re.compile(r"^Mem(?:Total|Available): +(\d+)", re.M)


class Machine:
    """Has no evidence to give unless `is_shared`, and of memory and processor only on Linux."""

    def __init__(self, storage: Sequence[Path] = (), *, is_shared: bool = False) -> None:
        self.is_shared = is_shared
        self.disk_full_at = self.memory_short_at = -math.inf
        self.most_room = 0
        """The most bytes that were ever free."""
        self._storage = storage
        self._starved = 0.0
        self._sampled_at = clock.now()
        self._timer: asyncio.Handle | None = None
        if is_shared:
            self._sample()

    def watch(self) -> "Watch":
        return Watch(self)

    def starved(self) -> float:
        """The seconds that a process which always wanted a core would have spent waiting for one."""
        return self._starved

    def look_at_disk(self) -> bool:
        """True if it is full."""
        for path in self._storage:
            with suppress(OSError):
                disk = os.statvfs(path)
                room = (disk.f_bfree if os.geteuid() == 0 else disk.f_bavail) * disk.f_frsize
                self.most_room = max(self.most_room, room)
                if room < _FULL_BYTES or (disk.f_files and disk.f_favail < _FULL_FILES):
                    self.disk_full_at = clock.now()
                    return True
        return False

    async def has_room(self) -> None:
        """Waits while the disk is full, since a sandbox started now would only fail."""
        started = clock.now()
        while self.look_at_disk():
            if clock.now() - started > _WAIT_FOR_ROOM:
                message = (
                    f"the disk of {self._storage[0]} has been full for {_WAIT_FOR_ROOM} s. Free some room"
                )
                raise InfraError(message, cause="disk_full", fatal=True)
            await asyncio.sleep(_INTERVAL)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _sample(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_INTERVAL, self._sample)
        self.look_at_disk()
        before, self._sampled_at = self._sampled_at, clock.now()
        with suppress(OSError, ValueError):
            # Of those that want a core just now, one is this very process.
            runnable = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0]) - 1
            self._starved += (self._sampled_at - before) * (1 - 1 / max(1, runnable / (os.cpu_count() or 1)))
            total, available = map(int, _MEMORY.findall(Path("/proc/meminfo").read_text()))
            if available < total * _SHORT_SHARE_OF_MEMORY:
                self.memory_short_at = self._sampled_at


class Watch:
    """The machine over one stretch of one attempt."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._filled_the_disk = False
        self.restart()

    def restart(self) -> None:
        self._since, self._starved = clock.now(), self._machine.starved()

    @property
    def was_short_of_memory(self) -> bool:
        return self._machine.memory_short_at >= self._since

    @property
    def was_overloaded(self) -> bool:
        """Whether even a time limit that was stretched all the way gave less than its worth."""
        share = 1 - 1 / clock.MOST_STRETCH
        return self._machine.starved() - self._starved > share * (clock.now() - self._since)

    async def check_disk(self, environment: Environment) -> None:
        """Raises `InfraError` if the disk has been full, unless it is this sandbox that filled it."""
        self._machine.look_at_disk()
        if self._machine.disk_full_at < self._since or self._filled_the_disk or not environment.runs_commands:
            return
        self._filled_the_disk = await _bytes_written(environment) > self._machine.most_room / 2
        if not self._filled_the_disk:
            raise InfraError("the disk was full, and not by this rollout's doing", cause="disk_full")

    async def rule_out_strain(self, tear_down: Callable[[], Awaitable[None]], *, timed_out: bool) -> None:
        """Removes the sandbox. Raises `InfraError` if a strain outlasts it, and so was not of its making."""
        overloaded, short_of_memory = timed_out and self.was_overloaded, self.was_short_of_memory
        await tear_down()
        if overloaded or short_of_memory:
            await asyncio.sleep(2 * _INTERVAL)
            self.restart()
            await asyncio.sleep(_SAMPLES_AFTER_TEARDOWN * _INTERVAL)
            if (overloaded and self.was_overloaded) or self.was_short_of_memory:
                raise InfraError("the machine was too busy for the tests to run", cause="machine_overloaded")


async def _bytes_written(environment: Environment) -> int:
    """In a container that is every file that is newer than its first process."""
    cwd = quote(environment.cwd)
    files = f"/ {cwd} -xdev -newer /proc/1" if environment.isolated else f"{cwd} -xdev"
    total = "awk '!seen[$0]++ { n += $1 } END { print n + 0 }'"
    script = f"find {files} -type f -exec du -k {{}} + 2>/dev/null | {total}"
    with suppress(SandboxWreckedError, OSError, ValueError):
        user = "root" if environment.isolated else None
        return int((await environment.execute(script, cwd="/", user=user, timeout=120)).output) << 10
    return 0
