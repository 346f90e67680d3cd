"""The interface of a sandbox, and all of it that is the same on every backend.

A backend supplies `start`, `stop` and `open_stream`.
"""

import asyncio
import contextlib
import copy
import errno
import os
import posixpath
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from shlex import quote
from typing import ClassVar, Self

from mimoagent import clock, registry
from mimoagent.config.sizes import size_in_bytes
from mimoagent.environments import entrypoint, files, mounts, startup
from mimoagent.environments.changes import Changes
from mimoagent.environments.commands import LONGEST_ARGUMENT, Command, CommandRunner, encode
from mimoagent.environments.config import EnvironmentConfig as EnvironmentConfig
from mimoagent.environments.config import SandboxedConfig as SandboxedConfig
from mimoagent.environments.config import check_variables
from mimoagent.environments.pool import SHELL, ChannelPool
from mimoagent.environments.snapshots import SNAPSHOT_MISSING, SURVEY, Snapshot, Surroundings, Survey
from mimoagent.environments.spec import CommandResult, Leftover, SandboxSpec
from mimoagent.environments.stream import Stream
from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import InfraError, InputError, MimoagentError, SnapshotError

DEFAULT_MAX_OUTPUT = 1 << 20
DEFAULT_MAX_FILE = 256 << 20
RUN_LABEL = "mimoagent-run"
SIDECAR_FAILED = "sidecar_failed"
_OPEN_TIMEOUT = 120
_TRANSFER_TIMEOUT = 120
_SLOWEST_TRANSFER = 1 << 20  # bytes a second


