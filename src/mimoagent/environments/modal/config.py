"""The keys of the `modal` backend."""

import ipaddress
import os
from typing import Literal, TypeVar

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from mimoagent.environments.remote import RemoteConfig
from mimoagent.environments.spec import SandboxSpec

Amount = TypeVar("Amount", int, float)
_LONGEST_LIFE = 24 * 3600
_FEWEST_CORES = 0.125
_KEEP_ALIVE = ["sleep", "infinity"]


class ModalConfig(RemoteConfig):
    environment_class: str = "modal"
    app_name: str = Field(default_factory=lambda: os.environ.get("MODAL_APP_NAME") or "mimoagent")
    """The app that owns the sandboxes, by default `$MODAL_APP_NAME`. It is created if it is missing."""
    environment_name: str | None = None
    """The Modal environment of the app and the secrets, by default the SDK's."""
    sandbox_timeout: PositiveInt = Field(7200, le=_LONGEST_LIFE)
    """Seconds after which Modal ends a sandbox, up to 86,400. That gives no reward, so keep
    `agent.time_limit` well below it."""
    idle_timeout: PositiveInt | None = None
    """Passed on to Modal. Our shell stays open, so expect it never to apply."""
    pull_timeout: PositiveFloat = 3600
    """Seconds for Modal to import an image."""
    cpu: PositiveFloat | tuple[PositiveFloat, PositiveFloat] | None = None
    """Physical cores: a request, or `[request, limit]`. A core is two of a task's CPUs."""
    memory: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    """MiB: a request, or `[request, limit]`."""
    runtime: Literal["gvisor", "vm"] | None = None
    """The kind of isolation, by default Modal's choice."""
    gpu: str | None = None
    """As in `modal.Sandbox.create`."""
    region: str | list[str] | None = None
    """As in `modal.Sandbox.create`."""
    cloud: str | None = None
    """As in `modal.Sandbox.create`."""
    cidr_allowlist: list[str] | None = None
    """The only networks that a sandbox may reach. An empty list blocks all."""
    secrets: list[str] = Field(default_factory=list)
    """The names of Modal secrets. The agent can read their variables."""
    registry_secret: str | None = None
    """The name of a secret for a private registry."""
    add_python: str | None = None
    """A Python version for Modal to add to the image, such as `"3.11"`. Image builders up to 2024.10 need a
    Python."""
    entrypoint: list[str] = Field(default_factory=_KEEP_ALIVE.copy)
    """Any other command is started in the background, in place of a Harbor task's `ENTRYPOINT`. Its end does
    not end the sandbox."""
    tags: dict[str, str] = Field(default_factory=lambda: {"app": "mimoagent"})
    """The sandbox's tags, to which the run's label is added."""
    verbose: bool = False
    """Turns on Modal's own logging of sandbox operations."""

    @field_validator("cpu", "memory")
    @classmethod
    def _check_order(cls, value: object) -> object:
        if isinstance(value, tuple) and value[0] > value[1]:
            raise ValueError("is [request, limit], and the request cannot exceed the limit")
        return value

    @field_validator("cidr_allowlist")
    @classmethod
    def _check_networks(cls, networks: list[str]) -> list[str]:
        return [str(ipaddress.ip_network(network)) for network in networks]

    @field_validator("add_python", mode="before")
    @classmethod
    def _check_version(cls, version: object) -> object:
        if isinstance(version, float):
            raise ValueError('needs quotes, as in "3.10", which YAML would read as 3.1')
        return version

    def gpu_for(self, spec: SandboxSpec) -> str | None:
        """A task's number wins. So does its first type, unless the config's is one that it takes."""
        if not spec.gpus:
            return self.gpu
        ours, wanted = (
            (self.gpu or "any").partition(":")[0].upper(),
            [name.upper() for name in spec.gpu_types],
        )
        return f"{wanted[0] if wanted and ours not in wanted else ours}:{spec.gpus}"

    @property
    def service_argv(self) -> list[str]:
        """`entrypoint`, unless it only keeps the sandbox alive, which the lease does."""
        return [] if self.entrypoint == _KEEP_ALIVE else self.entrypoint


def physical_cores(cpus: float | None) -> float | None:
    """A task counts virtual CPUs, as Docker does. Each of Modal's cores is two of them."""
    return max(cpus / 2, _FEWEST_CORES) if cpus else None


def resource(
    configured: Amount | tuple[Amount, Amount] | None, tasks_own: Amount | None
) -> Amount | tuple[Amount, Amount] | None:
    """A task's own amount is its request and its limit, so that its tests do not depend on neighbours."""
    return (tasks_own, tasks_own) if tasks_own else configured
