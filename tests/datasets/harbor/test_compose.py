"""Harbor tasks with sidecars, on real Docker and Compose."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from mimoagent import load_tasks, run_rollouts
from mimoagent.datasets.config import GradingConfig
from mimoagent.datasets.harbor import Harbor
from mimoagent.environments.docker import DockerEnvironment
from mimoagent.environments.owner import OWNER_LABEL, owner_of
from mimoagent.errors import SnapshotError
from mimoagent.testing import Call, ScriptedModel
from tests.support import engines, runs
from tests.support.tasks import harbor_task, harbor_test

REDIS = {
    "image": "testbed/redis",
    "command": "redis-server --protected-mode no --dir /data",
    "volumes": ["data:/data"],
    "healthcheck": {"test": "redis-cli ping", "interval": "0.2s", "retries": 100},
}
IDLE = {"image": "testbed/busybox", "command": "sleep 600"}


def task(tmp_path, services, test="true", *, image="testbed/busybox", files=None, **more):
    files = {
        "environment/docker-compose.yaml": yaml.safe_dump({"services": services, "volumes": {"data": None}}),
        "tests/test.sh": harbor_test(test),
        **(files or {}),
    }
    return harbor_task(tmp_path, image=image, files=files, **more)


def run(folder, command, *, rollouts=1, **keys):
    with ScriptedModel([Call("bash", {"command": command}), "Done."]) as model:
        config = runs.config(model, engines.compose_block(**keys))
        return run_rollouts(config, folder, retries=0, num_rollouts=rollouts, workers=rollouts)


def said(result):
    return result.trajs["main"]["messages"][3]["content"]


def docker(*words):
    return subprocess.check_output([engines.compose_client(), *words], text=True).split()


def left_by(owner):
    listings = [["ps", "--all"], ["network", "ls"], ["volume", "ls"]]
    return [len(docker(*words, "--quiet", f"--filter=label={OWNER_LABEL}={owner}")) for words in listings]


def test_each_rollout_has_a_database_and_files_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("KEPT", "the runner's")
    db = {**REDIS, "container_name": "store", "ports": ["6379:6379"]}
    main = {
        "depends_on": {"db": {"condition": "service_healthy"}},
        "volumes": ["./given:/given", "./note:/new/note", "./note:/fixed:ro"],
        "environment": ["A=$${KEPT}$KEPT", "KEPT"],
    }
    files = {"environment/given/a": "a\n", "environment/note": "note\n"}
    test = '[ "$(redis-cli -h db get count)" = 1 ]'
    folder = task(tmp_path, {"main": main, "db": db}, test, image="testbed/redis", files=files)
    command = """redis-cli -h store incr count; echo b | tee -a /given/a >>/new/note
    echo $(cat /given/a /new/note /fixed) $A ${KEPT-unset}"""
    for result in run(folder, command, rollouts=2, block_network=True):
        assert result.reward == 1, result.error
        assert "a b note b note ${KEPT} unset" in said(result)
    assert [(folder / name).read_text() for name in files] == list(files.values())
    assert left_by(owner_of(os.getpid())) == [0, 0, 0]


@pytest.mark.slow
def test_evidence_from_a_built_sidecar_crosses_to_a_separate_verifier(tmp_path):
    api = {"build": {"context": "api", "args": {"WORD": "built"}}, "volumes": ["data:/inbox"]}
    files = {
        "environment/api/Dockerfile": 'FROM testbed/busybox\nARG WORD\nENV W=$WORD\nCMD ["sleep", "600"]\n',
        "tests/Dockerfile": "FROM testbed/busybox\nCOPY test.sh /tests/\n",
    }
    top = """artifacts = [{source = "/evidence", service = "api"}]
    [verifier]\nenvironment_mode = "separate"
    [[verifier.collect]]\nservice = "api"\ncommand = "echo $W $(cat /inbox/a) > /evidence"
    """
    services = {"api": api, "main": {"volumes": ["data:/outbox"]}}
    folder = task(tmp_path, services, 'grep -x "built sent" /evidence', files=files, top=top)
    [result] = run(folder, "echo sent > /outbox/a; echo forged > /evidence; kill -9 -1")
    assert (result.reward, result.flags) == (1, []), result.error


@pytest.mark.slow
def test_an_ordinary_file_runs_as_windows_saves_it(tmp_path):
    texts = {
        "docker-compose.yaml": Path(__file__).with_name("ordinary-compose.yaml").read_text(),
        "common.env": "WORD=hello there # A comment.\n",
        "conf": "",
        "dir/a": "",
    }
    files = {f"environment/{name}": "\ufeff" + text.replace("\n", "\r\n") for name, text in texts.items()}
    test = (
        """[ "$(wget -qO- web) $(cat /logs/agent/x) $(stat -c %a /scratch)" = 'hello there logged 1777' ]"""
    )
    folder = task(tmp_path, {}, test, files=files, environment="cpus = 1\nmemory_mb = 512")
    [result] = run(folder, "true", cpu_limit=1, memory_limit="1g")
    assert result.reward == 1, result.error


@pytest.fixture
def host_address():
    """Of a web server on every address of the engine's own network namespace."""
    command = "mkdir /www; echo reached >/www/index.html; exec httpd -f -p 8642 -h /www"
    [server] = docker("run", "--detach", "--network=host", "testbed/busybox", "sh", "-c", command)
    try:
        yield docker("exec", server, "ip", "-4", "-o", "address", "show", "docker0")[3].partition("/")[0]
    finally:
        docker("rm", "--force", server)


