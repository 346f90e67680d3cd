"""The Python client has the pool's interface."""

import asyncio
import time

import pytest

from mimoagent import InfraError, InputError, ModelQueryError, RolloutPool, load_tasks
from mimoagent.testing import Fault, ScriptedModel
from mimoagent.trainers.service.client import RemotePool
from tests.runner.test_pool import until
from tests.runner.test_pool_for_training import Gate, by_name, question
from tests.service.support import TOKEN, questions_config, serving
from tests.support.runs import SOLVE, config, lines, task


async def test_a_group_is_the_same_as_from_a_pool_in_the_process(tmp_path):
    row = question("q\N{CRAB}", turns=2) | {"system_prompt": "Answer. " * 20_000}
    options = {"num_rollouts": 2, "metadata": {"step": 1}, "sampling": {"temperature": 0.5}}
    with ScriptedModel(by_name()) as model:
        async with RolloutPool(questions_config(model)) as pool:
            here, names = await pool.run(row, **options), set(pool.stats())
    async with serving(output=tmp_path) as served, served.client() as pool:
        there, figures = await pool.run(row, **options), pool.stats()
    for name in ("request", "instance_id", "rewards", "advantages", "sequences", "merges", "metadata"):
        assert getattr(there, name) == getattr(here, name)
    assert len(there.sequences) == len(lines(tmp_path)) == 2
    assert (set(figures), figures["rollouts/finished"], figures["reward"]) == (names, 2, 1)
    assert {request.body["temperature"] for request in served.model.requests} == {0.5}


async def test_a_task_arrives_as_it_was_loaded():
    [loaded] = load_tasks([task(extra={"kept": [1]})])
    async with serving([SOLVE, "Done."], config=config) as served, served.client() as pool:
        [result] = (await pool.run(loaded)).results
    assert (result.reward, result.task_digest) == (1, loaded.digest())


async def test_a_batch_refills_and_waits_for_room_in_a_small_queue():
    tasks = map(question, ["slow", "even", *(f"mixed{n}" for n in range(99))])
    async with serving(limits={"queue": 4}) as served, served.client() as pool:
        groups = await pool.batch(tasks, 3, num_rollouts=2, surplus="cancel")
        assert (pool.stats()["dropped/not_kept"], served.pool.stats()["groups/pending"]) == (1, 0)
    assert [group.instance_id for group in groups] == ["mixed0", "mixed1", "mixed2"]


async def test_a_pause_and_a_version_hold_for_all_clients_and_each_gets_its_own_groups():
    async with serving(gate := Gate()) as served, served.client() as first, served.client() as second:
        assert first.submit(question("a", turns=2)) == second.submit(question("b", turns=2)) == 0
        await until(lambda: len(served.model.requests) == 2)
        await first.pause()
        gate.opened.set()
        await until(lambda: second.stats()["seconds/paused"] > 0.5)
        assert len(served.model.requests) == 2
        await first.resume(policy_version=4)
        await second.resume()
        groups = [group for pool in (first, second) async for group in pool.groups()]
        assert (first.stats()["groups/finished"], second.stats()["policy_version"]) == (1, 4)
    assert [(group.request, group.instance_id) for group in groups] == [(0, "a"), (0, "b")]
    assert [group.sequences[0]["policy_versions"] for group in groups] == [[0, 4]] * 2


async def test_a_group_grows_stale_at_the_client_too_and_a_deadline_cuts():
    async with serving(max_staleness=1) as served, served.client() as pool:
        late = await pool.run(question("slow"), deadline=0.2, min_graded=1)
        pool.submit(question("done"))
        pool.submit(question("slow"))
        await until(lambda: pool.stats()["groups/finished"] == 2 and pool.stats()["rollouts/act"])
        await until(lambda: len(served.model.requests) >= 2)
        await pool.resume(policy_version=2)
        assert [group async for group in pool.groups()] == []
        assert pool.stats()["dropped/stale"] == 2
    assert (late.dropped, late.rewards, late.left_out) == ("too_few_graded", [None], {0: "no reward"})


async def test_errors_come_in_a_groups_place_and_the_pool_stays_usable():
    replies = iter([Fault.status(401), "yes"])
    async with serving(lambda request: next(replies)) as served, served.client() as pool:
        with pytest.raises(InputError, match=r"^request 0 \(bad\): .*needs a problem_statement"):
            await pool.run({"instance_id": "bad"})
        with pytest.raises(ModelQueryError, match=r"^request 1 \(q\): (?!request)") as raised:
            await pool.run(question())
        with pytest.raises(InputError, match="must be JSON"):
            pool.submit(question(), sampling={"engine": print})
        assert (raised.value.request, (await pool.run(question())).rewards) == (1, [1])


async def test_a_trainer_that_blocks_for_longer_than_the_lease_keeps_its_session():
    async def train(pool):
        async with pool:
            pool.submit(question())
            time.sleep(4)
            return [group.rewards async for group in pool.groups()], (await pool.run(question())).rewards

    async with serving(limits={"lease": 3}) as served:
        assert await asyncio.to_thread(asyncio.run, train(served.client())) == ([[1]], [1])


async def test_a_service_that_ends_gives_errors_and_never_a_reward():
    async with serving() as served:
        pool = await served.client().__aenter__()
        waiting = asyncio.create_task(pool.run(question("slow")))
        await until(lambda: served.model.requests)
    for call in (waiting, pool.run(question()), pool.pause()):
        with pytest.raises(InfraError, match="cannot be used") as raised:
            await call
        assert raised.value.cause == "service_lost"
    await pool.__aexit__()


async def test_a_wrong_token_or_address_is_named(monkeypatch):
    monkeypatch.delenv("MIMOAGENT_SERVICE_TOKEN", raising=False)
    async with serving() as served:
        with pytest.raises(InputError, match="token is missing or wrong"):
            await RemotePool(served.url, token=TOKEN + "x").__aenter__()
        with pytest.raises(InfraError, match="not as `mimoagent serve` does"):
            await RemotePool(f"http://127.0.0.1:{served.model.port}", token=TOKEN).__aenter__()
        with pytest.raises(InputError, match="MIMOAGENT_SERVICE_TOKEN"):
            RemotePool(served.url)
        with pytest.raises(InputError, match="must look like"):
            RemotePool(served.url.removeprefix("http://"), token=TOKEN)
        monkeypatch.setenv("MIMOAGENT_SERVICE_TOKEN", TOKEN + "\n")
        async with RemotePool(served.url + "/") as pool:
            assert (await pool.run(question())).rewards == [1]
