"""A fault stays in its own rollout, and is put down to whoever can have caused it."""

import asyncio
import errno
import functools

import pytest

from mimoagent import Agent, AgentResult, Dataset, Grade, run_rollouts
from mimoagent.testing import ScriptedModel
from tests.support.runs import config, lines, task


class Idle(Agent):
    async def run(self, task):
        return AgentResult("Done.")


class Bare(Dataset):
    async def setup(self, environment):
        pass


def run(grade, agent=Idle, ids="a", **options):
    dataset = type("Graded", (Bare,), {"grade": grade, "__module__": __name__})
    with ScriptedModel() as model:
        return run_rollouts(
            config(model, type=agent), [task(n, dataset_type=dataset) for n in ids], **options
        )


async def full_marks(self, environment, new_sandbox):
    return Grade(1)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (ConnectionResetError("the reward server"), (None, "grader_crashed")),
        (TimeoutError(), (None, "grader_crashed")),
        (OSError(errno.EMFILE, "Too many open files", "/on/the/host"), (None, "grader_crashed")),
        (None, (0, None)),
    ],
)
def test_only_an_os_error_from_the_sandbox_can_be_the_agents(error, expected):
    gradings = []

    async def failing_once(self, environment, new_sandbox):
        gradings.append(self)
        if len(gradings) == 1:
            if error:
                raise error
            await environment.read_file("missing")
        return Grade(1)

    [result] = run(failing_once)
    assert (result.reward, result.error_cause) == expected


def test_an_agent_that_breaks_its_own_clearing_up_is_still_graded():
    class Untidy(Idle):
        async def stop(self):
            await self.context.environment.read_file("deleted-by-the-agent")

    [result] = run(full_marks, Untidy)
    assert (result.exit_status, result.reward) == ("Idle - Pass", 1)


def nested(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), [])


@pytest.mark.parametrize("details", [{"output": None}, {"extra": None}, {"extra": {"deep": nested(20_000)}}])
def test_details_that_cannot_be_saved_cost_neither_the_reward_nor_the_run(tmp_path, details):
    async def odd(self, environment, new_sandbox):
        return Grade(1, **details)

    run(odd, output=tmp_path)
    assert [line["reward"] for line in lines(tmp_path)] == [1]


def test_a_stray_cancellation_stops_no_other_rollout():
    class Careless(Idle):
        async def run(self, task):
            if task == "Solve a.":
                raise asyncio.CancelledError
            return AgentResult()

    assert [result.reward for result in run(full_marks, Careless, "ab")] == [None, 1]