@pytest.mark.slow
@pytest.mark.parametrize(("network", "reached"), [("no-network", 0), ("public", 4)])
def test_with_the_network_blocked_no_service_reaches_the_host(tmp_path, host_address, network, reached):
    fetch = f"""for host in {host_address} $(ip route | awk "/default/ {{print \\$3}}"); do
    timeout 1 wget -qO- $host:8642; done >>/data/fetched; true"""
    hook = f"[[verifier.collect]]\nservice = 'db'\ncommand = '''{fetch}'''"
    services = {"db": IDLE | {"volumes": ["data:/data"]}, "main": {"volumes": ["data:/data"]}}
    test = f'ping -c1 db && [ "$(grep -c reached /data/fetched)" = {reached} ]'
    [result] = run(task(tmp_path, services, test, top=hook, environment=f"network_mode = '{network}'"), fetch)
    assert result.reward == 1, result.error


@pytest.mark.parametrize(
    ("db", "message"),
    [
        pytest.param(
            {"command": "sh -c 'echo no disk; exit 3'", "healthcheck": {"test": "true"}},
            "status 3.*no disk",
            marks=pytest.mark.slow,
        ),
        ({"healthcheck": {"test": "false", "interval": "0.1s", "retries": 1}}, "db is unhealthy"),
    ],
    ids=["ends", "unhealthy"],
)
def test_a_sidecar_that_does_not_start_gives_no_reward(tmp_path, db, message):
    [result] = run(task(tmp_path, {"db": IDLE | db}), "true")
    assert (result.reward, result.exit_status, result.steps) == (None, "InfraError", 0)
    assert re.search(message, result.error), result.error
    assert left_by(owner_of(os.getpid())) == [0, 0, 0]


def ends_on_request(status, delay=0):
    """The sidecar ends once there is a file /data/end."""
    script = f"trap 'exit 0' TERM; until [ -e /data/end ]; do sleep 0.1; done; sleep {delay}; exit {status}"
    shared = {"volumes": ["data:/data"]}
    return {"db": IDLE | shared | {"command": ["sh", "-c", script]}, "main": shared}


def set_up_with(command):
    return {"environment": f"healthcheck = {{command = '{command}'}}"}


@pytest.mark.parametrize(
    ("status", "top", "stop_reason"),
    [
        (1, "", "sidecar_failed"),
        pytest.param(0, "", "finished", marks=pytest.mark.slow),
        pytest.param(
            0,
            "[[verifier.collect]]\nservice = 'db'\ncommand = 'true'",
            "sidecar_failed",
            marks=pytest.mark.slow,
        ),
    ],
    ids=["crashed", "ended", "ended before its hook"],
)
def test_an_agent_that_ends_a_sidecar_gets_0(tmp_path, status, top, stop_reason):
    [result] = run(task(tmp_path, ends_on_request(status), "false", top=top), "touch /data/end; sleep 0.7")
    assert (result.reward, result.stop_reason) == (0, stop_reason), result.error


@pytest.mark.slow
def test_a_sidecar_that_crashes_by_itself_after_a_while_gives_no_reward(tmp_path):
    files = {"solution/solve.sh": "#!/bin/sh\ntouch solved\n"}
    services, more = ends_on_request(1, delay=7), set_up_with("touch /data/end")
    [result] = run(task(tmp_path, services, "[ -e solved ]", files=files, **more), "sleep 8")
    assert (result.reward, result.error_cause, result.steps) == (None, "sidecar_failed", 2)
    assert "the untouched task fails too" in result.error


