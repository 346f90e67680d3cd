"""What asynchronous training needs of a pool: pauses, versions, batches, deadlines, output and stats."""

import asyncio
import itertools
import json
import threading

import pytest

from mimoagent import InputError, ModelQueryError, RolloutPool, regrade
from mimoagent.testing import Fault, ScriptedModel, Turn
from mimoagent.trajectory.messages import text_of
from tests.runner.test_pool import FOR_EVER, until
from tests.support.runs import cli, lines
from tests.training.support import exported


def pool_of(model, agent=(), **options):
    config = {
        "agent": {"tools": [], "system_template": "", "instance_template": "{{ task }}", **dict(agent)},
        "environment": {"environment_class": "none"},
        "model": model.config(token_capture="vllm"),
        "rewards": ["exact_match"],
    }
    return RolloutPool(config, **{"workers": 4} | options)


def question(name="q", turns=1):
    return {"instance_id": name, "queries": [name] * turns, "answer": "yes"}


def by_name():
    """`mixed` tasks are answered rightly and wrongly in turn, `slow` ones never, and all others rightly."""
    replies = {}

    def script(request):
        name = text_of(request.messages[0])
        if name.startswith("mixed"):
            return next(replies.setdefault(name, itertools.cycle(["yes", "no"])))
        return FOR_EVER if name.startswith("slow") else "yes"

    return script


class Gate:
    """A script whose first reply to each rollout waits until it is opened."""

    def __init__(self):
        self.opened = threading.Event()

    async def __call__(self, request):
        await until(self.opened.is_set)
        return "yes"


async def test_a_pause_holds_calls_and_clocks_and_the_versions_are_noted():
    with ScriptedModel(gate := Gate()) as model:
        async with pool_of(model, {"time_limit": 3}) as pool:
            pool.submit(question(turns=3))
            await until(lambda: model.requests)
            await pool.pause()
            gate.opened.set()
            await asyncio.sleep(3.5)
            assert (len(model.requests), pool.stats()["rollouts/act"]) == (1, 1)
            await pool.resume(policy_version=5)
            [group] = [group async for group in pool.groups()]
            later = await pool.run(question())
            assert pool.stats()["seconds/paused"] >= 3.5
    assert (group.rewards, group.results[0].stop_reason) == ([1], "finished")
    assert [row["policy_versions"] for row in (*group.sequences, *later.sequences)] == [[0, 5], [5, 5]]


@pytest.mark.parametrize(("version", "given"), [(1, ["done"]), (2, [])])
async def test_what_is_too_old_is_cancelled_or_dropped(version, given):
    with ScriptedModel(by_name()) as model:
        async with pool_of(model, max_staleness=1) as pool:
            pool.submit(question("done"))
            slow = pool.submit(question("slow"))
            await until(lambda: len(model.requests) == 2 and pool.stats()["groups/finished"])
            await pool.resume(policy_version=version)
            if given:
                await pool.cancel(slow)
            assert [group.instance_id async for group in pool.groups()] == given
            assert pool.stats().get("dropped/stale", 0) == (0 if given else 2)


@pytest.mark.parametrize(("least", "dropped", "rows"), [(2, None, 2), (3, "too_few_graded", 0)])
async def test_a_deadline_cuts_the_straggler_and_gives_it_no_reward(least, dropped, rows):
    replies = iter(["yes", "no", FOR_EVER])
    with ScriptedModel(lambda request: next(replies)) as model:
        async with pool_of(model) as pool:
            group = await pool.run(question(), num_rollouts=3, deadline=3, min_graded=least)
    assert sorted(group.rewards, key=str) == [0, 1, None]
    assert [result.error_cause for result in group.results if result.error] == ["group_deadline"]
    assert (group.dropped, len(group.sequences)) == (dropped, rows)


async def test_a_deadline_counts_neither_the_queue_nor_a_pause():
    with ScriptedModel(by_name()) as model:
        async with pool_of(model, workers=1) as pool:
            slow = pool.submit(question("slow"))
            pool.submit(question(), deadline=2)
            await asyncio.sleep(2.2)
            await pool.pause()
            await pool.cancel(slow)
            await asyncio.sleep(2.2)
            await pool.resume()
            assert [group.rewards async for group in pool.groups()] == [[1]]


