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
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

TAG_VARIABLE = "MIMOAGENT_COMMAND_TAG"
HAS_PROC = sys.platform == "linux"
_TAG_IN_ENVIRONMENT = re.compile(rf"\b{TAG_VARIABLE}=(\d+)".encode())
_RLIMIT_LOCKS = 10
_LIKELY_A_TAG = 1 << 32  # Such a limit is another sandbox's, as tags are drawn from 52 bits.
_DEATH_TIMEOUT = 5
_LONGEST_STEP = 0.25

Wanted = Callable[[int], bool]
_strangers: set[int] = set()
_groups: dict[int, int] = {}
"""The tag of each ended command that left processes in its group. macOS hides its own programs' variables."""


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    """The session, or without /proc the process group."""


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


def find(wanted: Wanted, root: int | None = None) -> set[int]:
    """The living processes with a wanted tag, `root`, and their descendants and sessions."""
    if HAS_PROC:
        pids = _list_pids()
        untagged = resource.getrlimit(_RLIMIT_LOCKS)[1]
        seeds = {pid for pid in pids if pid == root or _is_tagged(pid, wanted, untagged)}
        living = [process for pid in pids if (process := _read_stat(pid))] if seeds else []
    else:
        noted, listed = dict(_groups), list(_ask_ps())
        # A group that has emptied, or has a leader again, may be a stranger's by now.
        leaderless = {process.group for process, _ in listed} - {process.pid for process, _ in listed}
        for group in noted.keys() - leaderless:
            del noted[group]
            _groups.pop(group, None)
        listed = [(process, noted.get(process.group, tag)) for process, tag in listed]
        seeds = {process.pid for process, tag in listed if process.pid == root or wanted(tag)}
        living = [process for process, _ in listed]
    while more := {p.pid for p in living if p.parent in seeds or p.group in seeds} - seeds:
        seeds |= more
    return seeds & {process.pid for process in living}


def kill(wanted: Wanted, root: int | None = None) -> int:
    """Freezes them until no new one appears, kills them, and waits until they are gone."""
    frozen: set[int] = set()
    for _ in _for_a_while():
        if not (new := find(wanted, root) - frozen):
            break
        _signal(new, signal.SIGSTOP)
        frozen |= new
    _signal(frozen, signal.SIGKILL)
    for _ in _for_a_while():
        if not (frozen and frozen & find(wanted)):
            break
        time.sleep(0.005)
    return len(frozen)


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


def _is_tagged(pid: int, wanted: Wanted, untagged: int) -> bool:
    """By the limit, which survives `env -i`, or by the variable, which survives `ulimit`."""
    try:
        limit = resource.prlimit(pid, _RLIMIT_LOCKS)[1]
        if wanted(limit):
            return True
        if limit >= _LIKELY_A_TAG or (limit == untagged and pid in _strangers):
            return False
        tag = _TAG_IN_ENVIRONMENT.search(Path(f"/proc/{pid}/environ").read_bytes())
    except OSError:
        return False
    return bool(tag and wanted(int(tag[1])))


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
    kill(lambda tag: any(tag in tags for tags in ranges))
