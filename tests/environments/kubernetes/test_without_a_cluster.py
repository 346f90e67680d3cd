import os
import socket
from pathlib import Path

import pytest

from mimoagent import load_config
from mimoagent.environments.kubernetes import KubernetesConfig, KubernetesEnvironment, upkeep
from mimoagent.environments.kubernetes.manifest import describe_pod
from mimoagent.environments.kubernetes.status import read_status
from mimoagent.environments.owner import OWNER_LABEL, owner_of
from mimoagent.environments.spec import ImageBuild, SandboxSpec
from mimoagent.errors import InfraError, InputError
from mimoagent.testing import ScriptedModel
from tests.support import runs

KUBECONFIG = """current-context: a
contexts: [{name: a, context: {cluster: a}}]
clusters: [{name: a, cluster: {server: "http://127.0.0.1:%d"}}]
"""


def test_the_default_backend_with_no_cluster_names_the_way_out(tmp_path):
    with ScriptedModel([]) as model:
        flags = runs.arguments(tmp_path, runs.config(model, {"image": "debian"}), [runs.task()])
        done = runs.cli("run", *flags, expect=1)
    assert "--environment-class docker" in " ".join((done.stdout + done.stderr).split())
    assert "Traceback" not in done.stderr


async def test_a_broken_kubeconfig_and_a_silent_server(tmp_path, monkeypatch):
    monkeypatch.setattr("mimoagent.environments.kubernetes.upkeep._PATIENCE", 0)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for text, cause in [
            ("token: a-private-value: [", "engine_missing"),
            ("", "engine_missing"),
            (KUBECONFIG % closed.getsockname()[1], "engine_lost"),
        ]:
            (tmp_path / "config").write_text(text)
            with pytest.raises(InfraError, match="--environment-class docker") as caught:
                await KubernetesEnvironment.check_engine(
                    KubernetesConfig(kubeconfig=str(tmp_path / "config"))
                )
            assert (caught.value.cause, caught.value.fatal) == (cause, True)
            assert "private" not in str(caught.value)


@pytest.mark.parametrize(
    "keys", [{"memory_limit": "8 gigs"}, {"cpu_limit": "-1"}, {"pod_timeout": "soon"}, {"namespace": "../a"}]
)
def test_bad_keys(keys):
    with pytest.raises(InputError, match=f"environment.{next(iter(keys))}"):
        load_config({"environment": keys}, agent=False)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (SandboxSpec(), "no image"),
        (SandboxSpec(build=ImageBuild(Path())), "cannot build"),
        (SandboxSpec(image="a", block_network=True), "host_network"),
        (SandboxSpec(image="a", routing={"node_selectors": {}}), "did you mean 'node_selector'"),
    ],
)
def test_tasks_that_are_refused(spec, words):
    with pytest.raises(InputError, match=words):
        KubernetesEnvironment.check_spec(KubernetesConfig(host_network=True), spec)


def test_dockers_limits_mean_the_same():
    pod = describe_pod(KubernetesConfig(cpu_limit=0.25, memory_limit="512m"), SandboxSpec(), [], None)
    wanted = {"cpu": "250m", "memory": str(512 << 20)}
    assert pod["spec"]["containers"][0]["resources"] == {"limits": wanted, "requests": wanted}


def test_what_a_task_asks_for_is_reserved():
    pod = describe_pod(KubernetesConfig(disk_limit="1Gi"), SandboxSpec(cpus=8, memory_mb=16384), [], None)
    wanted = {"cpu": "8000m", "memory": str(16 << 30), "ephemeral-storage": str(1 << 30)}
    assert pod["spec"]["containers"][0]["resources"] == {"limits": wanted, "requests": wanted}


def test_karpenter_is_told_to_spare_a_pod_unless_the_config_says_otherwise():
    key = "karpenter.sh/do-not-disrupt"
    for annotations, value in [({"note": "a"}, "true"), ({key: False}, "false")]:
        pod = describe_pod(KubernetesConfig(annotations=annotations), SandboxSpec(), [], None)
        assert pod["metadata"]["annotations"][key] == value


async def test_a_field_of_pod_spec_that_has_no_effect_is_named(caplog):
    config = KubernetesConfig(skip_precheck=True, pod_spec={"hostname": "a", "nodeSelector": {"a": "b"}})
    await KubernetesEnvironment.check_engine(config)
    assert caplog.messages == ["environment.pod_spec cannot set nodeSelector; ignored"]


def test_a_rate_limit_is_remembered_between_pulls():
    seen = [None]
    for reason, message in [
        ("ErrImagePull", "toomanyrequests: You have reached your unauthenticated pull rate limit."),
        ("ImagePullBackOff", 'Back-off pulling image "a"'),
        ("ErrImagePull", "toomanyrequests:429: not found"),
        ("ErrImagePull", "pull QPS exceeded"),
    ]:
        container = {"name": "main", "state": {"waiting": {"reason": reason, "message": message}}}
        pod = {"metadata": {"name": "a"}, "spec": {}, "status": {"containerStatuses": [container]}}
        seen.append(read_status(pod, seen[-1]))
    assert [status.pull_throttled for status in seen[1:]] == [True, True, False, True]


def test_the_pods_of_another_machine_with_our_name_are_not_leftovers():
    def is_left(*owner):
        metadata = {
            "creationTimestamp": "2020-01-01T00:00:00Z",
            "annotations": {OWNER_LABEL: ",".join(owner)},
        }
        return upkeep._is_left({"metadata": metadata, "spec": {}, "status": {"phase": "Running"}})

    host, boot, namespace, pid, _ = owner_of(os.getpid()).split(",")
    assert is_left(host, boot, namespace, pid, "an earlier start")
    assert not is_left(host, "another boot", namespace, pid, "an earlier start")


def ended(code, reason):
    state = {"terminated": {"exitCode": code, "reason": reason}}
    return {"containerStatuses": [{"name": "main", "state": state}]}


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        ({"reason": "Evicted", "message": "The node was low on resource: memory."}, "pod_evicted"),
        ({"reason": "OutOfcpu"}, "sandbox_lost"),
        ({"reason": "Terminated", **ended(137, "OOMKilled")}, "sandbox_lost"),
        (ended(255, "Unknown"), "sandbox_lost"),
        (ended(128, "StartError"), "sandbox_start_failed"),
        (ended(0, "OOMKilled"), "lease_expired"),
        (ended(2, "Error"), "sandbox_wrecked"),
    ],
)
def test_ends_that_one_healthy_node_cannot_show(status, cause):
    pod = {"metadata": {"name": "a"}, "spec": {}, "status": {"phase": "Failed", **status}}
    assert read_status(pod).end.cause == cause
