"""A trainer that uses a pool on Ray. `test_cluster.py` runs it inside the cluster's namespace."""

import asyncio
import itertools
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

from mimoagent import InputError, RolloutPool
from mimoagent.testing import Call, ScriptedModel
from mimoagent.trajectory.messages import text_of

environment, output, has_died, label = json.loads(sys.argv[1])
may_answer, replies = threading.Event(), {}


async def until(condition):
    async with asyncio.timeout(240):
        while not condition():
            await asyncio.sleep(0.05)


async def script(request):
    name = text_of(request.messages[0])
    if name == "held":
        await until(may_answer.is_set)
    if name in ("stale", "cancelled", "late"):
        return Call("bash", {"command": "sleep 600"})
    return next(replies.setdefault(name, itertools.cycle(["yes", "no" if "mixed" in name else "yes"])))


def is_yes(rollout):
    if rollout.instance_id == "deadly" and not Path(has_died).exists():
        Path(has_died).touch()
        os._exit(1)
    return float(rollout.response == "yes")


def question(name, turns=1):
    return {"instance_id": name, "queries": [name] * turns}


def sandboxes():
    return subprocess.check_output(["docker", "ps", "-aq", "--filter", f"label={label}"]).split()


async def check_pause(pool, model):
    held = asyncio.create_task(pool.run(question("held", 2), num_rollouts=2, metadata={"step": 3}))
    await until(lambda: len(model.requests) == 2)
    await pool.pause()
    may_answer.set()
    await asyncio.sleep(2)
    await until(lambda: pool.stats()["rollouts/act"] == 2)
    assert len(model.requests) == 2
    await pool.resume(policy_version=1)
    group = await held
    assert (group.rewards, group.oldest_version) == ([1, 1], 0), group
    assert [row["policy_versions"] for row in group.sequences] == [[0, 1]] * 2
    assert pool.stats()["seconds/paused"] >= 2


async def check_cuts(pool, model):
    await until(lambda: not sandboxes())
    request = pool.submit(question("cancelled"))
    await until(lambda: len(model.requests) == 5)
    assert sandboxes()
    await pool.cancel(request, pool.submit(question("cancelled")))
    assert not sandboxes()

    asked = len(model.requests)
    stale = asyncio.create_task(pool.run(question("stale")))
    await until(lambda: len(model.requests) > asked)
    await pool.resume(policy_version=3)
    assert ((await stale).dropped, (await stale).rewards) == ("stale", [None])

    late = await pool.run(question("late"), deadline=1)
    assert [(result.reward, result.error_cause) for result in late.results] == [(None, "group_deadline")]


async def check_loss(pool):
    group = await pool.run(question("deadly"))
    assert (group.rewards, group.results[0].attempts) == ([1], 2), group
    assert group.sequences[0]["policy_versions"] == [3, 3]


async def check_batch(pool):
    groups = await pool.batch(map(question, ["even", "mixed0", "mixed1"]), 2, num_rollouts=2)
    assert [sorted(group.rewards) for group in groups] == [[0, 1]] * 2
    figures = pool.stats()
    assert (figures["dropped/stale"], figures["errors/group_deadline"], figures["policy_version"]) == (
        1,
        1,
        3,
    )
    try:
        pool.submit(question("q"), sampling={"engine": print})
    except InputError as error:
        assert "must be a server" in str(error)
    else:
        raise AssertionError("a function was taken for an engine")


async def main():
    with ScriptedModel(script) as model:
        config = {
            "agent": {"system_template": "", "instance_template": "{{ task }}"},
            "environment": environment,
            "model": model.config(token_capture="vllm"),
            "rewards": [is_yes],
        }
        on_ray = {"ray_address": "auto", "num_actors": 2, "actor_num_cpus": 0.5}
        async with RolloutPool(config, workers=2, max_staleness=1, output=output, **on_ray) as pool:
            await check_pause(pool, model)
            await check_cuts(pool, model)
            await check_loss(pool)
            await check_batch(pool)
    print("All held.")


asyncio.run(main())
