"""`block_network`: a NetworkPolicy, and a check from inside, since a cluster may accept one and ignore it."""

import asyncio
from shlex import quote

from mimoagent import clock
from mimoagent.environments.base import Environment
from mimoagent.environments.kubernetes.api import RefusalError
from mimoagent.environments.kubernetes.cluster import Cluster
from mimoagent.environments.kubernetes.manifest import BLOCKED_LABEL
from mimoagent.errors import InfraError

ENFORCEMENT_LAG = 15
_DENY_ALL = {"podSelector": {"matchLabels": {BLOCKED_LABEL: "true"}}, "policyTypes": ["Ingress", "Egress"]}
_API_SERVICE = '"$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT"'
_NO_TOOL = 3
# Only a connection that succeeds proves anything: a policy may refuse one or let it hang.
_PROBE = f"""command -v timeout >/dev/null || exit {_NO_TOOL}
for address; do
    host=${{address%:*}} port=${{address##*:}}
    if command -v bash >/dev/null; then timeout 2 bash -c ': </dev/tcp/$0/$1' "$host" "$port"
    elif command -v nc >/dev/null; then
        timeout 2 nc -z "$host" "$port" || timeout 2 nc "$host" "$port" -e true
    else exit {_NO_TOOL}; fi >/dev/null 2>&1 && echo "$address"
done; :"""


async def ensure_policy(cluster: Cluster, patience: float) -> None:
    """One policy serves all runs in a namespace, and stays: another's pods may depend on it."""
    if cluster.has_network_policy:
        return
    path = f"/apis/networking.k8s.io/v1/namespaces/{cluster.namespace}/networkpolicies"

    async def create_or_read() -> object:
        try:
            policy = await cluster.api.call(
                "POST", path, {"metadata": {"name": BLOCKED_LABEL}, "spec": _DENY_ALL}
            )
        except RefusalError as refusal:
            if refusal.reason != "AlreadyExists":
                raise
            policy = await cluster.api.call("GET", f"{path}/{BLOCKED_LABEL}")
        return policy["spec"]

    try:
        policy = await cluster.persist(create_or_read, patience)
    except RefusalError as refusal:
        raise _not_blocked(f"no NetworkPolicy can be made: {refusal}") from None
    if policy != _DENY_ALL:
        raise _not_blocked(f"the NetworkPolicy {BLOCKED_LABEL} has been changed; delete it")
    cluster.has_network_policy = True


async def check_blocked(environment: Environment, addresses: list[str] | None) -> None:
    if addresses == []:
        return
    script = f"set -- {' '.join(map(quote, addresses)) if addresses else _API_SERVICE}\n{_PROBE}"
    deadline = clock.now() + ENFORCEMENT_LAG
    while (result := await environment.execute(script, timeout=60 + 4 * len(addresses or []))).ok:
        if not (reached := result.output.split()):
            return
        if clock.now() >= deadline:
            raise _not_blocked(
                f"the pod still reaches {', '.join(reached)}. Either the cluster's network plugin enforces "
                "no NetworkPolicy, or another policy allows that traffic"
            )
        await asyncio.sleep(1)
    if result.returncode == _NO_TOOL:
        raise _not_blocked(
            "the check needs timeout and either bash or nc in the image; if you know that the cluster "
            "enforces NetworkPolicies, set environment.network_probe to []"
        )
    raise _not_blocked(f"the check from inside the pod failed: {result.output.strip() or result.reason}")


def _not_blocked(why: str) -> InfraError:
    return InfraError(f"the network cannot be blocked: {why}", cause="network_not_blocked")
