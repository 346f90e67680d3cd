"""A cancelled request leaves nothing behind, and an engine that goes away drops no group in silence."""

import asyncio
import uuid

import pytest

from mimoagent import InfraError, RolloutPool
from mimoagent.datasets.generic import Generic
from mimoagent.errors import InconclusiveError
from mimoagent.testing import ScriptedModel
from mimoagent.worktree.script import run_script
from tests.environments.test_engines import OUTAGE, relay  # noqa: F401
from tests.support.engines import RUN_ARGS, docker_block
from tests.support.runs import LOCAL, SOLVE, config, containers_with, task


async def until(condition):
    while not condition():
        await asyncio.sleep(0.02)


@pytest.mark.parametrize("backend", ["local", "docker"])
@pytest.mark.parametrize("hangs_in", ["the grading", "the control", "the second grading"])
async def test_a_cancel_leaves_no_sandbox_and_no_script_directory(tmp_path, monkeypatch, backend, hangs_in):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", None)
    label, hanging = f"test={uuid.uuid4()}", []
    gradings = iter(["the grading", "the control", "the second grading"])

    class Hanging(Generic):
        async def grade(self, environment, new_sandbox):
            if (grading := next(gradings)) == hangs_in:
                hanging.append(environment)
                await run_script(environment, 'touch "$T/made" "$CWD/hanging"; sleep 600', cause="hung")
            elif grading == "the grading":
                raise InconclusiveError("too slow", cause="verifier_timeout")
            return await super().grade(environment, new_sandbox)

    def leftovers():
        return list(tmp_path.iterdir()) if backend == "local" else containers_with(label)

    run_args = [*RUN_ARGS, "--label", label]
    environment = LOCAL if backend == "local" else docker_block(image="testbed/debian", run_args=run_args)
    with ScriptedModel([SOLVE]) as model:
        async with RolloutPool(config(model, environment), own_thread=False, retries=9) as pool:
            request = pool.submit(task(dataset_type=Hanging))
            await until(lambda: hanging)
            await hanging[0].execute("until [ -e hanging ]; do sleep 0.05; done", timeout=120)
            assert len(leftovers()) == (2 if backend == "local" else 1)
            await pool.cancel(request)
            assert leftovers() == []


async def test_groups_wait_for_an_engine_that_is_away(relay):  # noqa: F811
    with ScriptedModel([SOLVE]) as model:
        async with RolloutPool(config(model, docker_block(image="testbed/debian")), workers=2) as pool:
            relay.refusing = True
            asyncio.get_running_loop().call_later(OUTAGE, setattr, relay, "refusing", False)
            for name in "ab":
                pool.submit(task(name))
            given = {group.instance_id: group.rewards async for group in pool.groups()}
    assert given == {"a": [1], "b": [1]}


async def test_each_group_that_a_lasting_outage_costs_is_named(relay):  # noqa: F811
    environment, named = docker_block(image="testbed/debian", outage_timeout=1), {}
    with ScriptedModel([SOLVE]) as model:
        async with RolloutPool(config(model, environment), workers=2) as pool:
            relay.refusing = True
            requests = {pool.submit(task(name)): name for name in ("first", "second")}
            while pool.pending:
                with pytest.raises(InfraError) as caught:
                    await anext(pool.groups())
                named[caught.value.request] = str(caught.value)
            assert named.keys() == requests.keys()
            assert all(f"request {request} ({name})" in named[request] for request, name in requests.items())
            relay.refusing = False
            assert (await pool.run(task())).rewards == [1]
