import pytest

from mimoagent import InputError, load_config, run_rollouts
from mimoagent.testing import Call, ScriptedModel
from tests.support.runs import LOCAL, SOLVE, config, task


def heard(script, *others):
    events = []

    class Listener:
        def __init__(self, prefix):
            self.prefix = prefix

        async def on_phase_start(self, rollout, phase):
            events.append(f"{self.prefix}{phase}")

        def on_phase_end(self, rollout, phase):
            events.append(f"end {phase}")

        async def on_reply(self, rollout, reply):
            events.append(f"reply in {rollout.instance_id}")
            reply.message.clear()

        async def on_result(self, result):
            events.append(result.reward)

        async def close(self):
            events.append("closed")

    with ScriptedModel(script) as model:
        hooks = [*others, {"hook": Listener, "config": {"prefix": "begin "}}]
        [result] = run_rollouts({**config(model), "hooks": hooks}, [task()])
    assert result.trajs["main"]["messages"][-1]["content"] == "Done."
    return events


def expected(reward):
    acting = ["begin act", "reply in t", "reply in t", "end act"]
    around = [[f"begin {phase}", f"end {phase}"] for phase in ("set_up", "collect", "grade")]
    return [*around[0], *acting, *around[1], *around[2], reward, "closed"]


def test_a_hook_hears_each_phase_and_reply_in_order_but_nothing_of_a_control():
    assert heard([SOLVE, "Done."]) == expected(1)
    assert heard([Call("bash", {"command": "rm -rf $PWD"}), "Done."]) == expected(0)


def test_a_hook_that_raises_costs_nothing_and_is_named_once(caplog):
    class Broken:
        async def on_phase_start(self, rollout, phase):
            raise KeyError("bug")

    assert heard([SOLVE, "Done."], Broken) == expected(1)
    assert [
        record.message
        for record in caplog.records
        if record.levelname == "WARNING" and "bug" in record.message
    ] == ["Broken.on_phase_start failed: KeyError('bug')"]


def test_a_misspelt_method_is_refused():
    class Misspelt:
        async def on_phase_begin(self, rollout, phase):
            pass

    with pytest.raises(InputError, match="has on_phase_begin"):
        load_config({"environment": LOCAL, "hooks": [Misspelt]}, agent=False)
