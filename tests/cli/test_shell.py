"""`mimoagent shell`, on a real pseudo-terminal."""

import asyncio
import contextlib
import os
import re
import select
import subprocess
import termios
from functools import partial

import pytest

from mimoagent import load_config, run_rollouts
from mimoagent.rollout.config import backend_for
from mimoagent.testing import Call, ScriptedModel
from tests.datasets.harbor import test_steps as steps
from tests.support import cluster, daemonless, engines
from tests.support.runs import COMMAND, LOCAL, arguments, cli, config, read_json, task

BLOCKS = {
    "local": lambda **keys: LOCAL | keys,
    "docker": partial(engines.docker_block, image="testbed/debian"),
    "bubblewrap": partial(daemonless.bubblewrap_block, image="testbed/debian"),
}
SLOW_DOCKER = pytest.param("docker", marks=pytest.mark.slow)


class Screen:
    def __init__(self, master):
        self.master, self._unread = master, ""

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, pattern):
        while not (match := re.search(pattern, self._unread)):
            assert select.select([self.master], [], [], 120)[0], self._unread
            self._unread += os.read(self.master, 4096).decode(errors="replace")
        self._unread = self._unread[match.end() :]
        return match


@contextlib.contextmanager
def typing_into(*words):
    master, slave = os.openpty()
    termios.tcsetwinsize(master, (31, 177))
    modes = termios.tcgetattr(slave)
    argv, env = [*COMMAND, "shell", *map(str, words)], os.environ | {"TERM": "vt100", "OF_THE_HOST": "seen"}
    with subprocess.Popen(argv, env=env, preexec_fn=partial(os.login_tty, slave)) as process:
        try:
            yield Screen(master)
            assert process.wait(120) == 0
            assert termios.tcgetattr(slave) == modes
        finally:
            process.kill()
            os.close(master)
            os.close(slave)


@pytest.mark.parametrize(
    "backend", [pytest.param("local", marks=pytest.mark.slow), "bubblewrap", SLOW_DOCKER]
)
def test_a_person_solves_a_task_on_a_terminal(backend, tmp_path):
    settings = {"environment": BLOCKS[backend](env={"OF_THE_TASK": "a 'b' $c"})}
    flags = arguments(tmp_path, settings, [task("t1"), task("t10")])[:4]
    with typing_into(*flags, "--filter", "t1") as screen:
        screen.expect(r"Solve t1\.[\s\S]*mimoagent:\S+\$ ")
        screen.type('echo "<$OF_THE_TASK,$TERM,$OF_THE_HOST,$(ls),$(stty size)>"\n')
        screen.expect(rf"<a 'b' \$c,vt100,{'seen' if backend == 'local' else ''},answer,31 177>")
        termios.tcsetwinsize(screen.master, (40, 150))
        screen.type(
            'until [ "$(stty size)" = "40 150" ]; do sleep 0.1; done; (echo $((6 * 7))s; exec sleep 600)\n'
        )
        screen.expect("42s")
        screen.type("\x03")
        screen.expect(r"mimoagent:\S+\$ ")
        screen.type("echo 42 >answer; sleep 5 & exit\n")
        screen.expect("Pass: reward 1")


@pytest.mark.parametrize("backend", ["bubblewrap", SLOW_DOCKER])
def test_a_rollout_opens_from_its_kept_sandbox_and_else_from_its_patch(backend, tmp_path):
    row = task(test_files={"check.sh": "grep -qx 42 answer && [ -e /opt/more ]\n"})
    with ScriptedModel([Call("bash", {"command": "echo 41 >answer; echo outside >/opt/more"})]) as model:
        settings = config(model, BLOCKS[backend]())
        rows, run = arguments(tmp_path, settings, [row])[3], tmp_path / "out"
        run_rollouts(settings, rows, output=run, keep_sandboxes="failed")
    look = 'echo "<$(cat answer /opt/more | xargs),$(ls)>"; echo 42 >answer\n'
    try:
        with typing_into(run, "t") as screen:
            screen.expect(r"the files that the agent left[\s\S]*mimoagent:\S+\$ ")
            screen.type(look)
            screen.expect(r"<41 outside,answer>[\s\S]*mimoagent:\S+\$ ")
            screen.type("\x04")
            screen.expect("Pass: reward 1")
    finally:
        remove_kept(run / "t", settings)

    done = cli("shell", run, "t", input=look)
    assert "<41,answer>" in done.stdout
    assert "Fail: reward 0" in done.stdout
    assert "/opt/more" in done.stderr.partition("may not be all of the work")[2]


@pytest.mark.slow
def test_a_backend_with_no_terminal_gives_a_plain_shell(tmp_path):
    with typing_into(*arguments(tmp_path, {"environment": cluster.block()}, [task()])[:4]) as screen:
        screen.expect(r"mimoagent:\S+\$ ")
        screen.type("echo 42 >answer; exit\n")
        screen.expect("Pass: reward 1")


@pytest.mark.slow
def test_a_person_goes_through_a_tasks_steps_but_sees_only_the_end_of_a_rollout(tmp_path):
    folder = steps.task(tmp_path / "tasks")
    flags = arguments(tmp_path, {"environment": engines.docker_block()}, [])[:2]
    with typing_into(*flags, "--dataset", folder) as screen:
        for step in ("one", "two", "three"):
            screen.expect(rf"Do step {step}\.[\s\S]*mimoagent:\S+\$ ")
            screen.type(f"touch {step}; exit\n")
        screen.expect("Pass: reward 1")

    result, _, _ = steps.run(folder, dict.fromkeys(("one", "two", "three"), ":"))
    printed = cli("shell", folder.parent / "out", result.unit_id, input="echo opened").stdout
    assert printed.endswith("Leave with `exit`.\nopened\n")
    assert printed.count("Leave with") == 1


def remove_kept(directory, settings):
    kept = read_json(directory / "reward_extra_info.json")["submission"]["kept_sandbox"]
    loaded = load_config(settings)
    asyncio.run(backend_for(loaded).remove_snapshot(loaded.environment, kept["id"]))


@pytest.mark.slow
def test_what_cannot_be_opened_is_refused_with_the_remedy(tmp_path):
    with ScriptedModel(["Done."]) as model:
        flags = arguments(tmp_path, config(model), [task("a"), task("b")])
        run_rollouts(config(model), [task("a")], output=flags[-1], num_rollouts=2)
    for words, message in [
        ([], "either RUN and UNIT"),
        ([flags[-1]], "either RUN and UNIT"),
        (flags[:4], "Name one with --filter"),
        ([flags[-1], "a"], "did you mean 'a/rollout_0'"),
        ([flags[-1], "a/rollout_1"], "with --dataset"),
        ([tmp_path, "a"], "not a run's directory"),
    ]:
        assert message in cli("shell", *words, expect=2).stderr
    done = cli("shell", flags[-1], "a/rollout_1", *flags[2:4], "--skip-reward", input="cat answer")
    assert done.stdout.endswith("`exit`.\n0\n")
