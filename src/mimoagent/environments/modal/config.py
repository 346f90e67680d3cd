"""The keys of the `modal` backend."""

import ipaddress
import os
from typing import Literal, TypeVar

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from mimoagent.environments.remote import RemoteConfig

Amount = TypeVar("Amount", int, float)
_LONGEST_LIFE = 24 * 3600
_FEWEST_CORES = 0.125
_KEEP_ALIVE = ["sleep", "infinity"]


class ModalConfig(RemoteConfig):
    environment_class: str = "modal"
    app_name: str = Field(default_factory=lambda: os.environ.get("MODAL_APP_NAME") or "mimoagent")
    environment_name: str | None = None
    sandbox_timeout: PositiveInt = Field(7200, le=_LONGEST_LIFE)
    idle_timeout: PositiveInt | None = None
    pull_timeout: PositiveFloat = 3600
    cpu: PositiveFloat | tuple[PositiveFloat, PositiveFloat] | None = None
    memory: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    """MiB. Like `cpu`, a request or else a request and a limit."""
    runtime: Literal["gvisor", "vm"] | None = None
    gpu: str | None = None
    region: str | list[str] | None = None
    cloud: str | None = None
    cidr_allowlist: list[str] | None = None
    secrets: list[str] = Field(default_factory=list)
    registry_secret: str | None = None
    add_python: str | None = None
    entrypoint: list[str] = Field(default_factory=_KEEP_ALIVE.copy)
    tags: dict[str, str] = Field(default_factory=lambda: {"app": "mimoagent"})
    verbose: bool = False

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
