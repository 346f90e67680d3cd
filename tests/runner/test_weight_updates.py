"""A pool on the token-in model, while a trainer changes the weights under it again and again."""

import asyncio
import itertools
import re

from mimoagent import EngineReply, RolloutPool, clock
from tests.models.tokens.support import Script, block, make_model, spelled, tokenizer_of, user, written

UPDATES, GROUPS, SIZE, TURNS, WORKERS = 20, 50, 4, 2, 40
TIME_LIMIT, PAUSE = 600, 1000
"""In seconds. The clock is put forward in each pause, so the test does not depend on the machine's speed."""
HELD_UPDATES = 5
"""Between these first updates no reply is completed, so one generation is aborted again and again."""


class Engine:
    """Completes only as many replies as it is allowed. An update aborts the others with the ids so far.

    A token's logprob is minus one more than the version that sampled it. The engine reports no versions.
    """

    def __init__(self):
        self.version, self.is_loading, self.aborts, self.faults = 0, False, 0, []
        self.busy = self.replies_left = 0
        self._changed, self._contexts = asyncio.Event(), {}

    def is_held(self, requests):
        return self.replies_left <= 0 and self.busy >= requests

    def wake(self):
        self._changed.set()
        self._changed = asyncio.Event()

    async def __call__(self, request):
        if self.is_loading:
            self.faults.append("a request came during an update")
        prompt, before = list(request.prompt), self._contexts.get(request.key, [])
        if prompt[: len(before)] != before:
            self.faults.append("a prompt does not go on from what was sampled")
        text = tokenizer_of("chatml").decode(prompt)
        reply = written("chatml", "answer-" + re.findall(r"Say (\d+)", text)[-1], encode=spelled)
        rest = reply[len(text.rpartition("assistant\n")[2]) :]
        ids, version = rest[: min(1, len(rest) - 1)], self.version
        self.busy += 1
        while not self.is_loading and self.replies_left <= 0:
            await self._changed.wait()
        self.busy -= 1
        if self.is_loading:
            self.aborts += bool(ids)
        else:
            ids, self.replies_left = rest, self.replies_left - 1
        self._contexts[request.key] = prompt + ids
        return EngineReply(ids, [-1.0 - version] * len(ids), "stop" if ids == rest else "abort")


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


async def test_two_hundred_rollouts_outlast_twenty_updates_that_pause_and_abort(monkeypatch):
    engine, skipped, now = Engine(), [], clock.now
    monkeypatch.setattr(clock, "now", lambda: now() + sum(skipped))
    config = {
        "agent": {"tools": [], "system_template": "", "instance_template": "{{ task }}"}
        | {"time_limit": TIME_LIMIT},
        "environment": {"environment_class": "none"},
        "model": block(engine=engine, retry_wait=0.001),
        "rewards": ["exact_match"],
    }
    async with RolloutPool(config, workers=WORKERS) as pool:
        for number in range(GROUPS):
            row = {"instance_id": number, "queries": [f"Say {number}"] * TURNS, "answer": f"answer-{number}"}
            pool.submit(row, num_rollouts=SIZE)
        for update in range(UPDATES):
            await until(lambda: engine.is_held(WORKERS // 2) or pool.stats()["groups/finished"] == GROUPS)
            await pool.pause()
            engine.is_loading = True
            engine.wake()
            skipped.append(PAUSE)
            await asyncio.sleep(0.05)
            await until(lambda: not engine.busy)
            engine.version, engine.is_loading = update + 1, False
            engine.replies_left = 0 if update < HELD_UPDATES else 20
            await pool.resume(policy_version=update + 1)
        engine.replies_left = GROUPS * SIZE * TURNS
        engine.wake()
        groups = [group async for group in pool.groups()]

    results = [result for group in groups for result in group.results]
    assert engine.faults == []
    assert not {result.error for result in results} - {None}
    assert engine.aborts >= 200
    assert len({result.unit_id for result in results}) == len(results) == 200
    assert {(result.reward, result.stop_reason, result.attempts) for result in results} == {
        (1, "finished", 1)
    }
    spans = [row["policy_versions"] for group in groups for row in group.sequences]
    assert sum(newest - oldest >= HELD_UPDATES for oldest, newest in spans) >= WORKERS // 2
    seen = set()
    for group in groups:
        assert len(group.sequences) == SIZE
        reply = written("chatml", f"answer-{group.instance_id}", encode=spelled)
        for row in group.sequences:
            sampled = [place for place, mask in enumerate(row["loss_mask"]) if mask]
            assert [row["input_ids"][place] for place in sampled] == reply * TURNS
            versions = [int(-1 - row["logprobs"][place]) for place in sampled]
            assert row["policy_versions"] == [min(versions), max(versions)]
            seen.update(versions)
        assert group.oldest_version == min(row["policy_versions"][0] for row in group.sequences)
    assert seen == set(range(UPDATES + 1))


async def test_a_clock_that_rounds_backwards_costs_no_reply(monkeypatch):
    readings = itertools.count(0, -1e-9)
    monkeypatch.setattr("mimoagent.clock.now", lambda: next(readings))
    reply = await make_model(engine=Script(written("chatml", "yes"))).query([user("Say yes")])
    assert reply.waited == 0
