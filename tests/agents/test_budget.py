"""The agent's clock."""

import asyncio
import dataclasses
import time

import pytest

from mimoagent import Model, Reply
from mimoagent.agents.base import AgentContext
from mimoagent.agents.budget import Budget
from mimoagent.errors import LimitExceededError
from mimoagent.models.base import ModelConfig


async def test_pauses_that_overlap_count_once():
    now = [0.0]
    budget = Budget(seconds=100, time=lambda: now[0])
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


async def test_a_wrapper_makes_each_call_that_the_budget_allows():
    class Quick(Model):
        async def query(self, messages, tools=(), options=None):
            return Reply({"role": "assistant", "content": "a"})

    async def around(ask):
        return dataclasses.replace(await ask(), flags=frozenset([f"call {context.budget.steps}"]))

    context = AgentContext(Quick(ModelConfig(model_name="m")), None, budget=Budget(2), around_query=around)
    segment = context.recorder.segment()
    for _ in range(2):
        await context.query(segment)
    with pytest.raises(LimitExceededError, match="2 steps"):
        await context.query(segment)
    assert context.flags == {"call 0", "call 1"}
