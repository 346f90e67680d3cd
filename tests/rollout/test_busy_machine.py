"""A busy processor, short memory or a slow moment gives no 0, and lets no policy escape one."""

import asyncio
import fcntl
import os
import sys
from contextlib import suppress

import pytest

from mimoagent import RolloutPool, run_rollouts, run_rollouts_async
from mimoagent.rollout import machine
from mimoagent.testing import Call, ScriptedModel
from tests.support.runs import SOLVE, cli, config, task

CORES = os.cpu_count()
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the evidence of strain needs Linux")


def writes(code):
    return Call("bash", {"command": f"echo '{code}' > code.sh; echo 42 > answer"})


def running_code(name="t", limit=0.5, before=""):
    """A row whose tests run the policy's code."""
    files, tests = {"answer": "0\n", "code.sh": "\n"}, {"check.sh": f"{before}sh code.sh; grep -qx 42 answer"}
    return task(name, files=files, test_files=tests, verifier_timeout_sec=limit)


def outcomes(results):
    return [(result.reward, result.error_cause or result.stop_reason) for result in results]


def count(path):
    return len(path.read_text().splitlines())


class Reading:
    """Stands in for a file of /proc, so that a test depends on nothing else that runs here."""

    def __init__(self, path, calm, strained):
        self.path, self.calm = path, calm
        path.write_text(calm)
        # These are shell commands. The space keeps the file's length, so no reader sees half of one.
        self.strain, self.ease = (f'printf "{text:60}" 1<> {path}; ' for text in (strained, calm))


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "LOADAVG", tmp_path / "loadavg")
    return Reading(machine.LOADAVG, "0 0 0 1/9 9", f"0 0 0 {1000 * CORES}/9 9")


@pytest.fixture
def memory(tmp_path, monkeypatch, load):
    monkeypatch.setattr(machine, "MEMINFO", tmp_path / "meminfo")
    return Reading(machine.MEMINFO, *(f"MemTotal: 1000 kB\nMemAvailable: {free} kB" for free in (500, 10)))


@pytest.mark.alone
@pytest.mark.parametrize("max_grading", [None, 32])
def test_tests_that_need_the_processor_pass_however_many_want_it(max_grading):
    """Side by side they would need twice their limit. MIMOAGENT_TEST_SOAK=1 makes it 32 tests of 1 s."""
    rollouts, needed, limit = (32, 1, 10) if os.environ.get("MIMOAGENT_TEST_SOAK") else (16, 0.15, 0.6)
    burn = f"{sys.executable} -IS -c 'import time\nwhile time.process_time() < {needed}: pass'; "
    rows = [running_code(f"t{number}", limit, burn) for number in range(rollouts)]
    with ScriptedModel([SOLVE]) as model:
        results = run_rollouts(config(model), rows, workers=32, max_grading=max_grading, retries=9)
    assert outcomes(results) == [(1, "finished")] * rollouts


def test_no_more_verifiers_run_than_there_are_cores(tmp_path):
    (folder := tmp_path / "in").mkdir()
    note = f"touch {folder}/$$; sleep 0.5; ls {folder} | wc -l >> {tmp_path}/seen; rm {folder}/$$; "
    cores = len(os.sched_getaffinity(0))
    with ScriptedModel([SOLVE]) as model:
        run_rollouts(config(model), [running_code("t", 60, note)], num_rollouts=cores + 3, workers=cores + 3)
    assert max(map(int, (tmp_path / "seen").read_text().split())) <= cores


def test_a_limit_grows_under_load(load):
    with ScriptedModel([SOLVE]) as model:
        [result] = run_rollouts(config(model), [running_code("t", 2, load.strain + "sleep 2.5; ")])
    assert (result.reward, list(result.flags)) == (1, [])


def test_a_load_that_outlasts_the_sandbox_leaves_a_timeout_without_a_reward(load):
    with ScriptedModel([Call("bash", {"command": load.strain + "echo 'sleep 600' > code.sh"})]) as model:
        results = run_rollouts(config(model), [running_code(limit=0.3)], retries=0)
    assert outcomes(results) == [(None, "machine_overloaded")]


async def test_a_neighbour_that_spins_does_not_spoil_the_second_grading_too(tmp_path, load):
    """Both time out together, and the load goes with them. It slows the right one whenever they meet."""
    (lock := tmp_path / "spinning").touch()
    codes = {
        "spins": f"exec 9< {lock}; flock 9; {load.strain} sleep 600",
        "right": f"sleep 0.6; flock {lock} true; sleep 0.5",
    }
    meet = f"echo >> {tmp_path}/met; until [ $(wc -l < {tmp_path}/met) -ge 2 ]; do sleep 0.01; done; "
    rows = [running_code(name, 1.5, meet) for name in codes]

    def script(request):
        [name] = (name for name in codes if f"Solve {name}." in request.messages[1]["content"])
        return "Done." if request.turn else writes(codes[name])

    with ScriptedModel(script) as model:
        results = asyncio.create_task(run_rollouts_async(config(model), rows, workers=2, max_grading=2))
        while not results.done():
            with lock.open() as file, suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                load.path.write_text(load.calm)
            await asyncio.sleep(0.02)
    assert outcomes(results.result()) == [(0, "verifier_timeout"), (1, "finished")]


