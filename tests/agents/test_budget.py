"""The agent's clock."""

import asyncio
import time

import pytest

from mimoagent import Model, Reply, clock
from mimoagent.agents.base import AgentContext
from mimoagent.agents.budget import Budget
from mimoagent.errors import LimitExceededError
from mimoagent.models.base import ModelConfig


@pytest.fixture
def now(monkeypatch):
    seconds = [0.0]
    monkeypatch.setattr(clock, "now", lambda: seconds[0])
    return seconds


async def test_pauses_that_overlap_count_once(now):
    budget = Budget(seconds=100)
    first, second = budget.paused(), budget.paused()
    async with budget.enforced():
        for step in (first.__enter__, second.__enter__):
            step()
            now[0] += 1000
        for pause in (first, second):
            with budget.model_call():
                now[0] += 1000
            pause.__exit__(None, None, None)
        now[0] += 99
        with budget.model_call():
            pass
        now[0] += 2
        with pytest.raises(LimitExceededError), budget.model_call():
            pass


async def test_a_standstill_is_not_the_agents_time():
    budget = Budget(seconds=1.5)
    async with budget.enforced():
        time.sleep(2)
        await asyncio.sleep(0.05)
        with budget.model_call():
            assert budget.steps == 0


async def test_the_clock_stands_still_while_a_call_is_held(now):
    events = []

    class Quick(Model):
        async def query(self, messages, tools=(), options=None):
            events.append("query")
            return Reply({"role": "assistant", "content": "a"})

    async def hold():
        events.append("hold")
        now[0] += 1000

    context = AgentContext(Quick(ModelConfig(model_name="m")), None, budget=Budget(2, seconds=100), hold=hold)
    segment = context.recorder.segment()
    async with context.budget.enforced():
        for _ in range(2):
            await context.query(segment)
        with pytest.raises(LimitExceededError, match="2 steps"):
            await context.query(segment)
    assert events == ["hold", "query"] * 2
