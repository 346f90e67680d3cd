"""`RolloutPool`. Its limits on concurrency are in tests/runner/test_limits.py."""

import asyncio
import secrets
from pathlib import Path

import pytest

from mimoagent import InputError, RolloutPool, run_rollouts_async
from mimoagent.datasets.generic import Generic
from mimoagent.errors import InconclusiveError, ModelQueryError
from mimoagent.testing import Call, Fault, ScriptedModel, Turn
from mimoagent.trajectory.messages import Usage, text_of
from tests.gateway.support import bench
from tests.support import engines
from tests.support.runs import LOCAL, SOLVE, containers_with, task, wait_until
from tests.training.support import exported

FOR_EVER = Turn("Too late.", delay=3600)


def pool_config(model, environment=LOCAL, **keys):
    return {"environment": environment, "model": model.config(token_capture="vllm", **keys)}


def by_task(**steps):
    """A script whose first step depends on the task."""

    def script(request):
        [name] = (name for name in steps if f"Solve {name}." in text_of(request.messages[1]))
        return "Done." if request.turn else steps[name]

    return script


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.02)


async def test_a_group_has_the_rows_of_the_export_and_needs_no_files(tmp_path, monkeypatch):
    (cwd := tmp_path / "cwd").mkdir()
    monkeypatch.chdir(cwd)
    with ScriptedModel([SOLVE]) as model:
        agent = {"agent": {"system_template": "Work.", "instance_template": "{{task}}"}}  # no sandbox's path
        async with RolloutPool(pool_config(model) | agent) as pool:
            group = await pool.run(task())
        assert list(cwd.iterdir()) == []
        await run_rollouts_async(pool_config(model) | agent, [task()], output=tmp_path / "run")
    assert [row | {"run": "run"} for row in group.sequences] == exported(tmp_path / "run")[0]
    assert (group.rewards, group.merges.merged) == ([1], 1)


async def test_a_group_says_why_a_rollout_has_no_sequence():
    steps = iter([SOLVE, "No.", Fault.status(400), Turn(calls=[SOLVE], usage=Usage(1, 1))])
    with ScriptedModel(lambda request: "Done." if request.turn else next(steps)) as model:
        async with RolloutPool(pool_config(model)) as pool:
            group = await pool.run(task(), num_rollouts=4)
    assert group.rewards == [1, 0, None, 1]
    assert group.left_out == {2: "no reward", 3: "not_trainable"}
    assert [row["advantage"] for row in group.sequences] == pytest.approx([1 / 3, -2 / 3])


async def test_groups_come_as_they_complete_and_tasks_may_join_meanwhile():
    with ScriptedModel(by_task(slow=FOR_EVER, quick=SOLVE, late=SOLVE)) as model:
        async with RolloutPool(pool_config(model), workers=2) as pool:
            slow, given = pool.submit(task("slow")), []
            pool.submit(task("quick"), num_rollouts=2)
            async for group in pool.groups():
                given.append((group.request, group.instance_id, group.rewards))
                if group.instance_id == "quick":
                    late = pool.submit(task("late"))
                    assert pool.pending == [slow, late]
                else:
                    await pool.cancel(slow)
    assert given == [(1, "quick", [1, 1]), (2, "late", [1])]


async def test_a_consumer_may_wait_for_tasks_until_the_pool_closes():
    given = []

    async def consume():
        async for group in pool.groups(until_closed=True):
            given.append(group.instance_id)

    with ScriptedModel() as model:
        async with RolloutPool(pool_config(model)) as pool:
            consumer = asyncio.create_task(consume())
            await asyncio.sleep(0)
            pool.submit(task())
            await until(lambda: given)
            assert not consumer.done()
        await consumer
    assert given == ["t"]


async def test_sampling_beats_the_config_for_its_own_request_alone():
    kwargs = {"temperature": 0.5, "max_completion_tokens": 99, "extra_body": {"top_k": 20}}
    names = ("temperature", "top_k", "max_tokens", "max_completion_tokens")
    with ScriptedModel() as model:
        async with RolloutPool(pool_config(model, model_kwargs=kwargs)) as pool:
            pool.submit(task(), sampling=(sampling := {"top_k": 1, "max_tokens": 7}))
            sampling["top_k"] = 2
            pool.submit(task())
            assert len([group async for group in pool.groups()]) == 2
    sent = [[request.body.get(name) for name in names] for request in model.requests]
    assert sent == [[0.5, 1, 7, None], [0.5, 20, None, 99]]