@pytest.mark.parametrize("surplus", ["carry", "cancel"])
async def test_a_batch_refills_for_what_it_drops_and_waits_for_no_straggler(surplus):
    names = ["slow", "even0", "mixed0", "even1", "mixed1", *(f"mixed{n}" for n in range(2, 99))]
    tasks = map(question, names)
    with ScriptedModel(by_name()) as model:
        async with pool_of(model) as pool:
            first = await pool.batch(tasks, 8, num_rollouts=2, surplus=surplus)
            figures = pool.stats()
            second = await pool.batch(tasks, 2, num_rollouts=2, surplus=surplus)
    assert len({group.instance_id for group in first + second}) == 10
    assert all(sorted(group.rewards) == [0, 1] for group in first + second)
    assert figures["dropped/not_kept"] == 2
    assert (figures["groups/pending"] > 0, "dropped/surplus" in figures) == (
        surplus == "carry",
        surplus == "cancel",
    )


async def test_a_batch_says_when_the_tasks_run_out_and_loses_no_group():
    with ScriptedModel(by_name()) as model:
        async with pool_of(model) as pool:
            with pytest.raises(InputError, match="run out, and only 1 of the 2"):
                await pool.batch([question("mixed0"), question("even")], 2, num_rollouts=2)
            groups = await pool.batch([question("even")], 2, num_rollouts=2, keep=lambda group: True)
    assert {group.instance_id for group in groups} == {"mixed0", "even"}


async def test_the_output_is_a_run_with_a_group_per_request(tmp_path):
    out, replies, groups = tmp_path / "run", iter(["yes", "no", "yes", "yes", FOR_EVER, FOR_EVER]), []
    with ScriptedModel(lambda request: next(replies)) as model:
        for step in range(2):
            async with pool_of(model, output=out) as pool:
                groups.append(await pool.run(question(), num_rollouts=2, metadata={"step": step}))
                if step:
                    pool.submit(question("cancelled"))
                    await until(lambda: len(model.requests) == 5)
    assert [(group.request, group.metadata) for group in groups] == [(0, {"step": 0}), (1, {"step": 1})]
    assert [line["metadata"]["step"] for line in lines(out)] == [0, 0, 1, 1]
    assert exported(out)[0] == [row | {"run": "run"} for group in groups for row in group.sequences]
    assert not list(out.glob("cancelled/*"))
    assert json.loads(cli("stats", out, "--json").stdout)["pass_rate"] == 0.75
    again = await asyncio.to_thread(regrade, out, [question()])
    assert [(result.request, result.metadata["step"]) for result in again] == [(0, 0), (0, 0), (1, 1), (1, 1)]


async def test_stats_are_flat_numbers_that_can_begin_anew():
    replies = iter(["yes", "no", Fault.status(400)])
    with ScriptedModel(lambda request: next(replies)) as model:
        async with pool_of(model, workers=1) as pool:
            await pool.run(question(), num_rollouts=3)
            figures, later = pool.stats(reset=True), pool.stats()
    assert (figures["rollouts/finished"], figures["reward"], figures["reward_parts/exact_match"]) == (
        3,
        0.5,
        0.5,
    )
    assert sum(value for name, value in figures.items() if name.startswith("errors/")) == 1
    assert figures["seconds/queued"] > 0 and figures["seconds/agent"] > 0
    assert (later["rollouts/finished"], "reward" in later) == (0, False)


async def test_a_failure_in_a_groups_place_names_it():
    with ScriptedModel([Turn("yes")], api_key="right") as model:
        async with RolloutPool(
            {
                "environment": {"environment_class": "none"},
                "agent": {"tools": []},
                "model": model.config(api_key="wrong"),
            }
        ) as pool:
            request = pool.submit(question("lost"))
            with pytest.raises(ModelQueryError, match=r"request 0 \(lost\)") as raised:
                await anext(pool.groups())
    assert raised.value.request == request


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"metadata": {"step": object()}}, "metadata must be JSON"),
        ({"deadline": 0}, "deadline must be"),
        ({"num_rollouts": None}, "whole numbers"),
        ({"sampling": {"extra_body": {"base_url": "http://127.0.0.1:1"}}}, "belongs to the connection"),
        ({"min_graded": 2}, "num_rollouts is only 1"),
    ],
)
async def test_a_bad_request_is_refused_at_once(options, complaint):
    with ScriptedModel() as model:
        async with pool_of(model) as pool:
            with pytest.raises(InputError, match=complaint):
                pool.submit(question(), **options)


async def test_a_missing_row_is_not_taken_for_the_end_of_the_tasks():
    with ScriptedModel() as model:
        async with pool_of(model) as pool:
            with pytest.raises(InputError, match="not a NoneType"):
                await pool.batch([None, question()], 1, num_rollouts=2)


async def test_a_pool_is_used_only_while_it_is_open_and_opened_only_once():
    with ScriptedModel() as model:
        pool = pool_of(model)
        with pytest.raises(InputError, match="async with"):
            pool.stats()
        async with pool:
            with pytest.raises(InputError, match="open already"):
                await pool.__aenter__()
