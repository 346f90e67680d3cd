"""`validate`, `doctor` and `gc`."""

import json
import os
import re
import subprocess
import uuid

import pytest

from mimoagent import run_rollouts
from mimoagent.environments.owner import OWNER_LABEL, owner_of
from mimoagent.testing import Call, ScriptedModel
from tests.support.engines import docker_block
from tests.support.runs import (
    LOCAL,
    REFERENCE,
    SOLVE,
    arguments,
    cli,
    config,
    containers_with,
    lines,
    task,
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


def test_validate_finds_a_leak_and_lists_skipped_tasks(tmp_path):
    answer = "the answer is 42"
    fields = {"patch": REFERENCE.replace("42", answer), "test_files": {"check.sh": "grep -q 42 answer"}}
    rows = [
        task("valid", **fields),
        task("leaky", **fields, setup_command=f"echo {answer} >notes"),
        task("skipped", problem_statement=""),
    ]
    printed = cli("validate", *arguments(tmp_path, {"environment": LOCAL}, rows), "--skip-invalid").stdout
    findings = map(json.loads, (tmp_path / "out/validation.jsonl").read_text().splitlines())
    assert [finding["verdict"] for finding in findings] == [row["instance_id"] for row in rows]
    assert "/notes" in printed
    assert re.search(r"skipped: \S+:3: task 'skipped' needs", printed)
    assert (tmp_path / "out/valid_ids.txt").read_text() == "valid\n"


def test_skipped_tasks_are_listed_and_counted_beside_the_score(tmp_path):
    needs_docker = {"docker_image": "x", "cwd": "/x", "test_patch": REFERENCE, "verifier_timeout_sec": 9}
    rows = [task("good", patch=REFERENCE), task("refused", patch=REFERENCE, **needs_docker)]
    words = [*arguments(tmp_path, {"environment": LOCAL}, rows), "--recalc-input", "gt"]
    assert "--skip-invalid" in cli(*words, expect=2).stderr

    arguments(tmp_path, {"environment": LOCAL}, [*rows, task("empty", problem_statement="")])
    assert "Skipped as invalid, and in no figure here: 2 tasks" in cli(*words, "--skip-invalid").stdout
    listed = map(json.loads, (tmp_path / "out/skipped.jsonl").read_text().splitlines())
    assert [each["instance_id"] for each in listed] == ["empty", "refused"]
    assert "2 invalid tasks, not in the score" in cli("stats", tmp_path / "out").stdout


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


@pytest.mark.alone
@pytest.mark.parametrize("sweeper", ["gc", "run"])
def test_a_dead_runs_sandbox_is_removed_and_nothing_else(tmp_path, busybox, sweeper):
    label, name = f"test={uuid.uuid4()}", f"mimoagent-{uuid.uuid4()}"
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        dead = owner_of(process.pid)
    owners = {f"{name}-dead": dead, f"{name}-alive": owner_of(os.getpid()), f"not-{name}": dead}
    try:
        for container, owner in owners.items():
            labels = ["--label", label, "--label", f"{OWNER_LABEL}={owner}"]
            subprocess.run(["docker", "create", "--name", container, *labels, busybox], check=True)
        if sweeper == "gc":
            assert f"{name}-dead" in cli("gc", "--dry-run").stdout
            assert len(containers_with(label)) == 3
            cli("gc")
        else:
            run_rollouts({"environment": docker_block(image=busybox)}, [task(patch="x")], recalc_input="gt")
        assert len(containers_with(label)) == 2
        assert subprocess.run(["docker", "inspect", f"{name}-dead"], capture_output=True).returncode
    finally:
        subprocess.run(["docker", "rm", "-f", *containers_with(label)], check=True)
