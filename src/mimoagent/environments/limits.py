"""The types of the config keys that limit a sandbox on this machine."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, PositiveFloat

from mimoagent.config.sizes import size_in_bytes
from mimoagent.environments.spec import SandboxSpec

_LEAST_MEMORY = 6 << 20
CPU_PERIOD = 100_000


def _read_millicores(value: object) -> object:
    return float(value[:-1]) / 1000 if isinstance(value, str) and value.endswith("m") else value


def _check_memory(value: str) -> str:
    if size_in_bytes(value) < _LEAST_MEMORY:
        raise ValueError("must be at least 6m, with a unit, as in 512m or 8Gi")
    return value


Cpus = Annotated[PositiveFloat, BeforeValidator(_read_millicores)]
Memory = Annotated[str, AfterValidator(_check_memory)]


def cpu_quota(cpus: float) -> int:
    """Unlike Docker's --cpus, a quota may exceed what the machine has."""
    return max(round(cpus * CPU_PERIOD), 1000)


def memory_bytes(spec: SandboxSpec, configured: str | None) -> int:
    """The task's limit or else the config's, and 0 for none."""
    return (spec.memory_mb or 0) << 20 or size_in_bytes(configured or "0")