class Environment(ABC):
    """One sandbox. `async with` starts it, and stops it even under cancellation.

    Any method raises `InfraError` when the engine is at fault and `SandboxWreckedError` when the sandbox is.
    """

    Config: ClassVar[type[EnvironmentConfig]] = EnvironmentConfig
    isolated: ClassVar[bool] = True
    """Whether the sandbox has a file system of its own, in which paths like /tests are ours to write."""
    runs_commands: ClassVar[bool] = True
    """False for `none`, which stands where a rollout has no sandbox."""
    runs_compose: ClassVar[bool] = False
    """Whether it honours `spec.compose`."""
    gives_gpus: ClassVar[bool] = False
    """Whether it honours `spec.gpus`."""
    starts_at_once: ClassVar[int | None] = None
    """How many sandboxes its engine can start and set up at a time without choking."""
    snapshot_seconds: ClassVar[float | None] = None
    """About what it costs to save and remove a small snapshot. None if the backend has no `save_files`."""

    cwd: str
    """The absolute working directory, known once started."""
    owns_cwd: bool
    """Whether what is in `cwd` may be reset or deleted. False for a user's own directory on `local`."""
    env: dict[str, str]
    """Variables of every command. Set-up adds to them to activate the task's own environment."""
    bring_up_seconds = 0.0
    """What the entrypoint and the start-up files took. A sandbox that starts from a snapshot is spared it."""

    def __init__(self, config: EnvironmentConfig, spec: SandboxSpec | None = None) -> None:
        self.config = config
        self.spec = spec or SandboxSpec()
        self.env = {**self._forwarded(), **config.env, **self.spec.env}
        self.owns_cwd = self.isolated
        self._provided: dict[str, Path] = {}
        self._runner: CommandRunner | None = None
        self._profiles: dict[str | None, startup.Profile] = {}
        self._agent_is_at_work = False

    @classmethod
    def check_spec(cls, config: EnvironmentConfig, spec: SandboxSpec) -> None:
        """Raises `InputError` if this backend cannot give a task what it needs. Starts nothing."""
        try:
            check_variables(spec.env)
        except ValueError as error:
            raise InputError(f"the task's variables: {error}") from None
        if spec.compose and not cls.runs_compose:
            raise InputError(
                f"the task needs Docker Compose for {', '.join(spec.compose.needs)}, which "
                f"{config.environment_class} cannot give it; set environment.environment_class to docker"
            )
        if spec.gpus and not cls.gives_gpus:
            raise InputError(
                f"the task needs a GPU, which {config.environment_class} cannot give it; "
                "set environment.environment_class to docker, kubernetes or modal"
            )
        if spec.block_network and not isinstance(config, SandboxedConfig):
            raise InputError(
                f"the task forbids the network, which {cls.__name__} cannot block; "
                "set environment.environment_class to docker"
            )

    @classmethod
    async def check_engine(cls, config: EnvironmentConfig) -> None:
        """Raises a fatal `InfraError` that says how to mend it if no sandbox could start."""
        return

    @classmethod
    async def storage(cls, config: EnvironmentConfig) -> list[Path]:
        """The directories in which sandboxes are stored, if they are on this machine."""
        return []

    @classmethod
    async def free_disk(cls, config: EnvironmentConfig) -> int | None:
        """Bytes free where sandboxes are stored, or None if that is not on this machine."""
        disks = [await asyncio.to_thread(shutil.disk_usage, path) for path in await cls.storage(config)]
        return min((disk.free for disk in disks), default=None)

    @classmethod
    async def leftovers(cls, config: EnvironmentConfig) -> list[Leftover]:
        """Our own sandboxes whose owner is dead, and their snapshots that are not kept."""
        return []

    @classmethod
    async def sandboxes_of(cls, config: EnvironmentConfig, run: str) -> list[Leftover]:
        """Those with this `RUN_LABEL`, for a caller who knows sooner than we can that their owner is dead."""
        return []

    @classmethod
    async def remove_leftovers(cls, config: EnvironmentConfig, leftovers: Iterable[Leftover]) -> None:
        """Removes what `leftovers` or `sandboxes_of` found."""
        return

    @classmethod
    async def kept_snapshots(cls, config: EnvironmentConfig) -> list[Leftover]:
        """Those that were saved to outlive their owner, and have."""
        return []

    @classmethod
    async def remove_snapshot(cls, config: EnvironmentConfig, snapshot_id: str) -> None:
        """Called once the sandboxes that started from it have stopped. It may be gone already."""
        return

    @abstractmethod
    async def start(self) -> None: ...

    @abstractmethod
    async def stop(self) -> None:
        """Also called when `start` failed or was cancelled half-way."""

    @abstractmethod
    async def open_stream(self, argv: Sequence[str], user: str | None = None) -> Stream:
        """Starts `argv` in the sandbox, as a user (name or uid) or else as the image's own."""

    async def open_shell(self, user: str | None) -> Stream:
        """A stream to a new shell, to carry commands. Raises `OSError`."""
        async with clock.timeout(_OPEN_TIMEOUT):
            return await self.open_stream([SHELL], user)

    async def save_files(self, *, kept: bool, max_bytes: int) -> str:
        """Saves the root file system, and gives its id. Raises `SnapshotError`, as for too many changes.

        Unless `kept`, it ends with its owner. It must not depend on a snapshot that this sandbox started
        from. `start` honours `spec.snapshot`, and fails with the cause `SNAPSHOT_MISSING` if that is gone.
        """
        raise SnapshotError(f"{self.config.environment_class} takes no snapshots")

    def terminal_command(self, argv: Sequence[str], user: str | None) -> Sequence[str] | None:
        """The host's command that runs `argv` in the sandbox on its own terminal, if there is one."""
        return None

    def sidecar(self, service: str) -> "Environment":
        """Another service of `spec.compose`, to be entered with `async with`."""
        raise InfraError(f"the sandbox has no service {service}", cause="setup_failed")

    async def check_sidecars(self) -> None:
        """Raises `InconclusiveError` if one has failed, or `InfraError` if it was stopped from outside."""
        return

    async def image_entrypoint(self) -> Sequence[str]:
        """Asked once the sandbox runs, if the task wants it run. Override it if you can ask the image."""
        return self.spec.entrypoint or ()

    async def rule_out_host(self) -> bool:
        """For a sandbox that does not answer: True if its host is shown to be well, False if unknown.

        Raises `InfraError` if the host is not.
        """
        return False

    async def explain_loss(self, detail: str) -> MimoagentError:
        """The error for a sandbox that no longer answers. Override it to tell whose fault that is."""
        return InfraError(f"the sandbox was lost: {detail}", cause="sandbox_lost")

    async def __aenter__(self) -> Self:
        try:
            await self.start()
            if self._runner is None:
                await self._connect()
            if self.spec.snapshot:
                await self._resume(self.spec.snapshot)
            elif self.isolated and isinstance(self._runner, ChannelPool):
                began = clock.now()
                await self._bring_image_up(self._runner)
                self.bring_up_seconds = clock.now() - began
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await uninterrupted(self._shut_down())

    async def execute(
        self,
        command: str,
        *,
        timeout: float | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        stdin: bytes | None = None,
        max_output: int = DEFAULT_MAX_OUTPUT,
    ) -> CommandResult:
        """Runs `command` in a fresh shell. Cancelling the call kills the command, as a timeout does."""
        runner = self._started()
        variables = {**self.env, **env} if env else self.env
        check_variables(variables)
        cwd = posixpath.join(self.cwd, cwd) if cwd else self.cwd
        if "\0" in command or "\0" in cwd:
            return CommandResult(b"a command cannot hold a NUL byte\n", 126)
        if len(text := encode(command)) > LONGEST_ARGUMENT:
            stashed = await self._transfer(files.stash_script(), user, text)
            if not stashed.ok:
                return stashed
            command = stashed.output
        timeout = self.config.timeout if timeout is None else timeout
        user = user or self.spec.user
        profile = self._profile_of(user)
        defaults = profile.for_the_agent if self._agent_is_at_work else {}
        variables, functions = {**defaults, **profile.variables, **variables}, profile.functions_for(command)
        return await runner.run(
            Command(command, timeout, max_output, cwd, variables, user, stdin or b"", functions=functions)
        )

    async def read_file(
        self, path: str, *, max_bytes: int = DEFAULT_MAX_FILE, user: str | None = None
    ) -> bytes:
        """A regular file's exact bytes, in one round trip. Raises `OSError` (`FileNotFoundError`, ...)."""
        script = files.read_script(self._absolute(path), max_bytes)
        result = await self._transfer(script, user, max_output=max_bytes + 1)
        files.check(result, path)
        if result.omitted or len(result.data) > max_bytes:
            raise OSError(errno.EFBIG, f"File is larger than {max_bytes} bytes", path)
        return result.data

    async def write_file(
        self,
        path: str,
        data: bytes,
        *,
        mode: int | None = None,
        replace: bool = False,
        user: str | None = None,
    ) -> bool:
        """Writes a file and its parents in one round trip, and says whether it existed. Raises `OSError`.

        An existing file keeps its owner and (if no `mode` is given) its mode, and a symlink is followed,
        unless `replace` is set: then whatever is at `path` is removed first.
        """
        if posixpath.basename(path) in ("", ".", ".."):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        result = await self._transfer(files.write_script(self._absolute(path), mode, replace), user, data)
        files.check(result, path)
        return result.returncode == files.EXISTED

    async def upload(self, source: Path, target: str, *, user: str | None = None) -> None:
        """Copies the contents of a host directory into `target`, with modes. Raises `OSError`."""
        archive = await asyncio.to_thread(files.pack, source)
        files.check(await self._transfer(files.unpack_script(self._absolute(target)), user, archive), target)

    async def provide(self, source: Path, target: str) -> str:
        """Makes a host directory that never changes readable in the sandbox, and says where.

        It is used in place, or was mounted (`spec.mounts`), or else is uploaded. Raises `OSError`.
        """
        if not self.isolated:
            return str(source)
        if self._provided.get(target) != source:
            await mounts.send(source, target, lambda script, data: self._transfer(script, "root", data))
            self._provided[target] = source
        return target

    async def stop_processes(self) -> int:
        """Kills all that commands left running, except what `keep_processes` spared. Returns how many."""
        return await self._started().sweep(kill=True)

    async def count_processes(self) -> int:
        """How many processes `stop_processes` would kill."""
        return await self._started().sweep(kill=False)

    async def survey(self) -> Survey:
        """Looks for the state that `save_files` would miss. Raises `SnapshotError`."""
        survey, pool = Survey.read(await self._transfer(SURVEY, None)), self._started()
        if not (isinstance(pool, ChannelPool) and pool.exclusive):
            return Survey(survey.surroundings, "the sandbox shares its processes with others")
        return Survey(survey.surroundings, "processes are running") if await pool.count_all() else survey

    async def take_snapshot(self, surroundings: Surroundings | None, *, kept: bool = False) -> Snapshot:
        """Call it between commands, with what `survey` found. Raises `SnapshotError`."""
        limit = size_in_bytes(self.config.max_snapshot_size)
        return self.as_snapshot(await self.save_files(kept=kept, max_bytes=limit), surroundings)

    def as_snapshot(self, snapshot_id: str, surroundings: Surroundings | None = None) -> Snapshot:
        """Those saved files, with this sandbox's working directory, variables and start-up files."""
        known = dict(self.env), dict(self._provided), copy.copy(self._started().tags), dict(self._profiles)
        return Snapshot(snapshot_id, self.cwd, *known, surroundings)

    @property
    def outage(self) -> float:
        """Seconds so far in which the sandbox was out of reach, however many streams were waiting."""
        return 0

    @property
    def agent_user(self) -> str | None:
        """Who runs the agent's commands, if not the image's own user."""
        return self.spec.user

    @contextlib.contextmanager
    def agent_at_work(self) -> Iterator[None]:
        """Surrounds the agent's part of a rollout, for settings that set-up and grading are free of."""
        before, self._agent_is_at_work = self._agent_is_at_work, True
        try:
            yield
        finally:
            self._agent_is_at_work = before

    def keep_processes(self) -> None:
        """Spares what the commands so far left running, such as the services that set-up started."""
        self._started().tags.keep()

    def keeping_processes(self) -> contextlib.AbstractContextManager[None]:
        """As `keep_processes`, but only until the block ends."""
        return self._started().tags.keeping()

    async def _connect(self, shell: Stream | None = None) -> ChannelPool:
        """Opens the first channel, on `shell` if starting the sandbox gave a stream to one."""
        self._runner = pool = ChannelPool(self)
        await pool.connect(shell)
        images_own = pool.first.directory
        self.cwd = posixpath.normpath(posixpath.join(images_own, await self._choose_cwd(images_own)))
        if self.cwd not in ("/", images_own):
            await self._create_cwd()
        return pool

    async def _bring_image_up(self, pool: ChannelPool) -> None:
        """Runs the entrypoint and the start-up files, and keeps the services that they start."""
        if self.spec.entrypoint is not None:
            await entrypoint.run(pool, await self.image_entrypoint(), pool.first.directory, self.env)
        users = [None, self.spec.user, self.agent_user, *self.spec.later_users]
        for user in dict.fromkeys(map(pool.identify, users if self.spec.reads_start_up_files else [])):
            if user and not user.isdecimal():  # Set-up may be about to create it.
                exists = Command(f"id {quote(user.partition(':')[0])}", _TRANSFER_TIMEOUT, 0, internal=True)
                if not (await pool.run(exists)).ok:
                    continue
            self._profiles[user] = await startup.read_profile(pool, user, self.cwd, self.env)
        pool.tags.keep()

    async def _resume(self, snapshot: Snapshot) -> None:
        """The start-up files are not read again, as an agent may have changed them."""
        self.cwd, self.env, self._profiles = snapshot.cwd, dict(snapshot.env), dict(snapshot.profiles)
        if not (saved := snapshot.surroundings):
            return
        try:
            fresh = Survey.read(await self._transfer(SURVEY, None)).surroundings
            if fresh.devices != saved.devices:
                raise SnapshotError("/dev is not as it was")
            for path, text in saved.files_for(fresh).items():
                await self.write_file(path, text.encode(), user="root")
        except (SnapshotError, OSError) as error:
            raise InfraError(f"cannot restore {snapshot.id}: {error}", cause=SNAPSHOT_MISSING) from None

    async def _choose_cwd(self, images_own: str) -> str:
        spec = self.spec
        if named := spec.cwd or (images_own if spec.image_cwd else self.config.cwd):
            return named
        if not spec.default_cwd or spec.scratch or images_own == "/":
            return spec.default_cwd or "/"
        # The project is in the image, and tests that ran in a new, empty directory would fail every rollout.
        exists = (await self._transfer(f"[ -d {quote(spec.default_cwd)} ]", None)).ok
        return spec.default_cwd if exists else images_own

    async def _create_cwd(self) -> None:
        """Where the user may not create it, root does, and hands it over."""
        cwd = quote(self.cwd)
        made = await self._transfer(
            f'[ -d {cwd} ] || mkdir -p {cwd} 2>&- || ! echo "$(id -u):$(id -g)"', None
        )
        if made.returncode == 1:
            made = await self._transfer(f"mkdir -p {cwd} && chown {quote(made.output.strip())} {cwd}", "root")
        if not made.ok:
            raise InfraError(f"cannot create {self.cwd}: {made.output.strip()}", cause="sandbox_start_failed")

    async def _shut_down(self) -> None:
        try:
            if self._runner:
                await self._runner.close()
        finally:
            await self.stop()

    def _started(self) -> CommandRunner:
        if self._runner is None:
            raise RuntimeError("the sandbox has not been started: use `async with`")
        return self._runner

    def _absolute(self, path: str) -> str:
        if "\0" in path:
            raise OSError(errno.EINVAL, "A path cannot hold a NUL byte", path)
        return posixpath.join(self.cwd, path)

    async def _transfer(
        self, script: str, user: str | None, stdin: bytes = b"", max_output: int = DEFAULT_MAX_OUTPUT
    ) -> CommandResult:
        timeout = _TRANSFER_TIMEOUT + max(len(stdin), max_output) / _SLOWEST_TRANSFER
        return await self._started().run(
            Command(script, timeout, max_output, user=user or self.spec.user, stdin=stdin, internal=True)
        )

    async def _run_script(
        self, script: str, *, user: str | None, stdin: bytes, timeout: float, max_output: int
    ) -> CommandResult:
        """Runs POSIX text of ours with the task's variables, in two processes fewer than `execute`."""
        if not registry.is_built_in(type(self).execute):
            # A plug-in that overrides `execute` may add variables there, which our scripts need too.
            quiet_start = f"/bin/sh -c {quote(f'exec 2>&1; {script}')} 2>/dev/null"
            return await self.execute(
                quiet_start, cwd="/", user=user, stdin=stdin, timeout=timeout, max_output=max_output
            )
        check_variables(self.env)
        user = user or self.spec.user
        variables = self._variables_of(user)
        return await self._started().run(
            Command(script, timeout, max_output, env=variables, user=user, stdin=stdin, internal=True)
        )

    async def _changes(self) -> Changes | None:
        """None if the backend cannot tell, or not cheaply."""
        return None

    def _variables_of(self, user: str | None) -> dict[str, str]:
        return {**self._profile_of(user).variables, **self.env}

    def _profile_of(self, user: str | None) -> startup.Profile:
        runner = self._started()
        known = self._profiles.get(runner.identify(user)) if isinstance(runner, ChannelPool) else None
        return known or startup.Profile()

    def _forwarded(self) -> dict[str, str]:
        names = self.config.forward_env if isinstance(self.config, SandboxedConfig) else []
        found = {name: os.environ[name] for name in names if name in os.environ}
        return {name: value for name, value in found.items() if value not in self.spec.model_keys}
