"""`validate`, `doctor` and `gc`."""

import json
import subprocess
import uuid

from mimoagent.testing import Call, ScriptedModel
from tests.support.engines import RUN_ARGS, docker_block
from tests.support.runs import (
    LOCAL,
    REFERENCE,
    SOLVE,
    arguments,
    cli,
    config,
    containers_with,
    lines,
    start_cli,
    task,
    wait_until,
)


def test_validate_sorts_tasks_and_its_ids_select_them(tmp_path):
    alternating = f"rm {tmp_path}/toggle || ! touch {tmp_path}/toggle"
    rows = [
        task("valid", patch=REFERENCE),
        task("unverified"),
        task("broken", patch=REFERENCE.replace("42", "41")),
        task("trivial", patch=REFERENCE, test_command="true"),
        task("flaky", patch=REFERENCE, test_command=alternating),
    ]
    printed = cli(
        "validate", *arguments(tmp_path, {"environment": LOCAL}, rows, "checked"), "--repeats", 2
    ).stdout
    findings = map(json.loads, (tmp_path / "checked/validation.jsonl").read_text().splitlines())
    assert [finding["verdict"] for finding in findings] == [row["instance_id"] for row in rows]
    assert "broken: the reference gives 0.0" in printed

    with ScriptedModel([SOLVE]) as model:
        cli(*arguments(tmp_path, config(model), rows), "--ids", tmp_path / "checked/valid_ids.txt")
    assert [line["instance_id"] for line in lines(tmp_path / "out")] == ["valid", "unverified"]


def test_doctor_passes_a_sound_config(tmp_path):
    with ScriptedModel([Call("ping", {"word": "hello"})]) as model:
        printed = cli("doctor", *arguments(tmp_path, config(model), [])[:2]).stdout
    for subject in ("config:", "backend: local started", "model scripted: made a tool call"):
        assert f"ok      {subject}" in printed
    assert "GiB free" in printed


def test_doctor_reports_every_failure_with_its_remedy(tmp_path):
    with ScriptedModel(["I cannot call tools."]) as model:
        environment = {"environment_class": "docker", "executable": "no-such-client"}
        printed = cli("doctor", *arguments(tmp_path, config(model, environment), [])[:2], expect=1).stdout
    failures = [line for line in printed.splitlines() if line.startswith("failed")]
    assert "no-such-client" in failures[0]
    assert "--tool-call-parser" in failures[-1]


def test_gc_removes_a_dead_runs_sandbox_and_nothing_else(tmp_path, busybox):
    """A paused container cannot notice that its owner has died."""
    labels = {name: f"test={uuid.uuid4()}" for name in ("dead", "alive", "foreign")}
    subprocess.run(
        ["docker", "run", "-d", *RUN_ARGS, "-l", labels["foreign"], busybox, "sleep", "300"], check=True
    )
    runs = {}
    try:
        with ScriptedModel([Call("bash", {"command": "sleep 300", "timeout": 300})]) as model:
            for name in ("dead", "alive"):
                (tmp_path / name).mkdir()
                environment = docker_block(image=busybox, run_args=[*RUN_ARGS, "--label", labels[name]])
                runs[name] = start_cli(*arguments(tmp_path / name, config(model, environment), [task()]))
            wait_until(lambda: len(model.requests) == 2)
            subprocess.run(["docker", "pause", *containers_with(labels["dead"])], check=True)
            runs["dead"].kill()
            runs["dead"].wait()
            assert "mimoagent-" in cli("gc", "--dry-run").stdout
            assert containers_with(labels["dead"])
            cli("gc")
            assert [len(containers_with(label)) for label in labels.values()] == [0, 1, 1]
    finally:
        for process in runs.values():
            process.kill()
            process.communicate()
        left = [container for label in labels.values() for container in containers_with(label)]
        subprocess.run(["docker", "rm", "-f", *left], check=False)
