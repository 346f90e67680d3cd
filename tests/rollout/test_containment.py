"""A fault stays in its own rollout, and is put down to whoever can have caused it."""

import asyncio
import errno
import functools
import socket

import pytest

from mimoagent import Agent, AgentResult, Config, Dataset, Grade, run_rollouts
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
        (OSError("the agent left a directory there"), (0, None)),
        (OSError(errno.ELOOP, "Too many levels of symbolic links"), (0, None)),
        (socket.gaierror(-2, "Name or service not known"), (None, "grader_crashed")),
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


@pytest.mark.parametrize("returned", [None, "Done.", AgentResult(status=None), AgentResult(text=object())])
def test_an_agents_malformed_result_ends_its_rollout_alone(tmp_path, returned):
    class Sloppy(Idle):
        async def run(self, task):
            return returned if task == "Solve a." else AgentResult()

    results = run(full_marks, Sloppy, "ab", output=tmp_path)
    assert [(result.error_cause, result.reward) for result in results] == [("TypeError", None), (None, 1)]


def test_classes_that_share_a_name_stay_apart():
    def grading(reward):
        class Fixed(Bare):
            async def grade(self, environment, new_sandbox):
                return Grade(reward)

        return Fixed

    def saying(text):
        class Fixed(Agent):
            async def run(self, task):
                return AgentResult(text, status=text)

        return Fixed

    rows = [task("a", dataset_type=grading(0.25)), task("b", dataset_type=grading(0.75))]
    with ScriptedModel() as model:
        first, _ = (Config(**config(model, type=saying(text))) for text in ("First", "Second"))
        results = run_rollouts(first, rows, overrides={"agent": {"step_limit": 5}})
    assert [(result.exit_status, result.reward) for result in results] == [
        ("First - Fail", 0.25),
        ("First - Fail", 0.75),
    ]
