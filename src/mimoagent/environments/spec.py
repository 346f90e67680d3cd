"""What a task asks of its sandbox, and what a command gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from mimoagent.environments.snapshots import Snapshot

MAIN_SERVICE = "main"


@dataclass(frozen=True, slots=True)
class ImageBuild:
    """A directory with a Dockerfile. It is built once per content and cached."""

    context: Path
    timeout: float = 600
    options: Sequence[str] = ()
    """Further options of `docker build`. Only a sandbox with `compose` has any."""


@dataclass(frozen=True, slots=True)
class Compose:
    """The services beside a sandbox, which is itself the service `main`."""

    document: Mapping[str, Any] = field(repr=False)
    """A Compose file with its variables filled in, its paths absolute, and volumes in the long syntax."""
    folder: Path
    """The task's. Any other path belongs to the host."""
    builds: Mapping[str, ImageBuild]
    """By sidecar."""
    needs: Sequence[str]
    """What it asks beyond a plain sandbox, in words."""
    timeout: float
    """For all services to start and become healthy."""

    @property
    def sidecars(self) -> list[str]:
        return [name for name in self.document["services"] if name != MAIN_SERVICE]


@dataclass(frozen=True, slots=True)
class SandboxSpec:
    """A task's needs. What it leaves unset comes from the backend's config."""

    image: str | None = None
    build: ImageBuild | None = None
    cwd: str | None = None
    """Beats the config's. It is created if missing."""
    image_cwd: bool = False
    """Without `cwd`, use the image's working directory and never the config's."""
    default_cwd: str | None = None
    """For an isolated backend when neither the task nor the config names one. Unless `scratch` is set, an
    image that lacks it and has a working directory of its own keeps that."""
    scratch: bool = False
    """Set-up supplies the directory's contents, so `local` removes it afterwards if it created it."""
    env: Mapping[str, str] = field(default_factory=dict)
    user: str | None = None
    """Who runs a command that names no user. None is the image's user."""
    cpus: float | None = None
    memory_mb: int | None = None
    gpus: int = 0
    gpu_types: Sequence[str] = ()
    """Those that will do, such as `H100`. Without any, all will."""
    block_network: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    routing: Mapping[str, Any] = field(default_factory=dict)
    """The row's `routing`: where a backend with several places should run it."""
    mounts: Mapping[str, Path] = field(default_factory=dict)
    """What `Environment.provide` will be asked for, by target. A backend that can mount it does."""
    model_keys: frozenset[str] = field(default=frozenset(), repr=False)
    """No variable of the host with one of these values may reach a command."""
    reads_start_up_files: bool = True
    """False gives commands only what `docker exec` would, for a script that brings its own environment."""
    later_users: Sequence[str] = ()
    """Who else will run the task's commands. Their start-up files too are read before the agent's turn."""
    entrypoint: Sequence[str] | None = None
    """Unless None, the image's entrypoint is run. A backend that cannot ask the image takes it to be this."""
    compose: Compose | None = None
    snapshot: "Snapshot | None" = None
    """Start from this in place of the image. The entrypoint and the start-up files are not run again."""


@dataclass(frozen=True, slots=True)
class CommandResult:
    data: bytes
    """Both output streams, in order. Over the cap it is the head and the tail, of equal size."""
    returncode: int | None
    """None unless `reason` is `ok`."""
    reason: Literal["ok", "timeout", "stream_lost"] = "ok"
    omitted: int = 0
    """Bytes dropped from the middle of `data`."""

    @property
    def ok(self) -> bool:
        return self.returncode == 0

    @property
    def output(self) -> str:
        """`data` decoded leniently, with a note where bytes were dropped."""
        if not self.omitted:
            return self.data.decode(errors="replace")
        half = len(self.data) // 2
        head, tail = (part.decode(errors="replace") for part in (self.data[:half], self.data[half:]))
        return f"{head}\n[... {self.omitted} bytes omitted ...]\n{tail}"


@dataclass(frozen=True, slots=True)
class Leftover:
    """A sandbox of ours whose owner is dead."""

    id: str
    name: str
    run: str | None = None
    """The label of the run that started it."""
