"""The interface of a sandbox."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Self

from pydantic import Field, PositiveFloat

from mimoagent.config.block import Block
from mimoagent.environments.spec import CommandResult, SandboxSpec

DEFAULT_MAX_OUTPUT = 1 << 20
DEFAULT_MAX_FILE = 256 << 20
RUN_LABEL = "mimoagent-run"


class EnvironmentConfig(Block):
    environment_class: str = "kubernetes"
    timeout: PositiveFloat = 30
    cwd: str | None = None
    env: dict[str, str] = Field(default_factory=dict)
    image: str | None = None
    image_prefix: str | None = None


class Environment(ABC):
    """One sandbox. `async with` starts it, and stops it even under cancellation.

    Any method raises `InfraError` when the engine is at fault and `SandboxWreckedError` when the sandbox is.
    """

    Config: ClassVar[type[EnvironmentConfig]] = EnvironmentConfig
    isolated: ClassVar[bool] = True
    """Whether the sandbox has a file system of its own, in which paths like /tests are ours to write."""

    cwd: str
    """The absolute working directory, known once started."""
    owns_cwd: bool
    """Whether what is in `cwd` may be reset or deleted. False for a user's own directory on `local`."""
    env: dict[str, str]
    """Variables of every command. Set-up adds to them to activate the task's own environment."""

    def __init__(self, config: EnvironmentConfig, spec: SandboxSpec | None = None) -> None:
        self.config = config
        self.spec = spec or SandboxSpec()

    @classmethod
    def check_spec(cls, config: EnvironmentConfig, spec: SandboxSpec) -> None:
        """Raises `InputError` if this backend cannot give a task what it needs. Starts nothing."""

    @classmethod
    async def check_engine(cls, config: EnvironmentConfig) -> None:
        """Raises a fatal `InfraError` that says how to mend it if no sandbox could start."""

    @abstractmethod
    async def start(self) -> None: ...

    @abstractmethod
    async def stop(self) -> None: ...

    async def __aenter__(self) -> Self: ...

    async def __aexit__(self, *exception: object) -> None: ...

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

    async def read_file(self, path: str, *, max_bytes: int = DEFAULT_MAX_FILE, user: str | None = None) -> bytes:
        """A regular file's exact bytes, in one round trip. Raises `OSError` (`FileNotFoundError`, ...)."""

    async def write_file(
        self, path: str, data: bytes, *, mode: int | None = None, replace: bool = False, user: str | None = None
    ) -> bool:
        """Writes a file and its parents in one round trip, and says whether it existed. Raises `OSError`.

        An existing file keeps its mode and owner, and a symlink is followed, unless `replace` is set:
        then whatever is at `path` is removed first.
        """

    async def upload(self, source: Path, target: str, *, user: str | None = None) -> None:
        """Copies the contents of a host directory into `target`, with modes. Raises `OSError`."""

    async def stop_processes(self) -> int:
        """Kills all that commands left running, except what `keep_processes` spared. Returns how many."""

    async def count_processes(self) -> int:
        """How many processes `stop_processes` would kill."""

    def keep_processes(self) -> None:
        """Spares what the commands so far left running, such as the services that set-up started."""
