"""Evidence of strain on this machine's disk, memory and processor, where sandboxes share them.

A failure under such strain may be a neighbour's doing. It may also be the rollout's own, so each kind of
strain comes with a way to tell.
"""

import asyncio
import os
import subprocess
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from shlex import quote

from mimoagent import clock
from mimoagent.environments.base import Environment
from mimoagent.errors import InfraError, SandboxWreckedError
from mimoagent.rollout import lookout

MEMINFO, LOADAVG = Path("/proc/meminfo"), Path("/proc/loadavg")
_INTERVAL = 0.1
_WAIT_FOR_ROOM = 600
_SECONDS_TO_EASE, _SECONDS_TO_JUDGE = 0.2, 1.0


class Machine:
    """Has no evidence to give unless `is_shared`, and of memory and processor only on Linux."""

    def __init__(self, storage: Sequence[Path] = (), *, is_shared: bool = False) -> None:
        self.is_shared = is_shared
        self.full_disks = self.short_memory = 0
        """How often each has been seen."""
        self.disks = [lookout.Disk(str(path)) for path in storage]
        self._starved = 0.0
        self._sampled_at = clock.now()
        self._timer: asyncio.Handle | None = None
        self._lookout: subprocess.Popen[bytes] | None = None
        if is_shared:
            argv = [sys.executable, "-I", "-S", lookout.__file__, *map(str, [MEMINFO, *storage])]
            pipe = subprocess.PIPE
            self._lookout = subprocess.Popen(argv, 0, stdin=pipe, stdout=pipe, start_new_session=True)
            assert self._lookout.stdout is not None
            os.set_blocking(self._lookout.stdout.fileno(), False)
            self._sample()

    def watch(self) -> "Watch":
        return Watch(self)

    def starved(self) -> float:
        """The seconds that a process which always wanted a core would have spent waiting for one."""
        return self._starved

    def look(self) -> lookout.Disk | None:
        """Brings the evidence on disk and memory up to date, and gives a disk that is full just now."""
        seen = (self._lookout and self._lookout.stdout and self._lookout.stdout.read()) or b""
        full = next(filter(lookout.Disk.is_full, self.disks), None)
        self.full_disks += bool(full) or lookout.DISK in seen
        self.short_memory += lookout.MEMORY in seen
        return full

    async def has_room(self, may_be_freed: Callable[[], bool]) -> None:
        """Waits while the disk is full, since a sandbox started now would only fail."""
        since = clock.now()
        while disk := self.look():
            if may_be_freed():
                since = clock.now()
            elif clock.now() - since > _WAIT_FOR_ROOM:
                message = f"the disk of {disk.path} has been full for {_WAIT_FOR_ROOM} s. Free some room"
                raise InfraError(message, cause="disk_full", fatal=True)
            await asyncio.sleep(_INTERVAL)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._lookout:
            with self._lookout as process:
                self._lookout = None
                process.kill()

    def _sample(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_INTERVAL, self._sample)
        self.look()
        before, self._sampled_at = self._sampled_at, clock.now()
        with suppress(OSError, ValueError, IndexError):
            # Of those that want a core just now, one is this very process.
            runnable = int(LOADAVG.read_text().split()[3].partition("/")[0]) - 1
            self._starved += (self._sampled_at - before) * (1 - 1 / max(1, runnable / (os.cpu_count() or 1)))


class Watch:
    """The machine over one stretch of one attempt."""

    def __init__(self, machine: Machine) -> None:
        self.was_overloaded = False
        """Whether the last `allowing_for_load` had more load than a limit can grow to make up for."""
        self._machine = machine
        self._filled_the_disk = False
        self.restart()

    def restart(self) -> None:
        self._began_full = bool(self._machine.look())
        self._full_disks, self._short_memory = self._machine.full_disks, self._machine.short_memory

    @property
    def was_short_of_memory(self) -> bool:
        self._machine.look()
        return self._machine.short_memory > self._short_memory

    @contextmanager
    def allowing_for_load(self) -> Iterator[None]:
        """Time limits in this block grow by the time that is lost in waiting for a core."""
        began, starved = clock.now(), self._machine.starved
        before = starved()
        try:
            with clock.stretched_by(starved):
                yield
        finally:
            self.was_overloaded = starved() - before > (1 - 1 / clock.MOST_STRETCH) * (clock.now() - began)

    async def check_disk(self, environment: Environment) -> None:
        """Raises `InfraError` if the disk has been full, unless it is this sandbox that filled it."""
        self._machine.look()
        was_full = self._began_full or self._machine.full_disks > self._full_disks
        if not was_full or self._filled_the_disk or not environment.runs_commands:
            return
        size, files = await _written(environment)
        self._filled_the_disk = any(
            0 < disk.most_bytes < 2 * size or 0 < disk.most_files < 2 * files for disk in self._machine.disks
        )
        if not self._filled_the_disk:
            raise InfraError("the disk was full, and not by this rollout's doing", cause="disk_full")

    async def rule_out_strain(self, tear_down: Callable[[], Awaitable[None]], *, timed_out: bool) -> bool:
        """Removes the sandbox. Raises `InfraError` if a strain outlasts it, and so was not of its making.

        Otherwise it says whether there was a strain at all.
        """
        overloaded, short_of_memory = timed_out and self.was_overloaded, self.was_short_of_memory
        await tear_down()
        if not (overloaded or short_of_memory):
            return False
        await asyncio.sleep(_SECONDS_TO_EASE)
        self.restart()
        with self.allowing_for_load():
            await asyncio.sleep(_SECONDS_TO_JUDGE)
        if (overloaded and self.was_overloaded) or self.was_short_of_memory:
            raise InfraError("the machine was too busy for the tests to run", cause="machine_overloaded")
        return True


async def _written(environment: Environment) -> tuple[int, int]:
    """The sandbox's own bytes and files. A container's are newer than /dev, which is made at its start."""
    cwd = quote(environment.cwd)
    files = f"/ {cwd} -xdev -newer /dev" if environment.isolated else f"{cwd} -xdev"
    total = "awk '!seen[$0]++ { size += $1; files++ } END { printf \"%.0f %d\", size, files }'"
    script = f"find {files} -type f -exec du -k {{}} + 2>/dev/null | {total}"
    with suppress(SandboxWreckedError, OSError, ValueError):
        user = "root" if environment.isolated else None
        kilobytes, count = (await environment.execute(script, cwd="/", user=user, timeout=120)).output.split()
        return int(kilobytes) << 10, int(count)
    return 0, 0
