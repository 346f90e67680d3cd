"""Neither a sandbox's outage nor a start on a busy machine is held against the policy."""

import asyncio
import os
import sys

import pytest

from mimoagent import clock, run_rollouts
from mimoagent.environments.local import LocalEnvironment
from mimoagent.rollout import machine
from mimoagent.testing import Call, ScriptedModel
from tests.support.runs import SOLVE, config, task


class OutOfReach(LocalEnvironment):
    @property
    def outage(self):
        return clock.now()


class SlowToStart(LocalEnvironment):
    async def start(self):
        async with clock.timeout(1):  # It stands for the limit on an image's start-up files.
            await asyncio.sleep(2)
        await super().start()


def outcome(backend, step, **agent):
    with ScriptedModel([step]) as model:
        settings = config(model, **agent) | {"environment": {"environment_class": backend}}
        [result] = run_rollouts(settings, [task()], retries=0)
    return result.reward, result.stop_reason


def test_an_outage_uses_up_none_of_the_agents_time():
    step = Call("bash", {"command": "sleep 2; echo 42 > answer"})
    assert outcome(OutOfReach, step, time_limit=1) == (1, "finished")


@pytest.mark.skipif(sys.platform != "linux", reason="the evidence of strain needs Linux")
def test_the_limits_of_a_start_allow_for_load(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "LOADAVG", tmp_path / "loadavg")
    machine.LOADAVG.write_text(f"0 0 0 {1000 * os.cpu_count()}/9 9")
    assert outcome(SlowToStart, SOLVE) == (1, "finished")
