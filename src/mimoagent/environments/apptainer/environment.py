"""A sandbox that is an Apptainer instance.

It runs on a copy of the image, since under Apptainer's own overlay no directory of the image can be removed.
"""

import asyncio
import contextlib
import logging
import os
import signal
import socket
from collections.abc import Sequence
from pathlib import Path

from mimoagent.environments.apptainer.build import APPTAINER, CONTAINED, build
from mimoagent.environments.base import EnvironmentConfig
from mimoagent.environments.daemonless import network, programs, users
from mimoagent.environments.daemonless.config import DaemonlessConfig
from mimoagent.environments.daemonless.environment import DaemonlessEnvironment
from mimoagent.environments.daemonless.names import ImageName
from mimoagent.environments.daemonless.store import Record, Store
from mimoagent.environments.daemonless.streams import DirectStream
from mimoagent.environments.owner import is_dead, owner_of
from mimoagent.environments.pool import SHELL
from mimoagent.environments.remote.users import as_user
from mimoagent.environments.stream import Stream
from mimoagent.environments.waiting import uninterrupted
from mimoagent.environments.watchdog import CleanUp
from mimoagent.errors import InfraError, MimoagentError, SandboxWreckedError

log = logging.getLogger(__name__)

_INSTANCE = "sandbox"
"""The name of every instance. Each is listed in its own directory, and not in the user's ~/.apptainer."""
_STOP = [
    "/bin/sh",
    "-c",
    f"for d do APPTAINER_CONFIGDIR=$d/config apptainer instance stop --force {_INSTANCE} & done; wait",
    "sh",
]
# $1: the directory. The user is known only here, and with them their home.
_ENTER = """[ "$HOME" ] || {
    _m_own=$(id -u)
    while IFS=: read -r _ _ _m_id _ _ HOME _ && [ "$_m_id" != "$_m_own" ]; do :; done </etc/passwd
    export HOME="${HOME:-/}"
} 2>/dev/null
umask 022; cd "$1" && unset OLDPWD && shift && exec "$@"
"""
_START_TIMEOUT, _STOP_TIMEOUT = 3600, 60


class ApptainerConfig(DaemonlessConfig):
    environment_class: str = "apptainer"


