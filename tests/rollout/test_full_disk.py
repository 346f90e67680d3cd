"""One rollout fills a disk that others share. They are tried again, and it gets the reward that it earned.

MIMOAGENT_TEST_SOAK=1 adds a Docker engine of the test's own, whose data is on the small disk.
"""

import asyncio
import os
import shlex
import signal
import subprocess
import tempfile

import pytest

from mimoagent.errors import InfraError
from mimoagent.rollout import lookout, machine
from mimoagent.testing import Call, ScriptedModel
from tests.support.disks import need_mounts, on_small_disk
from tests.support.engines import ROOT, RUN_ARGS
from tests.support.runs import COMMAND, LOCAL, SOLVE, arguments, config, lines, task, wait_until

FILL = "cat /dev/urandom > junk"
WAYS_TO_FILL = {
    "one file": FILL,
    "an ignored file": f"echo junk >> .git/info/exclude; {FILL}",
    "all but a little": f"{FILL}; truncate -s -200K junk",
    "empty files": "mkdir junk; n=0; while true > junk/$n; do n=$((n + 1)); done",
}


@pytest.fixture(autouse=True)
def mounts():
    need_mounts()


class Neighbours:
    """Three rollouts write their right answers while a fourth has filled the disk."""

    def __init__(self, fill):
        self.fill, self.waiting, self.wrote, self.is_full = fill, 0, 0, False

    async def __call__(self, request):
        is_filler = "Solve filler." in request.messages[1]["content"]
        if is_filler and request.turn == 0:
            await self.until(lambda: self.waiting >= 3)
            return Call("bash", {"command": self.fill})
        if is_filler:
            self.is_full = True
            await self.until(lambda: self.wrote >= 3)
        elif request.turn == 0:
            self.waiting += 1
            await self.until(lambda: self.is_full)
            return Call("bash", {"command": "seq 50000 > draft && rm draft && echo 42 > answer"})
        else:
            self.wrote += 1
        return "Done."

    async def until(self, condition):
        while not condition():
            await asyncio.sleep(0.02)


def results_in(folder):
    return {line["instance_id"]: (line["reward"], line["attempts"]) for line in lines(folder / "out")}


def command(folder, model, rows, environment=LOCAL):
    return [*COMMAND, *map(str, arguments(folder, config(model, environment), rows)), "-w", "4"]


def run(argv):
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def check_neighbours(folder):
    results = results_in(folder)
    assert results.pop("filler") == (0, 1)
    assert [(reward, attempts > 1) for reward, attempts in results.values()] == [(1, True)] * 3


@pytest.mark.parametrize("way", WAYS_TO_FILL)
def test_the_neighbours_are_tried_again_and_the_one_that_filled_it_gets_0(tmp_path, way):
    with ScriptedModel(Neighbours(WAYS_TO_FILL[way])) as model:
        argv = command(tmp_path, model, map(task, ["filler", *"abc"]))
        run(on_small_disk(tmp_path / "disk", "size=16m,nr_inodes=2000", argv))
    check_neighbours(tmp_path)


@pytest.mark.skipif(not os.environ.get("MIMOAGENT_TEST_SOAK"), reason="set MIMOAGENT_TEST_SOAK=1")
@pytest.mark.parametrize("fill", [FILL, "cat /dev/urandom > /root/junk"])
def test_so_it_is_on_docker(tmp_path, fill):
    environment = {"environment_class": "docker", "image": "testbed/debian", "run_args": RUN_ARGS}
    with ScriptedModel(Neighbours(fill)) as model, tempfile.TemporaryDirectory() as state:
        argv = command(tmp_path, model, map(task, ["filler", *"abc"]), environment)
        script = f"""mkdir {state}/data && mount -t tmpfs -o size=600m none {state}/data || exit
            trap '{ROOT}/tests/testbed/docker-down.sh {state}' EXIT
            export DOCKER_HOST=unix://{state}/docker.sock
            {ROOT}/tests/testbed/docker-up.sh {state} && {shlex.join(argv)}"""
        run(["unshare", "--mount", "sh", "-c", script])
    check_neighbours(tmp_path)


def test_code_that_fills_the_disk_while_it_is_tested_gets_0(tmp_path):
    row = task(files={"code.sh": "\n"}, test_command="sh code.sh")
    with ScriptedModel([Call("bash", {"command": f"echo '{FILL}' > code.sh"})]) as model:
        run(on_small_disk(tmp_path / "disk", "size=16m", command(tmp_path, model, [row])))
    assert results_in(tmp_path) == {"t": (0, 1)}


@pytest.mark.parametrize("where", ["agent", "tests"])
def test_a_disk_that_is_full_only_while_the_runner_is_stopped_gives_no_0(tmp_path, where):
    """The command stands in for a stranger too: it fills the disk outside its sandbox, and frees it."""
    ballast = tmp_path / "disk/ballast"
    once = f"""if mkdir {tmp_path}/reached; then
        until [ -e {tmp_path}/stopped ]; do sleep 0.05; done
        cat /dev/zero > {ballast}; sleep 1; rm {ballast}; touch {tmp_path}/freed; exit 1
        fi; """
    step = Call("bash", {"command": once + "echo 42 > answer"}) if where == "agent" else SOLVE
    row = task(test_files={"check.sh": once + "grep -qx 42 answer"}) if where == "tests" else task()
    with ScriptedModel([step]) as model:
        argv = on_small_disk(tmp_path / "disk", "size=16m", command(tmp_path, model, [row]))
        with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as runner:
            wait_until((tmp_path / "reached").exists)
            runner.send_signal(signal.SIGSTOP)
            try:
                (tmp_path / "stopped").touch()
                wait_until((tmp_path / "freed").exists)
            finally:
                runner.send_signal(signal.SIGCONT)
    assert results_in(tmp_path) == {"t": (1, 2)}
    assert len(model.requests) == (4 if where == "agent" else 2)


async def test_the_wait_for_room_ends_only_when_no_agent_is_left_to_free_it(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_WAIT_FOR_ROOM", 0.05)
    monkeypatch.setattr(lookout.Disk, "is_full", lambda _: True)
    agents = [0, 0, 0, 0, 0, 0, 1, 1, 1]
    with pytest.raises(InfraError, match=f"{tmp_path} has been full") as caught:
        await machine.Machine([tmp_path]).has_room(may_be_freed=agents.pop)
    assert caught.value.fatal
    assert not any(agents)
