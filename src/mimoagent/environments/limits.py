"""The types of the config keys that limit a sandbox on this machine."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, PositiveFloat

from mimoagent.config.sizes import size_in_bytes

_LEAST_MEMORY = 6 << 20


def _read_millicores(value: object) -> object:
    return float(value[:-1]) / 1000 if isinstance(value, str) and value.endswith("m") else value


def _check_memory(value: str) -> str:
    if size_in_bytes(value) < _LEAST_MEMORY:
        raise ValueError("must be at least 6m, with a unit, as in 512m or 8Gi")
    return value


Cpus = Annotated[PositiveFloat, BeforeValidator(_read_millicores)]
Memory = Annotated[str, AfterValidator(_check_memory)]
