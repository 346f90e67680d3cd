"""The user namespace in which this process unpacks images and runs sandboxes.

A sandbox's root is never the host's: it is the user, or for root an id that nobody has.
"""

import functools
import os
import pwd
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from mimoagent.environments.daemonless.programs import bare_environment

# systemd's plan of user ids leaves these unused.
_FIRST_SPARE_ID, _SPARE_IDS = 0x7000_0000, 1 << 24
_ALL_IDS = (1 << 32) - 1

ONLY_ROOT = (
    "You have no range in /etc/subuid and /etc/subgid, or newuidmap is not installed. So root is a sandbox's "
    "only user and owns every file, and `su`, `chown` and apt fail there."
)
Range = tuple[int, int, int]
"""The first id inside, the first id outside, and how many."""


@dataclass(frozen=True, slots=True)
class UserNamespace:
    path: str
    uids: list[Range]
    gids: list[Range]

    @property
    def has_only_root(self) -> bool:
        return sum(count for _, _, count in self.uids) == 1

    @property
    def name(self) -> str:
        """Files that were unpacked under one mapping of ids have the wrong owners under another."""
        return "-".join(str(outside) for _, outside, _ in [*self.uids, *self.gids])

    @property
    def as_owner(self) -> list[str]:
        """Put before a command, it lets it mount, and read or remove any file of a sandbox."""
        return ["nsenter", f"--user={self.path}", "--preserve-credentials"] if os.geteuid() else []

    @property
    def owner_to_root(self) -> list[str]:
        """After `as_owner`, it makes a command the sandbox's root, who cannot read root's directories."""
        return [] if os.geteuid() else ["nsenter", f"--user={self.path}"]

    def give_to_root(self, path: Path) -> None:
        os.chown(path, self.uids[0][1], self.gids[0][1])


@functools.cache
def of_process(pid: int) -> UserNamespace:
    """Made once, and kept alive by a descriptor. It blocks, and raises `OSError`."""
    uids, gids = _ranges()
    argv, pipe = ["unshare", "--user", "/bin/sh", "-c", "echo; read -r line"], subprocess.PIPE
    with subprocess.Popen(
        argv, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, env=bare_environment()
    ) as child:
        if child.stdout and (complaint := child.stdout.readline()) != b"\n":
            raise OSError(complaint.decode(errors="replace").strip())
        if os.geteuid() and len(uids) == 1:
            Path(f"/proc/{child.pid}/setgroups").write_text("deny")
        _map(child.pid, "uid", uids)
        _map(child.pid, "gid", gids)
        descriptor = os.open(f"/proc/{child.pid}/ns/user", os.O_RDONLY)
    return UserNamespace(f"/proc/{pid}/fd/{descriptor}", uids, gids)


def _ranges() -> tuple[list[Range], list[Range]]:
    if not os.geteuid():
        return _ranges_of_root("uid"), _ranges_of_root("gid")
    uids, gids = [(0, os.geteuid(), 1)], [(0, os.getegid(), 1)]
    more_uids, more_gids = _subordinate(Path("/etc/subuid")), _subordinate(Path("/etc/subgid"))
    if more_uids and more_gids and shutil.which("newuidmap"):
        return [*uids, more_uids], [*gids, more_gids]
    return uids, gids


def _ranges_of_root(kind: str) -> list[Range]:
    """The root of a user namespace is not the host's already, and has no ids to spare."""
    ours = [line.split() for line in Path(f"/proc/self/{kind}_map").read_text().splitlines()]
    if int(ours[0][2]) == _ALL_IDS:
        return [(0, _FIRST_SPARE_ID, _SPARE_IDS)]
    return sorted((int(first), int(first), int(count)) for first, _, count in ours)


def _subordinate(table: Path) -> Range | None:
    try:
        names = {str(os.geteuid()), pwd.getpwuid(os.geteuid()).pw_name}
        lines = table.read_text(errors="replace").splitlines()
    except (KeyError, OSError):
        return None
    for line in lines:
        match line.strip().split(":"):
            case [name, first, count] if name in names and first.isdecimal() and count.isdecimal():
                return 1, int(first), int(count)
    return None


def _map(pid: int, kind: str, ranges: list[Range]) -> None:
    if os.geteuid() and len(ranges) > 1:
        argv = [f"new{kind}map", str(pid), *(str(number) for each in ranges for number in each)]
        if (done := subprocess.run(argv, capture_output=True, errors="replace")).returncode:
            raise OSError(done.stderr.strip())
        return
    try:
        Path(f"/proc/{pid}/{kind}_map").write_text("".join("{} {} {}\n".format(*each) for each in ranges))
    except OSError as error:
        raise OSError(f"cannot write {kind}_map: {error.strerror}") from None
