"""One running `bwrap`. It ends when we do."""

import contextlib
import json
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

from mimoagent import clock
from mimoagent.environments.bubblewrap import enter, seccomp
from mimoagent.environments.bubblewrap.root import VIEW
from mimoagent.environments.daemonless.programs import bare_environment
from mimoagent.environments.daemonless.streams import DirectStream
from mimoagent.environments.daemonless.users import UserNamespace
from mimoagent.environments.pool import SHELL

_SHELL_ENDED = "mimoagent: the first shell has ended"
# Process 1, which nothing in the sandbox can signal. $1: the image's directory. It says that it runs, serves
# the first shell, and then reaps orphans for as long as its stdin is open.
_SUPERVISOR = f"""trap : HUP INT TERM
[ "$HOME" ] || {{
    while IFS=: read -r _m_x _m_x _m_id _m_x _m_x HOME _m_x && [ "$_m_id" != 0 ]; do :; done </etc/passwd
    export HOME="${{HOME:-/}}"
}} 2>/dev/null
{{ [ -d "$1" ] || mkdir -p "$1"; }} && cd "$1" && unset OLDPWD && echo || exit
{SHELL}
echo {_SHELL_ENDED} >&2
until (while read -r _m_line; do :; done); do :; done"""
_ISOLATION = [
    *("--bind", f"{VIEW}/root", "/", "--proc", "/proc", "--dev", "/dev", "--mqueue", "/dev/mqueue"),
    *("--ro-bind", "/proc/sys", "/proc/sys", "--ro-bind", "/sys", "/sys"),
    # Browsers and data loaders crash in a small one. Only what is used takes memory.
    *("--perms", "1777", "--size", str(1 << 30), "--tmpfs", "/dev/shm"),
    *("--unshare-pid", "--unshare-ipc", "--unshare-uts", "--new-session", "--as-pid-1", "--die-with-parent"),
    *("--clearenv", "--chdir", "/", "--cap-drop", "ALL"),
    *(word for name in enter.CAPABILITIES for word in ("--cap-add", f"CAP_{name}")),
]
_MOUNT = "LIBMOUNT_FORCE_MOUNT2=always mount --no-mtab --no-canonicalize --all --fstab fstab"
_START_TIMEOUT = 600
_EXIT_TIMEOUT = 60


@dataclass(frozen=True, slots=True)
class Plan:
    directory: Path
    """As `root.lay_out` left it."""
    users: UserNamespace
    hostname: str
    env: Mapping[str, str]
    working_directory: str
    targets: Sequence[str]
    """Where the directories of the host go, in the order in which they were laid out."""
    shares_network: bool
    cgroups: Sequence[str]

    def command(self) -> list[str]:
        """Each program in it becomes the next, so that `bwrap` is our own child."""
        steps = [f"echo 0 >{quote(path)}" for path in self.cgroups]
        steps += ["umask 022", f"cd {quote(str(self.directory))}", _MOUNT, 'exec "$@" 3>info 4<seccomp']
        options = [*_ISOLATION, "--info-fd", "3", "--seccomp", "4", "--hostname", self.hostname]
        options += [] if self.shares_network else ["--unshare-net"]
        for number, target in enumerate(self.targets):
            options += ["--ro-bind", f"{VIEW}/{number}", target]
        for name, value in self.env.items():
            options += ["--setenv", name, value]
        mounting = [*self.users.as_owner, "unshare", "--mount", "/bin/sh", "-c", " && ".join(steps), "sh"]
        supervisor = [SHELL, "-c", _SUPERVISOR, "sh", self.working_directory]
        return [*mounting, *self.users.owner_to_root, "bwrap", *options, "--", *supervisor]


class _FirstShell(DirectStream):
    """The stream of `bwrap`. It ends with its shell, and closing it leaves the sandbox running."""

    async def close(self) -> None:
        self._end_output()

    async def hang_up(self) -> None:
        await super().close()

    def _on_stderr(self, data: bytes) -> None:
        super()._on_stderr(data)
        if _SHELL_ENDED in self.stderr:
            self._end_output()


class Sandbox:
    pid: int
    """The host's id of its first process."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        (plan.directory / "seccomp").write_bytes(seccomp.FILTER)
        self.first_shell = _FirstShell(plan.command(), bare_environment())
        self.process = self.first_shell.process
        self._first_process: int | None = None

    async def wait_until_running(self) -> None:
        """Raises `OSError`."""
        async with clock.timeout(_START_TIMEOUT):
            if not await self.first_shell.read():
                await self.first_shell.hang_up()
                raise OSError(self.first_shell.stderr or "bwrap ended without a word")
        facts = json.loads((self.plan.directory / "info").read_bytes())
        self.pid, self._pid_namespace = facts["child-pid"], facts["pid-namespace"]
        self._first_process = os.pidfd_open(self.pid)

    def command(self, argv: Sequence[str], user: str, directory: str = "/") -> list[str]:
        """The host's command that runs `argv` in the sandbox."""
        target = [str(self.pid), str(self._pid_namespace), str(self.plan.directory / "seccomp")]
        target += [user, directory, *self.plan.cgroups]
        variables = [f"{name}={value}" for name, value in self.plan.env.items()]
        return [sys.executable, "-I", "-S", enter.__file__, *target, "--", *variables, "--", *argv]

    async def stop(self) -> None:
        """Returns when all its processes have ended, which `bwrap` waits for."""
        if self._first_process is not None:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._first_process, signal.SIGKILL)
            os.close(self._first_process)
            self._first_process = None
            await self.process.wait(_EXIT_TIMEOUT)
        self.process.kill()
        await self.first_shell.hang_up()