@pytest.mark.parametrize("code", ["sleep 600", "while :; do :; done"])
def test_an_endless_loop_gets_0_for_two_gradings_and_a_control(tmp_path, load, code):
    with ScriptedModel([writes(code)]) as model:
        [result] = run_rollouts(config(model), [running_code(limit=1, before=f"echo >> {tmp_path}/runs; ")])
    assert (result.reward, result.stop_reason, list(result.flags)) == (
        0,
        "verifier_timeout",
        ["graded_twice"],
    )
    assert (count(tmp_path / "runs"), len(model.requests)) == (3, 2)


@pytest.mark.alone
def test_a_loop_that_overloads_the_machine_by_itself_gets_0(tmp_path):
    """The load is real here, so other work on this machine can cost it a retry."""
    code = f"for _ in $(seq {12 * CORES}); do while :; do :; done & done; wait"
    with ScriptedModel([writes(code)]) as model:
        row = running_code(limit=0.4, before=f"echo >> {tmp_path}/runs; ")
        [result] = run_rollouts(config(model), [row], retries=20)
    assert outcomes([result]) == [(0, "verifier_timeout")]
    assert count(tmp_path / "runs") <= 3 * result.attempts
    assert len(model.requests) == 2


async def test_a_control_that_failed_in_a_slow_moment_does_not_excuse_a_later_hang(tmp_path, load):
    row = running_code(limit=1, before=f"[ -e {tmp_path}/slow ] && sleep 600; ")
    with ScriptedModel([writes("sleep 600")]) as model:
        async with RolloutPool(config(model)) as pool:
            (tmp_path / "slow").touch()
            assert (await pool.run(row)).rewards == [None]
            (tmp_path / "slow").unlink()
            assert (await pool.run(row)).rewards == [0]


async def test_an_old_sound_control_does_not_turn_a_slow_moment_into_0(tmp_path, load):
    row, steps = running_code(limit=1, before=f"[ -e {tmp_path}/slow ] && sleep 600; "), [writes("sleep 600")]
    with ScriptedModel(steps) as model:
        async with RolloutPool(config(model)) as pool:
            assert (await pool.run(row)).rewards == [0]
            (tmp_path / "slow").touch()
            steps[0] = SOLVE
            assert (await pool.run(row)).rewards == [None]


def test_a_slow_moment_that_is_over_before_the_control_gives_no_0(tmp_path, load):
    with ScriptedModel([SOLVE]) as model:
        [result] = run_rollouts(
            config(model), [running_code("t", 1, f"mkdir {tmp_path}/once && sleep 600; ")]
        )
    assert (result.reward, list(result.flags)) == (1, ["graded_twice"])


def killed_for_memory(memory, *, eases=True):
    return f"{{ {memory.strain} sleep 1; {memory.ease * eases} exit 137; }}; "


def test_tests_that_fail_while_memory_is_short_are_graded_again(tmp_path, memory):
    row = running_code(limit=60, before=f"mkdir {tmp_path}/once && {killed_for_memory(memory)}")
    with ScriptedModel([SOLVE]) as model:
        [result] = run_rollouts(config(model), [row])
    assert (result.reward, list(result.flags), len(model.requests)) == (1, ["graded_twice"], 2)


def test_memory_that_stays_short_leaves_no_reward(memory):
    with ScriptedModel([SOLVE]) as model:
        row = running_code(limit=60, before=killed_for_memory(memory, eases=False))
        assert outcomes(run_rollouts(config(model), [row], retries=0)) == [(None, "machine_overloaded")]


def test_code_that_takes_all_memory_whenever_it_runs_gets_0(memory):
    with ScriptedModel([SOLVE]) as model:
        [result] = run_rollouts(config(model), [running_code(limit=60, before=killed_for_memory(memory))])
    assert (result.reward, result.error, result.attempts) == (0, None, 1)


@pytest.mark.parametrize(("hanging", "warns"), [(2, False), (3, True)])
def test_many_timeouts_get_a_warning_in_the_run_and_in_stats(tmp_path, caplog, load, hanging, warns):
    with ScriptedModel([writes("sleep 600")]) as model:
        row = running_code(limit=1)
        run_rollouts(
            config(model), [row], num_rollouts=hanging, workers=3, max_grading=3, output=tmp_path / "out"
        )
    assert caplog.text.count("rollouts ran out of time") == warns
    stats = cli("stats", tmp_path / "out")
    assert ("3 of 3 rollouts ran out of time" in " ".join((stats.stdout + stats.stderr).split())) == warns
