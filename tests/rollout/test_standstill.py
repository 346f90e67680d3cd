"""Work that ended in time counts, however long our own process stood still meanwhile."""

import asyncio
import signal
import time

import pytest

from mimoagent import RolloutPool
from mimoagent.testing import Call, ScriptedModel
from tests.support.runs import SOLVE, arguments, config, lines, start_cli, task, wait_until

LIMIT, STANDSTILL = 3, 4


class Gate:
    """Holds a command until the standstill has begun, so that it ends within it."""

    def __init__(self, folder):
        self.reached, self.open = folder / "reached", folder / "open"
        self.command = f"touch {self.reached}; until [ -e {self.open} ]; do sleep 0.05; done; "


def held_in(where, gate):
    """The first step, the row and the agent's keys, for a rollout that is at `gate` under a short limit."""
    if where == "tests":
        tests = {"check.sh": gate.command + "grep -qx 42 answer"}
        return SOLVE, task(test_files=tests, verifier_timeout_sec=LIMIT), {}
    step = Call("bash", {"command": gate.command + "echo 42 > answer"})
    if where == "command":
        return step, task(), {"tools": [{"tool": "bash", "config": {"timeout": LIMIT}}]}
    return step, task(), {"time_limit": LIMIT}


@pytest.mark.parametrize(
    ("where", "own_thread"), [("tests", True), ("tests", False), ("command", False), ("agent", False)]
)
async def test_a_trainers_blocking_step_costs_no_rollout_its_time(tmp_path, where, own_thread):
    step, row, agent = held_in(where, gate := Gate(tmp_path))
    with ScriptedModel([step]) as model:
        async with RolloutPool(config(model, **agent), own_thread=own_thread) as pool:
            pool.submit(row)
            while not gate.reached.exists():
                await asyncio.sleep(0.01)
            gate.open.touch()
            time.sleep(STANDSTILL)
            [[result]] = [group.results async for group in pool.groups()]
    assert (result.reward, result.stop_reason, list(result.flags)) == (1, "finished", [])
    assert "was stopped" not in model.requests[-1].messages[-1]["content"]


@pytest.mark.parametrize("where", ["tests", "command"])
def test_a_stop_of_the_runner_costs_no_rollout_its_time(tmp_path, where):
    step, row, agent = held_in(where, gate := Gate(tmp_path))
    with (
        ScriptedModel([step]) as model,
        start_cli(*arguments(tmp_path, config(model, **agent), [row])) as run,
    ):
        wait_until(gate.reached.exists)
        run.send_signal(signal.SIGSTOP)
        time.sleep(STANDSTILL)
        run.send_signal(signal.SIGCONT)
        # The command is still running when its limit has passed on the wall clock.
        time.sleep(0.2)
        gate.open.touch()
        run.communicate()
    [line] = lines(tmp_path / "out")
    assert (line["reward"], line["stop_reason"], line["flags"]) == (1, "finished", [])
    assert "was stopped" not in model.requests[-1].messages[-1]["content"]
