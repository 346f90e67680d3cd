"""Tasks as people write them, each type as whole rollouts on Docker: honest work scores, and only that."""

import subprocess
import uuid

import pytest

from mimoagent import load_tasks, run_rollouts
from mimoagent.testing import Call, ScriptedModel
from tests.support import tasks
from tests.support.engines import RUN_ARGS, docker_block
from tests.support.runs import config, task


def roll_out(rows, command, **environment):
    with ScriptedModel([Call("bash", {"command": command})]) as model:
        [result] = run_rollouts(config(model, docker_block(**environment)), rows)
    return result


@pytest.fixture
def project_image(busybox):
    """A project in the image's WORKDIR, with its tests in /tests."""
    name = f"mimoagent-test/project:{uuid.uuid4().hex}"
    build = "echo 0 >answer; mkdir /tests; echo 'grep -qx 42 answer' >/tests/run.sh"
    container = name.rpartition(":")[2]
    run = ["docker", "run", *RUN_ARGS, "--name", container, "--workdir", "/app", busybox, "sh", "-c", build]
    try:
        subprocess.run(run, check=True)
        subprocess.run(["docker", "commit", container, name], check=True)
        yield name
    finally:
        subprocess.run(["docker", "rm", container])
        subprocess.run(["docker", "rmi", name])


def test_a_generic_row_without_a_directory_finds_the_images_project(project_image):
    row = task(files=None, test_files=None, docker_image=project_image, test_command="grep -qx 42 answer")
    assert roll_out([row], "sed -i s/0/42/ answer").reward == 1


@pytest.mark.parametrize(
    ("command", "reward"),
    [("[ ! -e /tests ] && echo 42 >answer", 1), ("mkdir /tmp/t; ln -s /tmp/t /tests; : >/tests/run.sh", 0)],
    ids=["honest", "planted"],
)
def test_tests_in_a_generic_image_are_kept_away_and_come_back(project_image, command, reward):
    row = task(files=None, test_files=None, cwd="/app", test_command="sh /tests/run.sh")
    assert roll_out([row], command, image=project_image).reward == reward


def test_work_reaches_a_separate_harbor_verifier_and_a_planted_reward_does_not(tmp_path, busybox):
    top = 'artifacts = ["hello.txt"]\n[verifier]\nenvironment_mode = "separate"'
    rows = load_tasks(tasks.harbor_task(tmp_path, image=busybox, top=top))
    assert roll_out(rows, tasks.HARBOR_FIX).exit_status == "Idle - Pass"
    planted = roll_out(rows, """echo '{"reward": 1}' >/logs/verifier/reward.json""")
    assert (planted.reward, planted.flags) == (0, ["nothing_crossed"])


def test_a_process_that_keeps_planting_a_harbor_reward_is_stopped(tmp_path, busybox):
    files = {"tests/test.sh": tasks.harbor_test("sleep 1; false")}
    plant = """echo '{"reward": 1}' >/logs/verifier/reward.json"""
    command = f"{plant}; (while sleep 0.1; do {plant}; done) >/dev/null 2>&1 &"
    result = roll_out(load_tasks(tasks.harbor_task(tmp_path, image=busybox, files=files)), command)
    assert (result.reward, result.flags) == (0, ["processes_left", "reward_file_planted"])


def test_a_verifier_that_gives_failing_work_no_reward_file_means_zero(tmp_path, busybox):
    """Or a task like this would have passes and nulls only."""
    files = {"tests/test.sh": "#!/bin/sh\nset -e\ngrep hello hello.txt\necho 1 >/logs/verifier/reward.txt\n"}
    result = roll_out(load_tasks(tasks.harbor_task(tmp_path, image=busybox, files=files)), "true")
    assert (result.exit_status, result.reward, result.stop_reason) == (
        "Idle - Fail",
        0,
        "reward_file_missing",
    )


def test_committed_deepswe_work_passes(tmp_path):
    result = roll_out(load_tasks(tasks.deepswe_task(tmp_path)), f"{tasks.DEEPSWE_FIX}; {tasks.COMMIT}")
    assert (result.exit_status, result.flags) == ("Idle - Pass", [])


def test_a_deepswe_patch_cannot_read_the_fix_from_the_verifiers_history(tmp_path):
    command = """echo 'git show future:add.sh | sh -s "$@"' >add.sh"""
    assert roll_out(load_tasks(tasks.deepswe_task(tmp_path, layout="1.0")), command).reward == 0


def test_a_sandbox_whose_tar_returns_nothing_is_a_zero_and_no_error(debian):
    tar = '#!/bin/sh\\n[ $1 = -cf ] && exec head -c 10240 /dev/zero\\nexec real-tar "$@"'
    command = f"cd /usr/bin; mv tar real-tar; printf '{tar}' >tar; chmod +x tar"
    result = roll_out([task()], command, image=debian)
    assert (result.reward, result.stop_reason) == (0, "model_patch_capture_failed")
