"""A snapshot, and the state of a sandbox that lies outside its files.

A backend saves only the root file system. The rest is either carried here, on the host, or is a reason why a
sandbox that starts from the snapshot would differ from the one that was saved.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from mimoagent.environments.commands import Tags
from mimoagent.environments.spec import CommandResult
from mimoagent.environments.startup import Profile
from mimoagent.errors import SnapshotError

SNAPSHOT_MISSING = "snapshot_missing"
HOSTS, RESOLVER = "/etc/hosts", "/etc/resolv.conf"
# /dev/fd is as old as the sandbox, so `find` prints it if nobody has changed the resolver's file since.
SURVEY = f"""exec 2>/dev/null
for file in /proc/sys/kernel/hostname {HOSTS} {RESOLVER} /proc/self/mounts /proc/self/status; do
    cat $file; printf '\\0'
done
find /dev/fd -maxdepth 0 -newercc {RESOLVER}; printf '\\0'
echo /dev/*; printf '\\0'
ls -A /dev/shm; ls -A /dev/mqueue; cat /proc/sysvipc/* | grep -v key
:"""

_ENGINES_MOUNT = re.compile(r"/|/(dev|proc|sys)(/.*)?|/etc/(hosts|hostname|resolv\.conf)")
_NET_ADMIN, _SYS_ADMIN = 1 << 12, 1 << 21


@dataclass(frozen=True, slots=True)
class Surroundings:
    """What an engine supplies anew at each start, and so leaves out of a snapshot."""

    hostname: str = ""
    hosts: str = ""
    resolver: str | None = None
    """None if it is the engine's own. Its name servers may be out of reach by the next start."""
    devices: str = ""

    def files_for(self, fresh: Self) -> dict[str, str]:
        """What to write into a fresh sandbox to make it like this one. It keeps its own address."""
        lines = [line for line in self.hosts.splitlines() if not self._is_own_address(line)]
        lines += filter(fresh._is_own_address, fresh.hosts.splitlines())
        wanted = {HOSTS: "".join(f"{line}\n" for line in lines), RESOLVER: self.resolver}
        present = {HOSTS: fresh.hosts, RESOLVER: fresh.resolver}
        return {path: text for path, text in wanted.items() if text is not None and text != present[path]}

    def _is_own_address(self, line: str) -> bool:
        return self.hostname in line.split()[1:] and not line.startswith(("127.", "::1"))


@dataclass(frozen=True, slots=True)
class Survey:
    surroundings: Surroundings
    unsaved: str | None
    """State that no snapshot would hold, if there may be any."""

    @classmethod
    def read(cls, result: CommandResult) -> Self:
        """From the output of `SURVEY`. Raises `SnapshotError`."""
        if not result.ok or result.omitted or len(parts := result.output.split("\0")) != 8:
            raise SnapshotError("the sandbox cannot be inspected")
        hostname, hosts, resolver, mounts, status, resolver_is_old, devices, shared_memory = parts
        surroundings = Surroundings(
            hostname.strip(), hosts, None if resolver_is_old else resolver, devices.strip()
        )
        if shared_memory.strip():
            return cls(surroundings, "shared memory is in use")
        for path in re.findall(r"^\S+ (\S+) \S+ rw\b", mounts, re.MULTILINE):
            if not _ENGINES_MOUNT.fullmatch(path):
                return cls(surroundings, f"{path} is a volume")
        # The capabilities that a process here has, or may gain from a setuid program.
        most = "CapPrm" if re.search(r"^NoNewPrivs:\s*1$", status, re.MULTILINE) else "CapBnd"
        allowed = re.search(rf"^{most}:\s*([0-9a-f]+)$", status, re.MULTILINE)
        if not allowed or int(allowed[1], 16) & (_NET_ADMIN | _SYS_ADMIN):
            return cls(surroundings, "the sandbox may change its own network or mounts")
        return cls(surroundings, None)


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A sandbox's saved files, and what we knew of it. Give it to a new sandbox as `SandboxSpec.snapshot`."""

    id: str
    """The backend's name for it. On `cube` it can serve as a `template_id`."""
    cwd: str
    env: Mapping[str, str] = field(repr=False)
    provided: Mapping[str, Path] = field(repr=False)
    tags: Tags = field(repr=False)
    """With `provided`, it is for a backend whose snapshots hold processes and mounts too."""
    profiles: Mapping[str | None, Profile] = field(default_factory=dict, repr=False)
    """What each user's start-up files had set."""
    surroundings: Surroundings | None = field(default=None, repr=False)

    @property
    def hostname(self) -> str:
        """Empty unless it is a valid name, since it comes from the sandbox."""
        name = self.surroundings.hostname if self.surroundings else ""
        return name if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.-]{0,62}", name) else ""