@pytest.mark.slow
def test_a_sidecar_that_crashes_before_the_agent_begins_gives_no_reward(tmp_path):
    [result] = run(task(tmp_path, ends_on_request(1), **set_up_with("touch /data/end; sleep 1")), "true")
    assert (result.reward, result.error_cause, result.steps) == (None, "sidecar_failed", 0)


@pytest.mark.slow
@pytest.mark.parametrize("order", ["stop", "kill", "pause", "rm --force"])
def test_a_sidecar_that_is_stopped_from_outside_gives_no_reward(tmp_path, order):
    def script(_request):
        ours = f"--filter=label={OWNER_LABEL}={owner_of(os.getpid())}"
        docker(*order.split(), *docker("ps", "--quiet", ours, "--filter=name=-db-1"))
        return "Done."

    with ScriptedModel(script) as model:
        config = runs.config(model, engines.compose_block())
        [result] = run_rollouts(config, task(tmp_path, ends_on_request(1), "false"), retries=0)
    assert (result.reward, result.error_cause) == (None, "sidecar_failed")
    assert "from outside" in result.error


@pytest.mark.slow
def test_an_agent_that_ends_its_own_container_gets_0(tmp_path):
    main = {"working_dir": "/tmp", "command": "sh -c 'until [ -e end ]; do sleep 0.1; done'"}
    [result] = run(task(tmp_path, {"main": main, "db": IDLE}), "touch /tmp/end; sleep 60")
    assert (result.reward, result.stop_reason) == (0, "sandbox_wrecked"), result.error


@pytest.mark.slow
async def test_a_project_is_never_saved_as_a_snapshot(tmp_path):
    [loaded] = load_tasks(task(tmp_path, {"db": IDLE}))
    spec = Harbor(loaded.row, GradingConfig()).sandbox()
    async with DockerEnvironment(DockerEnvironment.Config(**engines.compose_block()), spec) as sandbox:
        assert "Compose" in (await sandbox.survey()).unsaved
        with pytest.raises(SnapshotError, match="Compose"):
            await sandbox.take_snapshot(None)


@pytest.mark.parametrize("moment", ["working", pytest.param("starting", marks=pytest.mark.slow)])
def test_a_killed_run_leaves_no_container_network_or_volume(tmp_path, moment):
    db = IDLE | {"volumes": ["data:/data"]}
    if moment == "starting":
        db["healthcheck"] = {"test": "false", "start_period": "600s"}
    folder = task(tmp_path, {"db": db})
    with ScriptedModel([Call("bash", {"command": "sleep 600"})]) as model:
        (tmp_path / "config.yaml").write_text(json.dumps(runs.config(model, engines.compose_block())))
        with runs.start_cli(
            "run", "-c", tmp_path / "config.yaml", "--dataset", folder, "-o", tmp_path / "o"
        ) as cli:
            try:
                owner = owner_of(cli.pid)
                if moment == "starting":  # The network comes first, and Compose is then still at work.
                    runs.wait_until(
                        lambda: docker("network", "ls", "-q", f"--filter=label={OWNER_LABEL}={owner}")
                    )
                else:
                    runs.wait_until(lambda: model.requests)
                    assert left_by(owner) == [2, 1, 1]
            finally:
                cli.kill()
    time.sleep(6 if moment == "starting" else 0)
    runs.wait_until(lambda: left_by(owner) == [0, 0, 0])


@pytest.mark.slow
@pytest.mark.alone
def test_gc_removes_the_networks_and_volumes_of_the_dead_only(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", "input()"], stdin=subprocess.PIPE, stderr=subprocess.PIPE
    ) as owner:
        label, project = owner_of(owner.pid), f"mimoagent-compose-{owner.pid}"
        for kind in ("network", "volume"):
            labels = [f"--label={OWNER_LABEL}={label}", f"--label=com.docker.compose.project={project}"]
            docker(kind, "create", *labels, project)
        (tmp_path / "config.yaml").write_text(json.dumps({"environment": engines.compose_block()}))
        assert project not in runs.cli("gc", "-c", tmp_path / "config.yaml").stdout
    assert project in runs.cli("gc", "-c", tmp_path / "config.yaml").stdout
    assert left_by(label) == [0, 0, 0]
