"""The schema of `task.toml`, and what of it cannot be run faithfully here."""

import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from mimoagent import registry
from mimoagent.config.block import describe
from mimoagent.datasets.folders.files import MANIFEST, read_manifest
from mimoagent.errors import InputError
from mimoagent.tools.mcp import McpServer

log = logging.getLogger(__name__)

NetworkMode = Literal["public", "no-network", "allowlist"]
_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([GMK])\s*", re.IGNORECASE)
_MEGABYTES = {"G": 1024, "M": 1, "K": 1 / 1024}


def _check_names(variables: dict[str, str]) -> dict[str, str]:
    for name in variables:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f"{name!r} is not a valid name for a variable")
    return variables


Variables = Annotated[dict[str, str], AfterValidator(_check_names), Field(default_factory=dict)]


class Table(BaseModel):
    model_config = ConfigDict(
        extra="allow", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )


class Healthcheck(Table):
    command: str
    interval_sec: NonNegativeFloat = 5
    timeout_sec: PositiveFloat = 30
    start_period_sec: NonNegativeFloat = 0
    start_interval_sec: NonNegativeFloat = 5
    retries: int = 3


class TaskMcpServer(McpServer):
    transport: Literal["stdio", "streamable-http", "sse"] = "sse"


class Networked(Table):
    network_mode: NetworkMode | None = None
    allowed_hosts: list[str] = Field(default_factory=list)


class Sandbox(Networked):
    """`[environment]` and `[verifier.environment]`."""

    docker_image: str | None = None
    build_timeout_sec: PositiveFloat = 600
    os: str = "linux"
    cpus: PositiveFloat | None = None
    memory_mb: PositiveInt | None = None
    storage_mb: int | None = None
    gpus: NonNegativeInt | None = None
    gpu_types: list[str] | None = None
    tpu: Any = None
    workdir: str | None = None
    env: Variables
    skills_dir: str | None = None
    mcp_servers: list[TaskMcpServer] = Field(default_factory=list)
    healthcheck: Healthcheck | None = None
    allow_internet: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_old_sizes(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        data = dict(data)
        for old in data.keys() & {"memory", "storage"}:
            size = _SIZE.fullmatch(str(data.pop(old)))
            if not size:
                raise ValueError(f'{old} must be a size such as "2G" or "512M"')
            megabytes = int(float(size[1]) * _MEGABYTES[size[2].upper()])
            if data.setdefault(f"{old}_mb", megabytes) != megabytes:
                raise ValueError(f"{old} and {old}_mb disagree")
        return data

    @property
    def stated_network(self) -> NetworkMode | None:
        if self.network_mode or self.allow_internet is None:
            return self.network_mode
        return "public" if self.allow_internet else "no-network"


class Agent(Networked):
    timeout_sec: PositiveFloat | None = None
    user: str | None = None


class Hook(Table):
    command: str
    service: str = "main"
    timeout_sec: PositiveFloat = 60
    user: str | None = None


class Verifier(Networked):
    timeout_sec: PositiveFloat = 600
    env: Variables
    user: str | None = None
    environment_mode: Literal["shared", "separate"] | None = None
    environment: Sandbox | None = None
    collect: list[Hook] = Field(default_factory=list)

    @model_validator(mode="after")
    def _check_mode(self) -> Self:
        if self.environment_mode == "shared" and self.environment:
            raise ValueError('environment_mode = "shared" contradicts [verifier.environment]')
        return self

    @property
    def separate(self) -> bool:
        return self.environment_mode == "separate" or self.environment is not None


class Solution(Table):
    env: Variables


class Artifact(Table):
    source: str = Field(min_length=1)
    destination: str | None = None
    exclude: list[str] = Field(default_factory=list)
    service: str = "main"

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, data: Any) -> Any:
        return {"source": data} if isinstance(data, str) else data

    @field_validator("source")
    @classmethod
    def _check_source(cls, source: str) -> str:
        if ".." in PurePosixPath(source).parts or not source.strip("/"):
            raise ValueError("must not be / or contain '..'")
        return source


