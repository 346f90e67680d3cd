"""The pod that a config and a task ask for."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mimoagent.environments.kubernetes.config import KubernetesConfig, Routing, millicores, size_in_bytes
from mimoagent.environments.owner import OWNER_LABEL, owner_of
from mimoagent.environments.spec import SandboxSpec

CONTAINER = "main"
BLOCKED_LABEL = "mimoagent-block-network"
_GPU = "nvidia.com/gpu"
# Clusters commonly taint their GPU nodes, to keep other pods off them.
_GPU_TOLERATION = {"key": _GPU, "operator": "Exists", "effect": "NoSchedule"}
# The runtime's own /dev/shm holds 64 MiB, too little for browsers and data loaders.
_SHARED_MEMORY = {"name": "mimoagent-shm", "emptyDir": {"medium": "Memory", "sizeLimit": "1Gi"}}
# Karpenter would otherwise evict a running rollout to save a node.
_ANNOTATIONS = {"karpenter.sh/do-not-disrupt": "true"}
# Stopping the agent's processes, reading a pod's end and keeping the cluster's token out depend on these.
_SAFEGUARDS = {
    "restartPolicy": "Never",
    "automountServiceAccountToken": False,
    "hostPID": False,
    "shareProcessNamespace": False,
}


@dataclass(frozen=True, slots=True)
class ImageUser:
    uid: int
    gid: int
    home: str


def describe_pod(
    config: KubernetesConfig, spec: SandboxSpec, argv: Sequence[str], image_user: ImageUser | None
) -> dict[str, Any]:
    """With an `image_user` other than root the pod runs as root, and each exec changes user."""
    labels = {key: label_value(value) for key, value in {**config.labels, **spec.labels}.items()}
    if config.block_network or spec.block_network:
        labels[BLOCKED_LABEL] = "true"
    container: dict[str, Any] = {
        "name": CONTAINER,
        "image": config.image_for(spec),
        "imagePullPolicy": config.image_pull_policy,
        "command": list(map(_literal, argv)),
        "resources": _resources(config, spec),
        "volumeMounts": [{"name": _SHARED_MEMORY["name"], "mountPath": "/dev/shm"}],
        "securityContext": {"capabilities": {"add": config.capabilities}},
    }
    if image_user and image_user.uid:
        container["securityContext"] |= {"runAsUser": 0, "runAsGroup": 0}
        container["env"] = [{"name": "HOME", "value": _literal(image_user.home)}]
    routed = Routing.model_validate(spec.routing).node_selector
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "labels": labels,
            "annotations": {**_ANNOTATIONS, **config.annotations, OWNER_LABEL: owner_of(os.getpid())},
        },
        "spec": {
            **config.pod_spec,
            **_SAFEGUARDS,
            "containers": [container],
            "volumes": [*config.pod_spec.get("volumes", ()), _SHARED_MEMORY],
            "activeDeadlineSeconds": config.pod_timeout,
            "terminationGracePeriodSeconds": 1,
            "enableServiceLinks": False,
            "hostNetwork": config.host_network,
            "nodeSelector": {**config.node_selector, **routed},
            "tolerations": [*config.tolerations, *([_GPU_TOLERATION] if spec.gpus else [])],
            "imagePullSecrets": [{"name": name} for name in config.image_pull_secrets],
        },
    }


def undone_safeguards(asked: dict[str, Any], admitted: dict[str, Any]) -> list[str]:
    """The fields that we rely on and that the cluster's admission hooks have changed."""
    blocked = BLOCKED_LABEL in asked["metadata"]["labels"]
    fields = [*_SAFEGUARDS, "hostNetwork"] if blocked else _SAFEGUARDS
    undone = [name for name in fields if admitted["spec"].get(name, False) != asked["spec"][name]]
    if blocked and admitted["metadata"].get("labels", {}).get(BLOCKED_LABEL) != "true":
        undone.append(f"the label {BLOCKED_LABEL}")
    return undone


def _resources(config: KubernetesConfig, spec: SandboxSpec) -> dict[str, dict[str, str]]:
    """The scheduler goes by requests alone, so a task's own amount is both its request and its limit.

    A request above its limit would be refused, so it is lowered. A limit of 0 is none.
    """
    cpu = max(round(spec.cpus * 1000), 1) if spec.cpus else 0
    memory, disk = (spec.memory_mb or 0) << 20, size_in_bytes(config.disk_limit or "0")
    limits, requests = {}, {}
    for name, request, limit, unit in [
        ("cpu", cpu or millicores(config.cpu_request), cpu or millicores(config.cpu_limit), "m"),
        (
            "memory",
            memory or size_in_bytes(config.memory_request),
            memory or size_in_bytes(config.memory_limit),
            "",
        ),
        ("ephemeral-storage", disk, disk, ""),
        (_GPU, spec.gpus, spec.gpus, ""),
    ]:
        if limit:
            limits[name] = f"{limit}{unit}"
        if limit or request:
            requests[name] = f"{min(request, limit or request)}{unit}"
    return {"limits": limits, "requests": requests}


def label_value(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "-", text).lstrip("_.-")[:63].rstrip("_.-")


def _literal(text: str) -> str:
    """Escapes text for a pod's command, in which the kubelet expands `$(NAME)` and reads `$$` as `$`."""
    return text.replace("$", "$$")
