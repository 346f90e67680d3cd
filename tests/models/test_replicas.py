from contextlib import ExitStack

import pytest

from mimoagent.errors import ModelQueryError
from mimoagent.testing import Fault, ScriptedModel
from tests.models.support import HELLO, in_turn


@pytest.fixture
def replicas(stack, connect):
    """Starts a server per script. Gives the model, and for each server a function that ends it."""

    def replicas(*scripts, protocol="chat", **keys):
        lives = [stack.enter_context(ExitStack()) for _ in scripts]
        servers = [life.enter_context(ScriptedModel(s)) for life, s in zip(lives, scripts, strict=True)]
        block = servers[0].config(protocol, base_url=[server.base_url for server in servers], **keys)
        return connect(block), [life.close for life in lives]

    return replicas


async def answers(*views):
    return "".join([(await view.query(HELLO)).message["content"] for view in views])


async def test_rollouts_spread_out_and_each_stays(replicas, protocol):
    model, _ = replicas(["a"], ["b"], protocol=protocol)
    views = [model.for_rollout() for _ in range(3)]
    assert await answers(*views, *reversed(views)) == "abaaba"


async def test_a_rollout_leaves_a_dead_replica_for_good_and_new_ones_shun_it(replicas):
    model, (end_a, _) = replicas(["a"], ["b"], max_tries=1)
    view = model.for_rollout()
    assert await answers(view) == "a"
    end_a()
    assert await answers(view, view, model.for_rollout(), model.for_rollout()) == "bbbb"


async def test_a_replica_that_is_dead_from_the_start_does_not_stop_the_run(replicas):
    model, (end_a, _) = replicas(["a"], ["b"], max_tries=1)
    end_a()
    assert await answers(model.for_rollout()) == "b"


@pytest.mark.parametrize(("faults", "expected"), [(1, "aa"), (2, "bb")])
async def test_one_error_is_not_worth_the_prefix_cache_but_two_in_a_row_are(replicas, faults, expected):
    model, _ = replicas(in_turn(*[Fault.status(500)] * faults, "a"), ["b"])
    view = model.for_rollout()
    assert await answers(view, view) == expected


async def test_with_every_replica_dead_the_run_stops(replicas):
    model, ends = replicas(["a"], ["b"])
    for end in ends:
        end()
    with pytest.raises(ModelQueryError, match=r"with its replicas\) cannot be reached") as raised:
        await model.for_rollout().query(HELLO)
    assert raised.value.fatal
