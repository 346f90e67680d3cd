"""For `mimoagent doctor` and `mimoagent gc`, and the start of a run."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable
from datetime import UTC, datetime

from mimoagent.environments.base import RUN_LABEL
from mimoagent.environments.kubernetes.api import Json, RefusalError
from mimoagent.environments.kubernetes.cluster import CLIENT_LABEL, Cluster
from mimoagent.environments.kubernetes.config import KubernetesConfig
from mimoagent.environments.kubernetes.credentials import WAY_OUT
from mimoagent.environments.kubernetes.manifest import label_value
from mimoagent.environments.kubernetes.pod import delete_pod
from mimoagent.environments.owner import OWNER_LABEL, is_dead
from mimoagent.environments.spec import Leftover
from mimoagent.errors import InfraError

_PATIENCE = 3
_DELETIONS_AT_ONCE = 20
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_NEEDED = [
    *((verb, "pods") for verb in ("create", "get", "list", "watch", "delete")),
    *((verb, "pods/exec") for verb in ("create", "get")),
]


async def check_access(config: KubernetesConfig) -> None:
    async def is_allowed(verb: str, what: str) -> bool:
        resource, _, subresource = what.partition("/")
        asked = {
            "group": "networking.k8s.io" if resource == "networkpolicies" else "",
            "namespace": config.namespace,
            "verb": verb,
            "resource": resource,
            "subresource": subresource,
        }
        review = {"spec": {"resourceAttributes": asked}}
        answer = await cluster.persist(lambda: cluster.api.call("POST", _REVIEWS, review), _PATIENCE)
        return bool(answer["status"]["allowed"])

    needed = [*_NEEDED, ("create", "networkpolicies")] if config.block_network else _NEEDED
    async with _cluster(config) as cluster:
        denied = [f"{verb} {what}" for verb, what in needed if not await is_allowed(verb, what)]
    if denied:
        raise InfraError(
            f"in the namespace {config.namespace} we may not: {', '.join(denied)}. "
            "Set environment.namespace, or have the role in deploy/kubernetes-rbac.yaml granted.",
            cause="engine_refused",
            fatal=True,
        )


async def find_leftovers(config: KubernetesConfig, run: str | None = None) -> list[Leftover]:
    """The pods of `run`, or else of all dead owners."""
    found: dict[str, Leftover] = {}

    def take(pod: Json) -> None:
        name, labels = pod["metadata"]["name"], pod["metadata"]["labels"]
        ours = name.startswith("mimoagent-") and "deletionTimestamp" not in pod["metadata"]
        if ours and (run or _is_left(pod)):
            found[name] = Leftover(name, name, labels.get(RUN_LABEL))

    selector = f"{CLIENT_LABEL},{RUN_LABEL}={label_value(run)}" if run else CLIENT_LABEL
    async with _cluster(config) as cluster:
        await cluster.persist(lambda: cluster.list_pods(selector, take), _PATIENCE)
    return list(found.values())


async def remove_leftovers(config: KubernetesConfig, leftovers: Iterable[Leftover]) -> None:
    if not (names := [leftover.id for leftover in leftovers]):
        return

    async def remove_some() -> None:
        while names:
            try:
                await delete_pod(cluster, names.pop())
            except RefusalError as refusal:
                if refusal.status != 404:
                    raise

    async with _cluster(config) as cluster:
        workers = (remove_some() for _ in range(_DELETIONS_AT_ONCE))
        for error in await asyncio.gather(*workers, return_exceptions=True):
            if error:
                raise error


def _is_left(pod: Json) -> bool:
    """Whether a pod is a leftover.

    An owner on another machine cannot be asked, but its pods end when their leases do.
    """
    metadata = pod["metadata"]
    age = datetime.now(UTC) - datetime.fromisoformat(metadata["creationTimestamp"])
    never_ran = pod["status"].get("phase") == "Pending"
    return (
        pod["status"].get("phase") in ("Succeeded", "Failed")
        or (never_ran and age.total_seconds() > pod["spec"].get("activeDeadlineSeconds", float("inf")))
        # Machines that share a cluster may be clones, or containers with one name.
        or is_dead(metadata.get("annotations", {}).get(OWNER_LABEL, ""), trust_name=False)
    )


@contextlib.asynccontextmanager
async def _cluster(config: KubernetesConfig) -> AsyncIterator[Cluster]:
    async with Cluster.use(config.kubeconfig, config.namespace) as cluster:
        try:
            yield cluster
        except RefusalError as refusal:
            message = f"the Kubernetes API at {cluster.api.host} refuses us: {refusal}"
            raise InfraError(message, cause="engine_refused", fatal=True) from None
        except InfraError as error:
            raise InfraError(f"{error}. {WAY_OUT}", cause=error.cause, fatal=error.fatal) from None