class StepTable(Table):
    name: str
    agent: Agent = Field(default_factory=Agent)
    verifier: Verifier = Field(default_factory=lambda: Verifier.model_validate({}))
    min_reward: float | dict[str, float] | None = None
    healthcheck: Healthcheck | None = None
    artifacts: list[Artifact] = Field(default_factory=list)

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if name in ("", ".", "..") or re.search(r"[/\0]", name):
            raise ValueError("must be the name of a folder in steps/")
        return name


class Manifest(Table):
    schema_version: str | None = None
    version: str | None = None
    source: str | None = None
    task: dict[str, Any] = Field(default_factory=dict)
    metadata: dict[str, Any] = Field(default_factory=dict)
    environment: Sandbox = Field(default_factory=lambda: Sandbox.model_validate({}))
    agent: Agent = Field(default_factory=Agent)
    verifier: Verifier = Field(default_factory=lambda: Verifier.model_validate({}))
    solution: Solution = Field(default_factory=lambda: Solution.model_validate({}))
    artifacts: list[Artifact] = Field(default_factory=list)
    steps: list[StepTable] = Field(default_factory=list)
    multi_step_reward_strategy: Literal["mean", "final"] | None = None

    @field_validator("steps")
    @classmethod
    def _check_steps(cls, steps: list[StepTable]) -> list[StepTable]:
        if len({step.name for step in steps}) < len(steps):
            raise ValueError("two steps have the same name")
        return steps

    @property
    def agent_network(self) -> NetworkMode:
        return self.agent.network_mode or self.environment.stated_network or "public"

    @property
    def verifier_sandbox(self) -> Sandbox:
        return self.verifier.environment or self.environment

    @property
    def verifier_network(self) -> NetworkMode:
        return self.verifier.network_mode or self.verifier_sandbox.stated_network or "public"

    def unsupported(self) -> Iterator[str]:
        """Each feature that no dataset type here provides."""
        for name, part in _tables(self, ""):
            if isinstance(part, Networked) and (part.network_mode == "allowlist" or part.allowed_hosts):
                yield f"a network allowlist ({name}network_mode, allowed_hosts)"
            if isinstance(part, Sandbox):
                if part.os.lower() != "linux":
                    yield f"{part.os} containers ({name}os)"
                if part.tpu:
                    yield f"{name}tpu"

    def sidecars(self) -> Iterator[tuple[str, str]]:
        """Each service other than `main` that a hook or an artifact names, with the key that does."""
        for name, part in _tables(self, ""):
            if isinstance(part, Hook | Artifact) and part.service != "main":
                yield part.service, f"{name}service"


def load_manifest(folder: Path) -> Manifest:
    """Raises `InputError`, and warns of unknown keys: a mistyped limit would otherwise vanish unseen."""
    path = folder / MANIFEST
    try:
        manifest = Manifest.model_validate(read_manifest(folder))
    except ValidationError as error:
        raise InputError(f"{path}: {'; '.join(map(describe, error.errors(include_url=False)))}") from None
    for name, part in _tables(manifest, ""):
        for key in part.model_extra or ():
            guess = registry.nearest(key, type(part).model_fields)
            hint = f" (did you mean {guess!r}?)" if guess else ""
            log.warning("%s: unknown key %r%s; ignored", path, name + key, hint)
    return manifest


def refuse(folder: Path, features: list[str]) -> None:
    if features:
        raise InputError(f"{folder}: the task needs what is not supported: {'; '.join(features)}")


def _tables(part: Table, prefix: str) -> Iterator[tuple[str, Table]]:
    yield prefix, part
    for key in type(part).model_fields:
        value = getattr(part, key)
        if isinstance(value, Table):
            yield from _tables(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            for index, item in enumerate(value):
                if isinstance(item, Table):
                    yield from _tables(item, f"{prefix}{key}.{index}.")
