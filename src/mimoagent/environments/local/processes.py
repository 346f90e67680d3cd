"""Finds and kills the host processes that carry given tags, and no others.

The watchdog runs it as a script, with ranges of tags (`START:STOP`) and process groups to kill, so it imports
only the standard library.
"""

import contextlib
import os
import re
import resource
import signal
import subprocess
import sys
import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

TAG_VARIABLE = "MIMOAGENT_COMMAND_TAG"
HAS_PROC = sys.platform == "linux"
_TAG_IN_ENVIRONMENT = re.compile(rf"\b{TAG_VARIABLE}=(\d+)".encode())
_RLIMIT_LOCKS = 10
_LIKELY_A_TAG = 1 << 32  # Such a limit is a tag, since tags are drawn from 52 bits.
_DEATH_TIMEOUT = 5
_LONGEST_STEP = 0.25

_strangers: set[int] = set()
_groups: dict[int, int] = {}
"""The tag of each ended command that left processes in its group. macOS hides its own programs' variables."""


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    """The session, or without /proc the process group."""


class Target(NamedTuple):
    tags: range
    root: int | None = None
    """A process that counts whatever its tag is."""
    kill: bool = True


def own_lock_limit() -> int | None:
    limit = resource.getrlimit(_RLIMIT_LOCKS)[1] if HAS_PROC else -1
    return limit if limit >= 0 else None


def note_strangers() -> None:
    """Called before the first command: the variables of what runs now need never be read."""
    if HAS_PROC and not _strangers:
        _strangers.update(_list_pids())


def note_group(group: int, tag: int) -> bool:
    """Called when a command's shell has ended. Says whether the group has to be remembered."""
    if HAS_PROC:
        return False
    _groups[group] = tag
    for noted in list(_groups):
        try:
            os.killpg(noted, 0)
        except OSError:
            _groups.pop(noted, None)
    return group in _groups


class Census:
    """The processes of one moment. Reading them all is the cost, so many searches share one census."""

    def __init__(self) -> None:
        if HAS_PROC:
            self._pids, untagged = _list_pids(), resource.getrlimit(_RLIMIT_LOCKS)[1]
            self._tagged = sorted((tag, pid) for pid in self._pids for tag in _read_tags(pid, untagged))
            return
        noted, listed = dict(_groups), list(_ask_ps())
        # A group that has emptied, or has a leader again, may be a stranger's by now.
        leaderless = {process.group for process, _ in listed} - {process.pid for process, _ in listed}
        for group in noted.keys() - leaderless:
            del noted[group]
            _groups.pop(group, None)
        self._tagged = sorted((noted.get(process.group, tag), process.pid) for process, tag in listed)
        self._living = {process.pid: process for process, _ in listed}

    def find(self, target: Target) -> set[int]:
        """The living processes with one of the tags, the root, and their descendants and sessions."""
        first, last = (bisect_left(self._tagged, (tag,)) for tag in (target.tags.start, target.tags.stop))
        waiting = [pid for _, pid in self._tagged[first:last]] + ([target.root] if target.root else [])
        found: set[int] = set()
        while waiting:
            if (pid := waiting.pop()) not in found:
                found.add(pid)
                waiting += self._families.get(pid, ())
        return {pid for pid in found if pid in self._living}

    @cached_property
    def _living(self) -> dict[int, Process]:
        return {pid: process for pid in self._pids if (process := _read_stat(pid))}

    @cached_property
    def _families(self) -> dict[int, list[int]]:
        """The children of each process, and the members of its session."""
        families: dict[int, list[int]] = {}
        for process in self._living.values():
            for head in (process.parent, process.group):
                families.setdefault(head, []).append(process.pid)
        return families


def sweep(targets: Sequence[Target]) -> list[int]:
    """How many processes each target has.

    Those to be killed are frozen until no new one appears, then killed, and it waits until they are gone.
    """
    census = Census()
    found = [census.find(target) for target in targets]
    doomed = [(target, pids) for target, pids in zip(targets, found, strict=True) if target.kill and pids]
    new = {pid for _, pids in doomed for pid in pids}
    frozen: set[int] = set()
    for _ in _for_a_while():
        if not new:
            break
        _signal(new, signal.SIGSTOP)
        frozen |= new
        census = Census()
        for target, pids in doomed:
            pids |= census.find(target)
        new = {pid for _, pids in doomed for pid in pids} - frozen
    _signal(frozen | new, signal.SIGKILL)
    for _ in _for_a_while():
        if not (frozen := _still_living(frozen)):
            break
        time.sleep(0.005)
    return list(map(len, found))


def _still_living(pids: set[int]) -> set[int]:
    if HAS_PROC or not pids:
        return set(filter(_read_stat, pids))
    return pids & {process.pid for process, _ in _ask_ps()}


def _for_a_while() -> Iterator[None]:
    """Yields for `_DEATH_TIMEOUT` seconds. A long gap counts for little: we may have stood still."""
    left, last = float(_DEATH_TIMEOUT), time.monotonic()
    while left > 0:
        yield
        now = time.monotonic()
        left, last = left - min(now - last, _LONGEST_STEP), now


def _list_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]  # noqa: PTH208 (a hot path)


def _signal(pids: set[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _read_tags(pid: int, untagged: int) -> Iterator[int]:
    """From the limit, which survives `env -i`, and from the variable, which survives `ulimit`."""
    with contextlib.suppress(OSError):
        limit = resource.prlimit(pid, _RLIMIT_LOCKS)[1]
        yield limit
        if limit >= _LIKELY_A_TAG or (limit == untagged and pid in _strangers):
            return
        if tag := _TAG_IN_ENVIRONMENT.search(Path(f"/proc/{pid}/environ").read_bytes()):
            yield int(tag[1])


def _read_stat(pid: int) -> Process | None:
    try:
        state, parent, _, session, *_ = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return None
    return None if state == b"Z" else Process(pid, int(parent), int(session))


def _ask_ps() -> Iterator[tuple[Process, int]]:
    argv = ["ps", "axeww", "-o", "pid,ppid,pgid,stat,command"]
    for line in subprocess.run(argv, capture_output=True).stdout.splitlines()[1:]:
        with contextlib.suppress(ValueError):
            pid, parent, group, state, rest = line.split(None, 4)
            if not state.startswith(b"Z"):
                tag = _TAG_IN_ENVIRONMENT.search(rest)
                yield Process(int(pid), int(parent), int(group)), int(tag[1]) if tag else -1


if __name__ == "__main__":
    ranges = [range(*map(int, argument.split(":"))) for argument in sys.argv[1:] if ":" in argument]
    _groups.update((int(argument), ranges[0].start) for argument in sys.argv[1:] if ":" not in argument)
    sweep([Target(tags) for tags in ranges])
