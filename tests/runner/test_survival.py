"""Runs that are killed, starved of disk and served by a failing endpoint still end with the right results.

MIMOAGENT_TEST_SOAK=1 makes the soak 500 rollouts with 10 kills.
"""

import os
import random
import re
import shlex
import subprocess
import time
import uuid

import pytest

from mimoagent.testing import Call, Fault, ScriptedModel
from tests.support.engines import RUN_ARGS, docker_block, missing
from tests.support.runs import (
    COMMAND,
    SOLVE,
    arguments,
    cli,
    config,
    containers_with,
    lines,
    read_json,
    start_cli,
    task,
    wait_until,
)

ROLLOUTS, KILLS = (500, 10) if os.environ.get("MIMOAGENT_TEST_SOAK") else (24, 3)
FAULTS = [Fault.status(429), Fault.status(500), Fault.status(503), Fault.cut(), Fault.malformed()]


@pytest.mark.timeout(300 + 5 * ROLLOUTS)
def test_soak(tmp_path, debian):
    chance, label = random.Random(7), f"test={uuid.uuid4()}"
    results = tmp_path / "out/results.jsonl"

    def script(request):
        if chance.random() < 0.2:
            return chance.choice(FAULTS)
        number = int(re.findall(r"Solve t(\d+)", request.messages[1]["content"])[0])
        work = SOLVE if number % 3 else Call("bash", {"command": "echo 41 > answer"})
        return [Call("bash", {"command": f"echo {number} > mine"}), work, "Done."][request.turn]

    def whole_lines():
        return results.read_bytes().split(b"\n")[:-1] if results.exists() else []

    environment = docker_block(image=debian, run_args=[*RUN_ARGS, "--label", label])
    with ScriptedModel(script, keep_requests=False) as model:
        rows = [task(f"t{number}") for number in range(ROLLOUTS)]
        flags = [*arguments(tmp_path, config(model, environment), rows), "-w", "6"]
        moments = random.Random(11)
        for count in sorted(moments.sample(range(1, ROLLOUTS - 8), KILLS)):
            before = whole_lines()
            process = start_cli(*flags)
            wait_until(lambda count=count: len(whole_lines()) >= count, 5 * ROLLOUTS)
            time.sleep(moments.random())
            process.kill()
            process.communicate()
            assert whole_lines()[: len(before)] == before
        before = whole_lines()
        cli(*flags)

    assert whole_lines()[: len(before)] == before
    saved = sorted((int(line["instance_id"][1:]), line["reward"]) for line in lines(tmp_path / "out"))
    assert saved == [(number, float(number % 3 > 0)) for number in range(ROLLOUTS)]
    for number, reward in saved:
        trajectory = read_json(tmp_path / f"out/t{number}/traj.json")
        assert (trajectory["info"]["reward"], len(trajectory["trajs"]["main"]["messages"])) == (reward, 7)
        assert f"+{number}\n" in read_json(tmp_path / f"out/t{number}/reward_extra_info.json")["model_patch"]
    wait_until(lambda: not containers_with(label), 60)


@pytest.mark.parametrize("kilobytes", [8, 60, 100])
def test_a_full_disk_stops_the_run_and_the_same_command_finishes_it(tmp_path, kilobytes):
    if subprocess.run("unshare --mount true", shell=True, capture_output=True).returncode:
        missing("needs root, to mount a small file system")
    (tmp_path / "out").mkdir()
    with ScriptedModel([SOLVE]) as model:
        flags = arguments(tmp_path, config(model), map(task, "abcd"))
        run = shlex.join(map(str, [*COMMAND, *flags, "-w", "2"]))
        script = f"""mount -t tmpfs -o size={kilobytes}k none out; {run}; echo first: $?
            mount -o remount,size=10m out; {run}; echo second: $?; cp -r out kept"""
        done = subprocess.run(
            ["unshare", "--mount", "sh", "-c", script], cwd=tmp_path, capture_output=True, text=True
        )
    assert re.findall(r"(?:first|second): (\d+)", done.stdout) == ["1", "0"], done.stdout + done.stderr
    assert "No space left on device" in done.stderr
    assert "Traceback" not in done.stderr
    assert sorted((line["instance_id"], line["reward"]) for line in lines(tmp_path / "kept")) == [
        (name, 1) for name in "abcd"
    ]
    assert all(read_json(tmp_path / f"kept/{name}/traj.json")["info"]["reward"] == 1 for name in "abcd")
