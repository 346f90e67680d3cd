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
    """By default `$KUBECONFIG`, else `~/.kube/config`, else the pod's own service account. The context that
    is current at the start is used."""
    namespace: str = Field(
        default_factory=lambda: os.environ.get("K8S_NAMESPACE") or "default",
        pattern=r"^[a-z0-9]([a-z0-9-]*[a-z0-9])?$",
        validate_default=True,
    )
    """Where the pods run, by default `$K8S_NAMESPACE`. The context's namespace is not used."""
    skip_precheck: bool = False
    """Does not check the cluster and our rights before a run."""

    cpu_request: _Cores = "0.5"
    """Cores to reserve, as in `2` or `500m`. A request above its limit is lowered to it."""
    cpu_limit: _Cores = "4"
    """The most cores. 0 is no limit."""
    memory_request: _Size = "1Gi"
    """Memory to reserve. Docker's `512m` and `8g` mean what they do there."""
    memory_limit: _Size = "8Gi"
    """The most memory."""
    disk_limit: _Size | None = None
    """Ephemeral storage, as request and limit. Without it, an agent that fills the node's disk gets a rerun
    and not a 0."""

    labels: _TextMap = Field(default_factory=lambda: {"app": "mimoagent"})
    """The pod's labels, cut down to what Kubernetes allows. The run's id is added as `mimoagent-run`."""
    annotations: _TextMap = Field(default_factory=dict)
    """The pod's annotations. `karpenter.sh/do-not-disrupt` is `true` unless you set it."""
    node_selector: _TextMap = Field(default_factory=dict)
    """The pod's node selector."""
    tolerations: list[dict[str, Any]] = Field(default_factory=list)
    """The pod's tolerations."""
    image_pull_secrets: list[str] = Field(default_factory=list)
    """The names of secrets for private registries."""
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    """When the node pulls the image."""
    host_network: bool = False
    """Puts the pod on the node's network."""
    capabilities: list[str] = Field(default_factory=list)
    """Linux capabilities to add to the runtime's."""
    pod_spec: dict[str, Any] = Field(default_factory=dict)
    """Further fields of the pod's spec, such as `runtimeClassName`. A field that we set is not changed, and
    gets a warning."""

    exec_user: str | None = None
    """Who runs the agent's commands, unless the task names a user. Set-up and grading are not affected, so
    the image must let that user write where it has to."""
    max_exec_budget: NonNegativeFloat = 0
    """Seconds that the agent's commands may take in all; 0 is no limit. The next command after that ends the
    agent, and its work is graded. A coding CLI's turn is one command."""
    network_probe: list[_Address] | None = None
    """The `HOST:PORT` addresses that a pod with `block_network` must fail to reach, by default the API
    server's service. An empty list turns the check off."""

    pods_per_second: PositiveFloat = 20
    """The pace at which one process creates pods."""
    schedule_timeout: _Duration = 1800
    """Seconds to wait for room in a quota, and again for a node."""
    pull_timeout: _Duration = 3600
    """Seconds from getting a node to running. After a failed pull the kubelet's retries get two minutes, or
    all of this time if they meet a rate limit."""
    pod_timeout: _Duration = 86400
    """The pod's deadline, in seconds or as in `90m`. Passing it gives a rerun, so keep it well above
    `agent.time_limit` plus set-up and grading."""