async def test_sampling_beats_a_clis_own():
    async with bench(["Hello."], sampling={"temperature": 0.25}) as made:
        await made.cli("chat").say("Hi.").ask(temperature=1, top_p=0.5)
        assert (made.sent["temperature"], made.sent.get("top_p")) == (0.25, None)


async def test_requests_with_sampling_still_take_the_keys_in_turn():
    with ScriptedModel() as model:
        async with RolloutPool(pool_config(model, api_key_pool=["one", "two"])) as pool:
            for _ in range(2):
                await pool.run(task(), sampling={"temperature": 1})
    assert {request.headers["authorization"] for request in model.requests} == {"Bearer one", "Bearer two"}


@pytest.mark.parametrize("way", ["cancel", "cancel the call", "leave"])
async def test_sandboxes_are_gone_when_a_cancellation_returns(way):
    label = f"pool-test={secrets.token_hex(4)}"
    environment = engines.docker_block(image="testbed/debian", run_args=[*engines.RUN_ARGS, "--label", label])
    with ScriptedModel([Call("bash", {"command": "sleep 600"})]) as model:
        async with RolloutPool(pool_config(model, environment), workers=2) as pool:
            if way == "cancel the call":
                call = asyncio.create_task(pool.run(task(), num_rollouts=2))
            else:
                request = pool.submit(task(), num_rollouts=2)
            await until(lambda: len(model.requests) == 2)
            assert len(containers_with(label)) == 2
            if way == "cancel":
                await pool.cancel(request)
            elif way == "cancel the call":
                call.cancel()
                await asyncio.wait([call])
            assert len(containers_with(label)) == (2 if way == "leave" else 0)
        assert (containers_with(label), pool.pending) == ([], [])


async def test_a_failure_that_all_would_share_is_raised_and_the_pool_goes_on():
    with ScriptedModel(by_task(refused=Fault.status(401), fine=SOLVE)) as model:
        async with RolloutPool(pool_config(model)) as pool:
            pool.submit(task("refused"), num_rollouts=2)
            pool.submit(task("fine"))
            with pytest.raises(ModelQueryError, match=r"Check model\.api_key"):
                await anext(pool.groups())
            assert [group.rewards async for group in pool.groups()] == [[1]]


async def test_bad_input_is_refused_at_once():
    with ScriptedModel() as model:
        pool = RolloutPool(pool_config(model))
        with pytest.raises(InputError, match="only inside its `async with`"):
            pool.submit(task())
        async with pool:
            for given, options, complaint in [
                ([task()], {}, "not a list"),
                ({"instance_id": "t"}, {}, "problem_statement"),
                (task(), {"num_rollouts": 0}, "num_rollouts must be"),
                (task(), {"sampling": {"base_url": "http://127.0.0.1:1"}}, "belongs to the connection"),
                (task(), {"sampling": {"temperature": object()}}, "must be JSON"),
                (task(), {"sampling": [0.5]}, "sampling must be a mapping"),
            ]:
                with pytest.raises(InputError, match=complaint):
                    pool.submit(given, **options)
            assert pool.pending == []


async def test_a_key_that_a_command_prints_is_masked_and_not_trained_on():
    key = "sk-" + "s3cret" * 5
    with ScriptedModel([Call("bash", {"command": f"echo {key[:9]}''{key[9:]}"})], api_key=key) as model:
        async with RolloutPool(pool_config(model)) as pool:
            group = await pool.run(task())
    assert key in text_of(model.requests[1].messages[-1])
    assert key not in str(group.results[0].trajs)
    assert (group.sequences, group.left_out) == ([], {0: "secret_masked"})


async def test_rollouts_go_on_while_the_trainer_blocks():
    with ScriptedModel([SOLVE]) as model:
        async with RolloutPool(pool_config(model)) as pool:
            pool.submit(task(), num_rollouts=2)
            wait_until(lambda: len(model.requests) == 4)
            assert [group.rewards async for group in pool.groups()] == [[1, 1]]


async def test_cancelling_a_request_ends_its_control(tmp_path):
    command = f"grep -qx 42 answer && kill -9 $$; echo $$ > {tmp_path}/pid; exec sleep 600"

    class Unclear(Generic):
        async def grade(self, environment, new_sandbox):
            await environment.execute(command, timeout=600)
            raise InconclusiveError("no report", cause="no_report")

    with ScriptedModel([SOLVE]) as model:
        async with RolloutPool(pool_config(model)) as pool:
            request = pool.submit(task(dataset_type=Unclear))
            await until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
            await pool.cancel(request)
            assert not Path("/proc", (tmp_path / "pid").read_text().strip(), "cwd").exists()
