"""Faults that users of other rollout tools have met, each as a whole rollout on Docker."""

import itertools
import subprocess
import uuid

import pytest

from mimoagent import load_config, load_tasks, run_rollouts
from mimoagent.environments.docker import DockerEnvironment
from mimoagent.runner.options import RunOptions
from mimoagent.runner.validation import validate
from mimoagent.testing import Call, Fault, ScriptedModel
from tests.support.engines import docker_block
from tests.support.runs import REFERENCE, SOLVE, config, containers_with, lines, task


@pytest.fixture
def docker(busybox):
    return docker_block(image=busybox)


def bash(command, **arguments):
    return Call("bash", {"command": command, **arguments})


def observations(model):
    return [message["content"] for message in model.requests[-1].messages if message["role"] == "tool"]


def test_nothing_of_the_agent_runs_on_after_its_deadline(docker):
    late = "until [ -e check.sh ]; do sleep 0.02; done; echo 42 > answer"
    row = task(test_command="sleep 1; sh check.sh")
    with ScriptedModel([bash(f"setsid sh -c '{late}' & {late}", timeout=600)]) as model:
        [result] = run_rollouts(config(model, docker, time_limit=3), [row])
    assert (result.stop_reason, result.reward, len(model.requests)) == ("time_limit", 0, 1)


def test_neither_raw_bytes_nor_endless_output_nor_a_held_pipe_ends_a_rollout(docker):
    script = [
        bash(r"printf 'a\377\0b'"),
        bash("yes", timeout=-1),
        bash("sleep 999 & echo started", timeout=99),
        SOLVE,
    ]
    with ScriptedModel(script) as model:
        [result] = run_rollouts(
            config(model, docker, tools=[{"tool": "bash", "config": {"timeout": 4}}]), [task()]
        )
    raw, endless, background, _ = observations(model)
    assert raw.startswith("a\ufffd\0b")
    assert "stopped after 4 s" in endless
    assert len(endless) < 41_000
    assert background == "started\n\n\nTool metadata: {'returncode': 0}"
    assert result.passed


def test_an_offline_agent_has_no_interface_and_its_look_up_is_flagged(docker):
    environment = {**docker, "block_network": True, "run_args": ["--network", "host"]}
    with ScriptedModel([bash("ls /sys/class/net"), bash("git fetch origin")]) as model:
        [result] = run_rollouts(config(model, environment), [task()])
    assert observations(model)[0].startswith("lo\n\n")
    assert result.flags == ["answer_lookup"]


async def test_a_reference_that_fails_and_a_task_that_passes_unsolved_are_found(debian):
    rows = [
        task("valid", patch=REFERENCE),
        task("broken", patch=REFERENCE.replace("42", "41")),
        task("trivial", test_command="true"),
    ]
    settings = load_config({"environment": docker_block(image=debian)}, agent=False)
    findings = await validate(settings, load_tasks(rows), 1, RunOptions(workers=2))
    assert [finding.verdict for finding in findings] == ["valid", "broken", "trivial"]


def test_a_binary_file_does_not_void_the_saved_patch(debian, tmp_path):
    environment = docker_block(image=debian)
    rows = [task(test_command=r"printf '\0\377' | cmp - blob && sh check.sh")]
    with ScriptedModel([bash(r"printf '\0\377' >blob"), SOLVE]) as model:
        run_rollouts(config(model, environment), rows, output=tmp_path)
    [again] = run_rollouts({"environment": environment}, rows, recalc_input=tmp_path)
    assert (again.exit_status, again.flags) == ("Recalculated - Pass", [])


def test_containers_start_a_few_at_a_time(docker):
    starting, seen = set(), []

    class Watched(DockerEnvironment):
        async def start(self):
            starting.add(self)
            seen.append(len(starting))
            await super().start()
            starting.remove(self)

    with ScriptedModel([SOLVE]) as model:
        settings = config(model, {**docker, "environment_class": Watched})
        results = run_rollouts(settings, [task()], num_rollouts=3, workers=3, max_starting=2)
    assert (max(seen), [result.reward for result in results]) == (2, [1, 1, 1])


def test_a_line_torn_by_a_full_disk_costs_no_other_result(docker, tmp_path):
    rows = [task("whole"), task("torn")]
    with ScriptedModel([SOLVE]) as model:
        run_rollouts(config(model, docker), rows[:1], output=tmp_path)
        with (tmp_path / "results.jsonl").open("a") as results:
            results.write('{"instance_id": "torn", "rew')
        run_rollouts(config(model, docker), rows, output=tmp_path)
    assert [(line["instance_id"], line["reward"]) for line in lines(tmp_path)] == [("whole", 1), ("torn", 1)]
    assert len(model.requests) == 4


def test_resume_goes_by_id_and_not_by_position(docker, tmp_path):
    rows = [task("easy", test_command="true"), task("hard", test_command="false")]
    with ScriptedModel() as model:
        run_rollouts(config(model, docker), rows[:1], output=tmp_path)
        results = run_rollouts(config(model, docker), rows[::-1], output=tmp_path)
    assert [(result.instance_id, result.reward) for result in results] == [("hard", 0), ("easy", 1)]
    assert len(model.requests) == 2


def test_the_key_is_in_no_sandbox_process_argument_or_output(docker, tmp_path, monkeypatch):
    key, label = f"sk-{uuid.uuid4().hex}", f"test={uuid.uuid4()}"
    monkeypatch.setenv("OPENAI_API_KEY", key)
    environment = {
        **docker,
        "forward_env": ["OPENAI_API_KEY"],
        "run_args": [*docker["run_args"], "-l", label],
    }
    host = []

    def script(request):
        host.append(subprocess.check_output(["ps", "-eww", "-o", "args"], text=True, errors="replace"))
        host.append(subprocess.check_output(["docker", "inspect", *containers_with(label)], text=True))
        return (
            "Done."
            if request.turn
            else bash("env; cat /proc/*/environ /proc/*/cmdline; grep -r sk- /tmp /etc")
        )

    with ScriptedModel(script, api_key=key) as model:
        run_rollouts(config(model, environment), [task()], output=tmp_path)
    saved = [path.read_text() for path in tmp_path.rglob("*") if path.is_file()]
    assert "PATH=" in observations(model)[0]
    assert not [text for text in [*observations(model), *host, *saved] if key in text]


def test_waiting_out_a_rate_limit_does_not_use_the_agents_time(docker):
    replies = itertools.chain([Fault.status(429, retry_after=9), SOLVE], itertools.repeat("Done."))
    with ScriptedModel(lambda request: next(replies)) as model:
        [result] = run_rollouts(config(model, docker, time_limit=8), [task()])
    assert (result.exit_status, result.stop_reason) == ("Idle - Pass", "finished")
    assert result.seconds["waited"] >= 9


def test_an_overflow_is_sent_once_and_the_work_is_graded(docker):
    with ScriptedModel([SOLVE, Fault.overflow()]) as model:
        [result] = run_rollouts(config(model, docker), [task()])
    assert (result.exit_status, len(model.requests)) == ("LimitsExceeded - Pass", 2)
