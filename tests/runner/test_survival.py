"""Runs that are killed, starved of disk and served by a failing endpoint still end with the right results.

MIMOAGENT_TEST_SOAK=1 makes the soak 500 rollouts with 10 kills.
"""

import os
import re
import shlex
import subprocess

import pytest

from mimoagent.testing import ScriptedModel
from tests.runner.soak import soak
from tests.support.engines import missing
from tests.support.runs import COMMAND, SOLVE, arguments, config, lines, read_json, task

ROLLOUTS, KILLS = (500, 10) if os.environ.get("MIMOAGENT_TEST_SOAK") else (24, 3)


@pytest.mark.timeout(300 + 5 * ROLLOUTS)
def test_soak(tmp_path, debian):
    assert soak(tmp_path, "docker", ROLLOUTS, KILLS, workers=6)["kills"] > 0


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
