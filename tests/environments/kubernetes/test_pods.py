"""What a pod looks like, who runs in it, and what we need to be allowed."""

import asyncio
from pathlib import Path

import pytest
import yaml

from mimoagent.environments.kubernetes import KubernetesEnvironment
from mimoagent.environments.kubernetes.api import Api
from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import InfraError
from tests.environments.backends import eventually
from tests.support import cluster
from tests.support.engines import ROOT


async def test_the_keys_reach_the_pod_and_no_secret_does(space, monkeypatch):
    monkeypatch.setenv("PASSED_ON", "a-private-value")
    keys = {
        "labels": {"team": "_rl/évals 1!"},
        "annotations": {"note": "any text"},
        "node_selector": {"kubernetes.io/os": "linux", "kubernetes.io/hostname": "elsewhere"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "image_pull_secrets": ["registry"],
        "capabilities": ["SYS_PTRACE"],
        "memory_request": "1Gi",
        "pod_timeout": "2h",
        "pod_spec": {"hostname": "box", "automountServiceAccountToken": True},
        "forward_env": ["PASSED_ON"],
    }
    spec = SandboxSpec(
        cpus=0.25, memory_mb=64, routing={"node_selector": {"kubernetes.io/hostname": "testbed"}}
    )
    async with space.sandbox(spec, **keys) as sandbox:
        [pod] = await space.pods()
        seen = await sandbox.execute("pwd; hostname; echo $PASSED_ON; ls /var/run/secrets 2>/dev/null")
    assert seen.output == "/testbed\nbox\na-private-value\n"
    assert "a-private-value" not in str(pod)
    assert pod["metadata"]["labels"]["team"] == "rl--vals-1"
    assert pod["metadata"]["annotations"]["note"] == "any text"
    assert pod["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true"
    assert pod["spec"]["nodeSelector"] == {"kubernetes.io/os": "linux", "kubernetes.io/hostname": "testbed"}
    assert keys["tolerations"][0] in pod["spec"]["tolerations"]
    assert pod["spec"]["imagePullSecrets"] == [{"name": "registry"}]
    assert pod["spec"]["activeDeadlineSeconds"] == 7200
    [container] = pod["spec"]["containers"]
    assert container["securityContext"] == {"capabilities": {"add": ["SYS_PTRACE"]}}
    assert container["resources"] == {
        "limits": {"cpu": "250m", "memory": "67108864"},
        "requests": {"cpu": "250m", "memory": "67108864"},
    }


async def test_shared_memory_holds_more_than_the_runtimes_64_mib(space):
    async with space.sandbox() as sandbox:
        assert (await sandbox.execute("head -c 70000000 /dev/zero >/dev/shm/large")).ok


async def test_an_images_own_user_holds_and_root_is_still_at_hand(space):
    who = 'printf "%s %s" "$(id -u)" "$HOME"'
    async with space.sandbox(image="testbed/nobody") as sandbox:
        assert (await sandbox.execute(f"touch mine && {who}")).output == "65534 /tmp/home-65534"
        assert (await sandbox.execute(who, user="root")).output == "0 /root"
        await sandbox.execute("sleep 600 &", user="root")
        assert await sandbox.stop_processes() == 1
        assert len(await space.pods()) == 1


async def test_a_start_that_is_cancelled_leaves_no_pod(space):
    async def start():
        async with space.sandbox():
            await asyncio.Event().wait()

    starting = asyncio.create_task(start())
    await eventually(space.pods)
    starting.cancel()
    await asyncio.wait([starting])
    assert await space.pods() == []


async def test_creation_is_paced_and_one_watch_serves_all(space, monkeypatch):
    requests, call, watch = [], Api.call, Api.watch
    now = asyncio.get_running_loop().time
    monkeypatch.setattr(Api, "call", lambda *a, **k: requests.append((a[1], now())) or call(*a, **k))
    monkeypatch.setattr(Api, "watch", lambda *a: requests.append(("WATCH", now())) or watch(*a))

    async def use():
        async with space.sandbox(pods_per_second=4):
            pass

    began = now()
    await asyncio.gather(*(use() for _ in range(3)))
    assert sorted(method for method, _ in requests) == ["DELETE"] * 3 + ["GET"] + ["POST"] * 3 + ["WATCH"]
    assert [at - began for method, at in requests if method == "POST"][-1] >= 0.49


async def test_the_rbac_manifest_is_enough_and_its_lack_is_explained(space, tmp_path):
    account, *grants = yaml.safe_load_all((ROOT / "deploy/kubernetes-rbac.yaml").read_text())
    await space.call("POST", "serviceaccounts", account)
    token = (await space.call("POST", "serviceaccounts/mimoagent/token", {"spec": {}}))["status"]["token"]
    kubeconfig = cluster.edited_kubeconfig(tmp_path / "config", user={"token": token})
    spec = SandboxSpec(labels={"mimoagent-run": "ours"})
    sandbox = space.sandbox(spec, kubeconfig=kubeconfig, block_network=True, network_probe=[])
    with pytest.raises(
        InfraError, match=r"may not: create pods, .*networkpolicies.*kubernetes-rbac\.yaml"
    ) as caught:
        await KubernetesEnvironment.check_engine(sandbox.config)
    assert caught.value.fatal

    for grant in grants:
        path = f"/apis/{grant['apiVersion']}/namespaces/{space.name}/{grant['kind'].lower()}s"
        await space.api.call("POST", path, grant)

    async def is_granted():
        return not (
            await asyncio.gather(KubernetesEnvironment.check_engine(sandbox.config), return_exceptions=True)
        )[0]

    await eventually(is_granted)
    async with sandbox:
        assert (await sandbox.execute("echo ran")).data == b"ran\n"
        await sandbox.renew_lease()
        assert await KubernetesEnvironment.sandboxes_of(sandbox.config, "another") == []
        found = await KubernetesEnvironment.sandboxes_of(sandbox.config, "ours")
        assert [each.name for each in found] == [sandbox.pod_name]
    assert await space.pods() == []


async def test_a_token_that_has_expired_is_read_again(space, tmp_path, monkeypatch):
    monkeypatch.setattr("mimoagent.environments.kubernetes.api._RELOAD_INTERVAL", 0)
    token = (await space.call("POST", "serviceaccounts/default/token", {"spec": {}}))["status"]["token"]
    api = await Api.connect(cluster.edited_kubeconfig(tmp_path / "config", user={"token": "stale"}))
    cluster.edited_kubeconfig(tmp_path / "config", user={"token": token})
    assert await user_of(api) == f"system:serviceaccount:{space.name}:default"


async def test_in_a_pod_its_service_account_is_used(space, tmp_path, monkeypatch):
    token = (await space.call("POST", "serviceaccounts/default/token", {"spec": {}}))["status"]["token"]
    (tmp_path / "token").write_text(token)
    node = yaml.safe_load(Path(cluster.kubeconfig()).read_text())["clusters"][0]["cluster"]
    loader = "kubernetes_asyncio.config.incluster_config"
    monkeypatch.setattr(f"{loader}.SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(f"{loader}.SERVICE_CERT_FILENAME", node["certificate-authority"])
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", node["server"].rpartition(":")[2])
    assert await user_of(await Api.connect(None)) == f"system:serviceaccount:{space.name}:default"


async def user_of(api):
    try:
        review = await api.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    finally:
        await api.close()
    return review["status"]["userInfo"]["username"]


async def test_a_missing_namespace_stops_the_run():
    with pytest.raises(InfraError, match='"absent" not found') as caught:
        async with cluster.sandbox(namespace="absent"):
            pass
    assert caught.value.fatal