class ApptainerEnvironment(DaemonlessEnvironment):
    Config = ApptainerConfig
    config: ApptainerConfig
    starts_at_once = 8
    _first_process = ""
    """Its id and its start time, as an id alone may come to be another process's."""

    @classmethod
    async def check_engine(cls, config: EnvironmentConfig) -> None:
        await cls.open_store(config)
        programs.require("apptainer", "Load its module, or install it from conda-forge.")
        if not cls.own(config).block_network and cls.own(config).network == "private":
            network.require_slirp()
        log.warning(
            "On Apptainer a sandbox has no limit on memory, processor time or processes but your job's."
        )
        if not (namespace := _users()) or namespace.has_only_root:
            log.warning(users.ONLY_ROOT)

    @classmethod
    async def open_store(cls, config: EnvironmentConfig) -> Store:
        if not os.geteuid():
            message = "Apptainer would give a sandbox all of root's rights. Run as a user, or use bubblewrap."
            raise InfraError(message, cause="engine_unfit", fatal=True)
        config, namespace = cls.own(config), _users()
        # Nodes may share the disk and yet not see each other's locks.
        name = f"apptainer-{socket.gethostname()}-{namespace.name if namespace else os.geteuid()}"
        return Store(config.store_path / name, config, namespace.as_owner if namespace else [])

    @classmethod
    async def release(cls, config: EnvironmentConfig, directories: Sequence[Path]) -> None:
        await programs.failure_of(
            [*_STOP, *map(str, directories)], _STOP_TIMEOUT, programs.bare_environment()
        )

    async def fetch(self, name: ImageName, record: Record) -> None:
        await build(self.store, _users(), name, record)

    async def launch(self) -> None:
        """Nothing of the host's is mounted, since the sandbox's root could mount it again for writing."""
        root, [layer] = str(self.directory / "root"), self.image.layers
        as_owner = namespace.as_owner if (namespace := _users()) else []
        await self._run([*as_owner, "cp", "-a", "--reflink=auto", str(self.store.files_of(layer)), root])
        options = ["--fakeroot", "--writable", *CONTAINED, "--hostname", self.hostname()]
        # With no range of ids it would run the host's `fakeroot`, which fails in many images.
        options += ["--ignore-fakeroot-command"] if namespace else []
        options += [] if self.network == "host" else ["--net", "--network", "none"]
        options += ["--dns", network.SLIRP_RESOLVER] if self.network == "private" else []
        self._held.callback(CleanUp(_STOP, str(self.directory), {"PATH": os.environ["PATH"]}).cancel)
        self._held.push_async_callback(self._stop_instance)
        # An instance leaves the process that starts it, so killing that one half-way could lose it.
        await uninterrupted(self._start_instance([*options, root]))
        if self.network == "private":
            await self._held.enter_async_context(network.connected(self._pid))
        await self._run(self.command(["mkdir", "-p", self.image.directory], "0"))
        pool = await self._connect(self._open([SHELL], self.image.user, self.image.directory))
        pool.exclusive = True
        hosts = network.etc_files(self.network, self.hostname())["hosts"]
        await self.write_file("/etc/hosts", hosts.encode(), mode=0o644, replace=True, user="root")

    def command(self, argv: Sequence[str], user: str, directory: str = "/") -> list[str]:
        """The host's command that runs `argv` in the sandbox."""
        variables = [f"{name}={value}" for name, value in self.images_variables().items()]
        inside = as_user(
            [SHELL, "-c", _ENTER, "sh", directory, *argv], None if user in ("0", "root") else user
        )
        enter = ["exec", "--cleanenv", "--pwd", "/", f"instance://{_INSTANCE}"]
        return [*self._apptainer(), *enter, "env", "-i", "--", *variables, *inside]

    async def open_stream(self, argv: Sequence[str], user: str | None = None) -> Stream:
        if not self._first_process:
            raise InfraError("the sandbox is not running", cause="sandbox_stopped")
        return self._open(argv, user or self.image.user, "/")

    def has_ended(self) -> bool:
        return not self._first_process or is_dead(self._first_process)

    async def explain_loss(self, detail: str) -> MimoagentError:
        """Nothing records who ended an instance. The agent could have, so it counts as a wreck."""
        return SandboxWreckedError(
            f"the sandbox {'has ended' if self.has_ended() else 'is broken'}: {detail}"
        )

    def _apptainer(self) -> list[str]:
        return ["env", f"APPTAINER_CONFIGDIR={self.directory / 'config'}", *APPTAINER]

    def _open(self, argv: Sequence[str], user: str, directory: str) -> Stream:
        return DirectStream(self.command(argv, user, directory), programs.bare_environment())

    async def _run(self, argv: Sequence[str]) -> None:
        if complaint := await programs.failure_of(argv, _START_TIMEOUT, programs.bare_environment()):
            raise OSError(complaint)

    async def _start_instance(self, arguments: Sequence[str]) -> None:
        start = ["instance", "start", "--pid-file", str(self.directory / "pid"), *arguments, _INSTANCE]
        await self._run([*self._apptainer(), *start])
        self._pid = int((self.directory / "pid").read_text())
        self._first_process = owner_of.__wrapped__(self._pid)  # Not cached, since ids are used again.

    async def _stop_instance(self) -> None:
        """`apptainer instance stop` takes seconds to do the same."""
        if not self._first_process:
            await self.release(self.config, [self.directory])
            return
        with contextlib.suppress(ProcessLookupError):
            if not self.has_ended():
                os.kill(self._pid, signal.SIGKILL)
        for _ in range(100 * _STOP_TIMEOUT):
            if self.has_ended():
                break
            await asyncio.sleep(0.01)
        self._first_process = ""


def _users() -> users.UserNamespace | None:
    """None where only a setuid Apptainer may make namespaces. Then every file is the user's own."""
    try:
        return users.of_process(os.getpid())
    except OSError:
        return None
