"""A sandbox that is an overlay of an image's layers, run by bubblewrap."""

import asyncio
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from mimoagent.environments.base import RUN_LABEL, EnvironmentConfig
from mimoagent.environments.bubblewrap import cgroups, remedies, root, snapshots, upper
from mimoagent.environments.bubblewrap.config import BubblewrapConfig
from mimoagent.environments.bubblewrap.pull import pull
from mimoagent.environments.bubblewrap.sandbox import Plan, Sandbox
from mimoagent.environments.changes import Changes
from mimoagent.environments.daemonless import network, programs, users
from mimoagent.environments.daemonless.environment import DaemonlessEnvironment
from mimoagent.environments.daemonless.names import BARE_PATH, ImageName
from mimoagent.environments.daemonless.store import Image, Record, Store
from mimoagent.environments.daemonless.streams import DirectStream
from mimoagent.environments.limits import memory_bytes
from mimoagent.environments.pool import SHELL
from mimoagent.environments.spec import Leftover, SandboxSpec
from mimoagent.environments.stream import Stream
from mimoagent.errors import InfraError, InputError, MimoagentError, SandboxWreckedError

log = logging.getLogger(__name__)

_SECONDS_TO_EMPTY_A_CGROUP = 5


class BubblewrapEnvironment(DaemonlessEnvironment):
    Config = BubblewrapConfig
    snapshot_seconds: ClassVar[float | None] = 0.1
    config: BubblewrapConfig
    _sandbox: Sandbox | None = None

    @classmethod
    def check_spec(cls, config: EnvironmentConfig, spec: SandboxSpec) -> None:
        super().check_spec(config, spec)
        if (name := ImageName.parse(config.image_for(spec) or "")).transport == BARE_PATH:
            raise InputError(
                f"say what kind of image {name.place} is, by putting oci:, oci-archive: or docker-archive: "
                "before it. A SIF file needs the apptainer backend"
            )

    @classmethod
    async def check_engine(cls, config: EnvironmentConfig) -> None:
        """Starts a real sandbox, which has the host's programs in place of an image."""
        probe = cls(config)
        probe.store = await cls.open_store(config)
        for program, remedy in remedies.PROGRAMS.items():
            programs.require(program, remedy)
        try:
            probe.image = Image([])
            probe.directory = await probe._held.enter_async_context(probe.store.scratch.directory())
            present = {path: Path(path) for path in snapshots.HOSTS_PROGRAMS if Path(path).exists()}
            await probe._start_sandbox(present)
        except OSError as error:
            raise remedies.unfit(error) from None
        finally:
            await probe.__aexit__()
        if _users().has_only_root:
            log.warning(users.ONLY_ROOT)

    @classmethod
    async def open_store(cls, config: EnvironmentConfig) -> Store:
        config, namespace = cls.own(config), _users()
        return Store(config.store_path / f"bubblewrap-{namespace.name}", config, namespace.as_owner)

    @classmethod
    async def release(cls, config: EnvironmentConfig, directories: Sequence[Path]) -> None:
        for directory in directories:
            await _remove_cgroups(directory)

    @classmethod
    async def kept_snapshots(cls, config: EnvironmentConfig) -> list[Leftover]:
        return await asyncio.to_thread(snapshots.kept_by_the_dead, await cls.open_store(config))

    @classmethod
    async def remove_snapshot(cls, config: EnvironmentConfig, snapshot_id: str) -> None:
        await snapshots.remove(await cls.open_store(config), snapshot_id)

    async def save_files(self, *, kept: bool, max_bytes: int) -> str:
        files, run = self.directory / root.UPPER, self.spec.labels.get(RUN_LABEL, "")
        return await snapshots.save(
            self.store, _users(), files, self.image, run, kept=kept, max_bytes=max_bytes
        )

    async def fetch(self, name: ImageName, record: Record) -> None:
        await pull(self.store, _users(), name, record)

    async def launch(self) -> None:
        self._provided = dict(self.spec.mounts)
        sandbox = await self._start_sandbox(self._provided)
        shell: Stream = sandbox.first_shell
        if self.image.user not in ("", "0", "root", "0:0", "root:root"):
            await shell.write(b"exit\n")
            argv = sandbox.command([SHELL], self.image.user, self.image.directory)
            shell = DirectStream(argv, programs.bare_environment())
        pool = await self._connect(shell)
        pool.exclusive = True
        pool.spare_session(1)

    async def open_stream(self, argv: Sequence[str], user: str | None = None) -> Stream:
        command = self._running().command(argv, user or self.image.user)
        try:
            return DirectStream(command, programs.bare_environment())
        except OSError as error:
            raise InfraError(f"cannot start a process: {error}", cause="spawn_failed") from None

    def terminal_command(self, argv: Sequence[str], user: str | None) -> Sequence[str]:
        # A cluster's Python may not start without its LD_LIBRARY_PATH.
        variables = [os.fsdecode(b"=".join(pair)) for pair in programs.bare_environment().items()]
        return ["env", "-i", *variables, *self._running().command(argv, user or self.image.user)]

    def has_ended(self) -> bool:
        return self._running().process.exited.done()

    async def explain_loss(self, detail: str) -> MimoagentError:
        """Nothing in the sandbox can see `bwrap` itself, so a signal that ended it came from outside."""
        status = await self._running().process.wait(2)
        if status is None:
            return SandboxWreckedError(f"the sandbox is broken: {detail}")
        if self._cgroups.ran_out_of_memory():
            return SandboxWreckedError("the sandbox ran out of memory", cause="out_of_memory")
        if status < 0:
            return InfraError(f"the sandbox was lost: bwrap got signal {-status}", cause="sandbox_lost")
        return SandboxWreckedError(f"the sandbox was ended from inside, with status {status}")

    async def stop(self) -> None:
        self._sandbox = None
        await super().stop()

    async def _changes(self) -> Changes | None:
        places = self.directory / root.UPPER, self._layers, self._running().pid
        entries = await asyncio.to_thread(upper.read, *places)
        image = repr(self.image), frozenset(self.spec.mounts.items())
        return None if entries is None else Changes(image, entries)

    async def _start_sandbox(self, mounts: Mapping[str, Path]) -> Sandbox:
        hostname = self.hostname()
        etc = network.etc_files(self.network, hostname)
        root.lay_out(self.directory, _users(), self._layers, list(mounts.values()), etc)
        if saved := self.spec.snapshot:
            await snapshots.restore(self.store, _users(), saved.id, self.image, self.directory / root.UPPER)
        self._cgroups = cgroups.Cgroups(self.directory, self._limits())
        self._held.push_async_callback(_remove_cgroups, self.directory)
        self._cgroups.create()
        plan = Plan(
            self.directory,
            _users(),
            hostname,
            env=self.images_variables(),
            working_directory=self.image.directory,
            targets=list(mounts),
            shares_network=self.network == "host",
            cgroups=self._cgroups.entrances,
        )
        sandbox = self._sandbox = Sandbox(plan)
        self._held.push_async_callback(sandbox.stop)
        await sandbox.wait_until_running()
        if self.network == "private":
            await self._held.enter_async_context(network.connected(sandbox.pid))
        return sandbox

    @property
    def _layers(self) -> list[Path]:
        return list(map(self.store.files_of, self.image.layers))

    def _limits(self) -> dict[str, float]:
        config, spec = self.config, self.spec
        memory = memory_bytes(spec, config.memory_limit)
        limits = {"memory": memory, "cpu": spec.cpus or config.cpu_limit, "pids": config.pids_limit}
        return {name: limit for name, limit in limits.items() if limit}

    def _running(self) -> Sandbox:
        if self._sandbox is None:
            raise InfraError("the sandbox is not running", cause="sandbox_stopped")
        return self._sandbox


def _users() -> users.UserNamespace:
    if sys.platform != "linux":
        raise remedies.unfit("it needs Linux. Use the docker backend.")
    try:
        return users.of_process(os.getpid())
    except OSError as error:
        raise remedies.unfit(error) from None


async def _remove_cgroups(directory: Path) -> None:
    """The processes that entered the sandbox for us end a moment after it."""
    for _ in range(100 * _SECONDS_TO_EMPTY_A_CGROUP):
        if cgroups.remove(directory):
            return
        await asyncio.sleep(0.01)
    log.warning("The cgroups of %s still hold processes", directory.name)
