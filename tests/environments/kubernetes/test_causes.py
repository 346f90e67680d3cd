"""Each way in which a pod fails has its own cause, and is laid at the right door."""

import asyncio
import contextlib
import time

import pytest

from mimoagent.environments.kubernetes import network, pod
from mimoagent.environments.kubernetes.api import Api
from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import InfraError, SandboxWreckedError
from tests.environments.backends import eventually, wait_for_file

POLICIES = "/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies"
THROTTLING_REGISTRY = """
import http.server, json
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(429)
        self.end_headers()
        error = {"code": "TOOMANYREQUESTS", "message": "You have reached your pull rate limit."}
        self.wfile.write(json.dumps({"errors": [error]}).encode())
    do_HEAD = do_GET
server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, file=open("port", "w"), flush=True)
server.serve_forever()
"""


@pytest.mark.parametrize(
    ("keys", "cause", "words"),
    [
        ({"image": "testbed/absent"}, "image_pull_failed", "ErrImageNeverPull"),
        # The node has a loopback of its own, on which no registry listens.
        ({"image": "127.0.0.1:1/a", "image_pull_policy": "Always"}, "image_pull_failed", "127.0.0.1:1/a"),
        ({"node_selector": {"pool": "none"}, "schedule_timeout": 9}, "pod_unschedulable", "selector"),
        ({"tolerations": [{"operator": "Nonsense"}]}, "pod_refused", "Nonsense"),
    ],
)
async def test_a_pod_that_cannot_start(space, monkeypatch, keys, cause, words):
    monkeypatch.setattr(pod, "PULL_RETRIES", 1)
    with pytest.raises(InfraError, match=words) as caught:
        async with space.sandbox(**keys):
            pass
    assert (caught.value.cause, caught.value.fatal) == (cause, False)
    assert await space.pods() == []


async def test_a_registrys_rate_limit_is_waited_for_and_then_stops_the_run(space, monkeypatch, caplog):
    monkeypatch.setattr(pod, "PULL_RETRIES", 0)
    async with space.sandbox(image="testbed/debian", host_network=True) as host:
        await host.write_file("registry.py", THROTTLING_REGISTRY.encode())
        await host.execute("python3 registry.py >/dev/null 2>&1 &")
        image = f"127.0.0.1:{int(await wait_for_file(host, 'port'))}/a"
        with pytest.raises(InfraError, match=r"429 Too Many Requests.*image_pull_secrets") as caught:
            async with space.sandbox(image=image, image_pull_policy="Always", pull_timeout=20):
                pass
    assert (caught.value.cause, caught.value.fatal) == ("pull_rate_limited", True)
    assert "so pods wait" in caplog.text


@pytest.mark.parametrize("field", ["shareProcessNamespace", "hostNetwork", "labels"])
async def test_a_pod_that_admission_has_loosened_is_refused(space, monkeypatch, field):
    async def through_a_hook(api, method, path, body=None, query=(), call=Api.call):
        if method == "POST" and path.endswith("/pods"):
            labels = {**body["metadata"]["labels"], "mimoagent-block-network": "false"}
            part, value = ("metadata", labels) if field == "labels" else ("spec", True)
            body = {**body, part: {**body[part], field: value}}
        return await call(api, method, path, body, query)

    monkeypatch.setattr(Api, "call", through_a_hook)
    with pytest.raises(InfraError, match=f"changes (the )?{field.removesuffix('s')}") as caught:
        async with space.sandbox(block_network=True, network_probe=[]):
            pass
    assert caught.value.fatal
    assert await space.pods() == []


async def test_a_block_that_cannot_be_checked_is_refused(space):
    async with space.sandbox(image="testbed/debian") as sandbox:
        await sandbox.execute("rm /usr/bin/timeout")
        with pytest.raises(InfraError, match=r"network_probe to \[\]"):
            await network.check_blocked(sandbox, None)


async def test_a_standstill_of_the_owner_does_not_use_up_the_exec_budget(space):
    async with space.sandbox(max_exec_budget=3) as sandbox:
        with sandbox.agent_at_work():
            asyncio.get_running_loop().call_soon(time.sleep, 4)
            await sandbox.execute("true")
            assert (await sandbox.execute("true")).ok


async def test_a_full_quota_is_waited_out_but_not_for_ever(space):
    async def is_counted():
        return (await space.call("GET", "resourcequotas/one"))["status"].get("used") == {"pods": "1"}

    async def second():
        async with space.sandbox() as sandbox:
            return (await sandbox.execute("echo ran")).data

    await space.call("POST", "resourcequotas", {"metadata": {"name": "one"}, "spec": {"hard": {"pods": "1"}}})
    async with space.sandbox():
        await eventually(is_counted)
        waiting = asyncio.create_task(second())
        with pytest.raises(InfraError, match="exceeded quota") as caught:
            async with space.sandbox(schedule_timeout=1):
                pass
        assert caught.value.cause == "quota_exceeded"
        assert not waiting.done()
    assert await waiting == b"ran\n"


