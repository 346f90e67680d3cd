"""A rollout's history is freed when it ends. The garbage collector may not come by for thousands more."""

import gc
import weakref

import pytest

from mimoagent import run_rollouts_async
from mimoagent.testing import Fault, ScriptedModel
from mimoagent.trajectory.recorder import Recorder
from tests.support.runs import SOLVE, config, task


class Message(dict):
    """Unlike a `dict`, it can be referred to weakly."""


@pytest.fixture
def without_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("faults", [[], [Fault.status(503), Fault.cut(), Fault.malformed()]])
async def test_no_message_outlives_its_rollout(tmp_path, monkeypatch, without_collector, faults):
    watched, append, steps = [], Recorder.append, iter([*faults, SOLVE, "Done."])

    def append_and_watch(self, segment, message, **note):
        watched.append(weakref.ref(message := Message(message)))
        append(self, segment, message, **note)

    monkeypatch.setattr(Recorder, "append", append_and_watch)
    with ScriptedModel(lambda request: next(steps)) as model:
        [result] = await run_rollouts_async(config(model), [task()], output=tmp_path)
    assert result.reward == 1
    assert [message() for message in watched] == [None] * 5
