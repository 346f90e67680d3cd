"""A sandbox's limits, wherever this process may make cgroups."""

import contextlib
import errno
import functools
import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path

from mimoagent.environments.limits import CPU_PERIOD, cpu_quota

log = logging.getLogger(__name__)

_LIST = "cgroups"
"""The file, in a sandbox's directory, that tells `gc` of its cgroups."""
_SWAP_FILES = ("memory.swap.max", "memory.memsw.limit_in_bytes")
_LIMITED = {"memory": "memory", "cpu": "processor time", "pids": "the number of processes"}
_reported: set[str] = set()


class Cgroups:
    def __init__(self, directory: Path, limits: Mapping[str, float]) -> None:
        """`limits` holds bytes of `memory`, a number of `cpu` and a number of `pids`."""
        self._limits = limits
        self._paths = {name: parent / directory.name for name in limits if (parent := _parents().get(name))}
        (directory / _LIST).write_text("".join(f"{path}\n" for path in self._paths.values()))
        if unenforced := [name for name in limits if name not in self._paths and name not in _reported]:
            _reported.update(unenforced)
            log.warning(
                "No cgroup can be made here, so a sandbox has no limit on: %s. Only your job's limits hold.",
                ", ".join(_LIMITED[name] for name in unenforced),
            )

    def create(self) -> None:
        for name, path in self._paths.items():
            path.mkdir(exist_ok=True)
            for file, value in _settings(name, self._limits[name], _is_unified(path)).items():
                if file in _SWAP_FILES and not (path / file).exists():
                    continue  # The kernel does not account for swap.
                try:
                    (path / file).write_text(str(value))
                except OSError as error:
                    # Version 1 refuses a quota above our own, which then holds in its place.
                    if (file, error.errno) != ("cpu.cfs_quota_us", errno.EINVAL):
                        raise

    @property
    def entrances(self) -> list[str]:
        """A process with a single thread joins by writing 0 to each. `tasks` is the quicker of the two."""
        paths = dict.fromkeys(self._paths.values())
        return [str(path / ("cgroup.procs" if _is_unified(path) else "tasks")) for path in paths]

    def ran_out_of_memory(self) -> bool:
        if not (path := self._paths.get("memory")):
            return False
        events = path / ("memory.events" if _is_unified(path) else "memory.oom_control")
        return events.exists() and bool(re.search(r"^oom_kill [1-9]", events.read_text(), re.MULTILINE))


def remove(directory: Path) -> bool:
    """Removes the cgroups of the sandbox in `directory`. False if one still has processes."""
    paths = []
    with contextlib.suppress(FileNotFoundError):
        paths = list(map(Path, (directory / _LIST).read_text().splitlines()))
    for path in paths:
        with contextlib.suppress(OSError):
            path.rmdir()
    return not any(map(Path.exists, paths))


def _settings(controller: str, limit: float, is_unified: bool) -> dict[str, object]:
    if controller == "pids":
        return {"pids.max": limit}
    if controller == "cpu":
        quota = cpu_quota(limit)
        return {"cpu.max": f"{quota} {CPU_PERIOD}"} if is_unified else {"cpu.cfs_quota_us": quota}
    if is_unified:
        return {"memory.max": limit, "memory.swap.max": 0}
    return {"memory.limit_in_bytes": limit, "memory.memsw.limit_in_bytes": limit}


def _is_unified(cgroup: Path) -> bool:
    return (cgroup.parent / "cgroup.subtree_control").exists()


@functools.cache
def _parents() -> dict[str, Path]:
    return find_parents(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup").read_text())


def find_parents(mount: Path, memberships: str) -> dict[str, Path]:
    """Where each controller's new cgroups can go: in ours, or in version 2, which forbids that, beside it."""
    parents: dict[str, Path] = {}
    for line in memberships.splitlines():
        _, controllers, path = line.split(":", 2)
        ours = mount / controllers / path.lstrip("/")
        if controllers:
            offered, parent = controllers.split(","), ours
        else:
            parent = ours if ours == mount else ours.parent
            control = parent / "cgroup.subtree_control"
            offered = control.read_text().split() if os.access(control, os.W_OK) else []
        if os.access(parent, os.W_OK):
            parents |= dict.fromkeys(offered, parent)
    return parents