async def test_an_eviction_is_not_the_agents_doing(space):
    async with space.sandbox() as sandbox:
        command = asyncio.create_task(sandbox.execute("sleep 600", timeout=600))
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": sandbox.pod_name}}
        await space.call("POST", f"pods/{sandbox.pod_name}/eviction", eviction)
        with pytest.raises(InfraError, match="EvictionByEvictionAPI") as caught:
            await command
    assert caught.value.cause == "pod_evicted"


@pytest.mark.parametrize(
    ("gates", "cause"), [([], "sandbox_wrecked"), ([{"conditionType": "shut"}], "sandbox_lost")]
)
async def test_shells_that_hang_are_a_wreck_if_the_node_vouches_for_the_pod(space, monkeypatch, gates, cause):
    monkeypatch.setattr(pod, "STATUS_LAG", 0)
    # A gate keeps the pod from being ready, as the loss of its node would.
    async with space.sandbox(pod_spec={"readinessGates": gates}) as sandbox:
        await sandbox.write_file("/bin/sh", b"#!/bin/ash\nsleep 600\n", mode=0o755, replace=True)
        monkeypatch.setattr("mimoagent.environments.remote.scripts._SILENCE", 1)
        with pytest.raises((SandboxWreckedError, InfraError), match="no answer in 1 s") as caught:
            await sandbox.execute("true", timeout=0.2)
    assert caught.value.cause == cause


async def test_the_deadline(space):
    async def bring_it_forward():  # a short one from the outset could fall within a slow start
        [record] = await space.pods()
        record["spec"]["activeDeadlineSeconds"] = 1
        with contextlib.suppress(ConnectionError):  # the record has changed meanwhile
            return await space.call("PUT", f"pods/{sandbox.pod_name}", record)

    async with space.sandbox() as sandbox:
        await eventually(bring_it_forward)
        with pytest.raises(InfraError, match="pod_timeout") as caught:
            await sandbox.execute("sleep 600", timeout=600)
    assert caught.value.cause == "pod_deadline"


async def test_running_out_of_memory_is_the_agents_doing(space):
    # With cgroup v2 the whole container is killed. With v1 it ends only if its first process is picked.
    hog = "echo 1000 >/proc/1/oom_score_adj; for p in /proc/[0-9]*; do echo 1000 >$p/oom_score_adj; done; "
    hog += "while :; do cat /dev/zero >>/dev/shm/fill; done"
    async with space.sandbox(SandboxSpec(memory_mb=32)) as sandbox:
        with pytest.raises(SandboxWreckedError) as caught:
            for _ in range(20):
                await sandbox.execute(hog, timeout=60)
    assert caught.value.cause == "out_of_memory"


async def test_running_out_of_disk_is_the_agents_doing(space):
    async with space.sandbox(disk_limit="5Mi") as sandbox:
        with pytest.raises(SandboxWreckedError) as caught:
            await sandbox.execute("head -c 20000000 /dev/zero >fill; sleep 600", timeout=200)
    assert caught.value.cause == "out_of_disk"


@pytest.mark.parametrize("image", ["testbed/busybox", "testbed/debian"])
async def test_a_policy_that_nothing_enforces_fails_the_set_up(space, monkeypatch, image):
    monkeypatch.setattr(network, "ENFORCEMENT_LAG", 0)
    with pytest.raises(InfraError, match=r"still reaches 10\.202\.0\.1:443") as caught:
        async with space.sandbox(SandboxSpec(block_network=True), image=image):
            pass
    assert caught.value.cause == "network_not_blocked"


async def test_the_policy_selects_blocked_pods_alone(space):
    unreachable = ["10.202.0.1:1"]  # a closed port of the test node
    async with space.sandbox(block_network=True, network_probe=unreachable) as blocked, space.sandbox():
        [policy] = (await space.api.call("GET", POLICIES.format(space.name)))["items"]
        selector = policy["spec"].pop("podSelector")["matchLabels"]
        assert policy["spec"] == {"policyTypes": ["Ingress", "Egress"]}
        pods = [each["metadata"] for each in await space.pods()]
        assert [each["name"] for each in pods if selector.items() <= each["labels"].items()] == [
            blocked.pod_name
        ]


async def test_a_policy_that_was_loosened_is_refused(space):
    loose = {"metadata": {"name": "mimoagent-block-network"}, "spec": {"podSelector": {}, "egress": [{}]}}
    await space.api.call("POST", POLICIES.format(space.name), loose)
    with pytest.raises(InfraError, match="has been changed"):
        async with space.sandbox(block_network=True):
            pass
