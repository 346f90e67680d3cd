"""The keys of the `kubernetes` backend, and those of a row's `routing`."""

import os
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from mimoagent.config.block import Block
from mimoagent.environments.remote import RemoteConfig

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_SIZE_UNITS = {
    "": 1,
    **{unit: 1000**power for power, unit in enumerate("kMGT", 1)},
    **{f"{unit}i": 1024**power for power, unit in enumerate("KMGT", 1)},
    # As Docker reads them. To Kubernetes, 512m is half a byte.
    **{unit: 1024**power for power, unit in enumerate("mgt", 2)},
}
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def _amount(text: str, units: dict[str, int], examples: str) -> int:
    match = re.fullmatch(rf"{_NUMBER} ?([A-Za-z]*)", text.strip())
    if not match or match[2] not in units:
        raise ValueError(f"is not an amount such as {examples}")
    return round(float(match[1]) * units[match[2]])


def millicores(text: str) -> int:
    return _amount(text, {"": 1000, "m": 1}, "2 or 500m")


def size_in_bytes(text: str) -> int:
    return _amount(text, _SIZE_UNITS, "512Mi or 8Gi")


def _checked_cores(text: str) -> str:
    millicores(text)
    return text


def _checked_size(text: str) -> str:
    size_in_bytes(text)
    return text


def _seconds(value: object) -> object:
    return _amount(value, _SECONDS, "7200, 90m or 2h") if isinstance(value, str) else value


def _as_text(values: object) -> object:
    """YAML reads `true` as a boolean, and Parquet fills the keys that a row lacks with null."""
    if not isinstance(values, dict):
        return values
    present = {key: value for key, value in values.items() if value is not None}
    return {key: str(value).lower() if isinstance(value, bool) else value for key, value in present.items()}


_Cores = Annotated[str, AfterValidator(_checked_cores)]
_Size = Annotated[str, AfterValidator(_checked_size)]
_Duration = Annotated[PositiveInt, BeforeValidator(_seconds)]
_TextMap = Annotated[dict[str, str], BeforeValidator(_as_text)]
_Address = Annotated[str, Field(pattern=r"^[A-Za-z0-9:][A-Za-z0-9.:-]*:\d{1,5}$")]


class Routing(Block):
    kubeconfig: str | None = None
    node_selector: _TextMap = Field(default_factory=dict)


class KubernetesConfig(RemoteConfig):
    environment_class: str = "kubernetes"
    kubeconfig: str | None = None
    namespace: str = Field(
        default_factory=lambda: os.environ.get("K8S_NAMESPACE") or "default",
        pattern=r"^[a-z0-9]([a-z0-9-]*[a-z0-9])?$",
        validate_default=True,
    )
    skip_precheck: bool = False

    cpu_request: _Cores = "0.5"
    cpu_limit: _Cores = "4"
    memory_request: _Size = "1Gi"
    memory_limit: _Size = "8Gi"
    disk_limit: _Size | None = None

    labels: _TextMap = Field(default_factory=lambda: {"app": "mimoagent"})
    annotations: _TextMap = Field(default_factory=dict)
    node_selector: _TextMap = Field(default_factory=dict)
    tolerations: list[dict[str, Any]] = Field(default_factory=list)
    image_pull_secrets: list[str] = Field(default_factory=list)
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    host_network: bool = False
    capabilities: list[str] = Field(default_factory=list)
    pod_spec: dict[str, Any] = Field(default_factory=dict)
    """Further fields of the pod's spec, such as `runtimeClassName`."""

    exec_user: str | None = None
    max_exec_budget: NonNegativeFloat = 0
    network_probe: list[_Address] | None = None
    """What a pod with `block_network` must fail to reach. None is the API server's service."""

    pods_per_second: PositiveFloat = 20
    schedule_timeout: _Duration = 1800
    pull_timeout: _Duration = 3600
    pod_timeout: _Duration = 86400
