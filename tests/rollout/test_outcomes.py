"""Each row of the table in docs/rewards.md, as the runner decides it."""

import asyncio
import itertools
from collections import Counter

import pytest

from mimoagent import Agent, AgentResult, Dataset, Grade, InputError, run_rollouts, run_rollouts_async
from mimoagent.environments.local import LocalEnvironment
from mimoagent.errors import InconclusiveError, InfraError, ModelQueryError
from mimoagent.testing import Call, Fault, ScriptedModel, Turn
from tests.support.runs import LOCAL, SOLVE, config, lines, read_json, task


def outcome(result):
    return result.exit_status, result.reward, result.stop_reason


def graded_by(grade):
    async def method(self, environment, new_sandbox):
        return await grade(environment)

    return type(grade.__name__, (Dataset,), {"grade": method, "__module__": __name__})


@pytest.mark.parametrize(
    ("script", "agent", "expected"),
    [
        ([SOLVE], {}, ("Idle - Pass", 1, "finished")),
        ([], {}, ("Idle - Fail", 0, "finished")),
        ([SOLVE, SOLVE], {"step_limit": 1}, ("LimitsExceeded - Pass", 1, "step_limit")),
        ([SOLVE, SOLVE], {"token_limit": 1}, ("LimitsExceeded - Pass", 1, "token_limit")),
        (
            [Call("bash", {"command": "sleep 25"})],
            {"time_limit": 1},
            ("LimitsExceeded - Fail", 0, "time_limit"),
        ),
        ([SOLVE, Fault.overflow()], {}, ("LimitsExceeded - Pass", 1, "context_overflow")),
        ([SOLVE, Turn()], {}, ("LimitsExceeded - Pass", 1, "empty_reply")),
        ([SOLVE, Fault.status(400)], {}, ("ModelQueryError", None, "error")),
        ([Call("bash", {"command": "rm -rf $PWD"})], {}, ("Idle - Fail", 0, "model_patch_capture_failed")),
    ],
)
def test_how_the_agent_ends(script, agent, expected):
    with ScriptedModel(script) as model:
        [result] = run_rollouts(config(model, **agent), [task()])
    assert outcome(result) == expected
    assert (result.error is None) == (result.reward is not None)


@pytest.mark.parametrize(
    ("row", "top", "options"),
    [
        (task(test_command=None, test_files=None), {}, {}),
        (task(), {}, {"skip_reward": True}),
        (task(), {"use_dataset_env": False}, {}),
    ],
)
def test_without_grading_there_is_no_reward_and_no_suffix(row, top, options):
    with ScriptedModel([Call("bash", {"command": "ls"})]) as model:
        [result] = run_rollouts({**config(model), **top}, [row], **options)
    assert (*outcome(result), result.error) == ("Idle", None, "finished", None)
    assert ("answer" in model.requests[1].messages[-1]["content"]) == (not top)


@pytest.mark.parametrize(("keys", "status"), [({}, "Idle - Fail"), ({"pass_threshold": 0.5}, "Idle - Pass")])
def test_partial_credit_passes_only_from_the_threshold(keys, status):
    async def half(environment):
        return Grade(0.5)

    with ScriptedModel() as model:
        [result] = run_rollouts(config(model, {**LOCAL, **keys}), [task(dataset_type=graded_by(half))])
    assert (result.exit_status, result.reward) == (status, 0.5)


def test_a_failure_that_the_untouched_task_lacks_is_a_zero_and_those_that_fail_together_share_a_control():
    gradings = []

    async def fragile(environment):
        gradings.append(touched := (await environment.execute("test -e answer")).ok)
        if touched:
            raise InconclusiveError("no reward file", cause="reward_file_missing")
        while len(gradings) < 5:
            await asyncio.sleep(0.01)
        await asyncio.sleep(2)
        return Grade(0)

    with ScriptedModel([SOLVE]) as model:
        results = run_rollouts(
            config(model), [task(dataset_type=graded_by(fragile))], num_rollouts=4, workers=4, max_grading=4
        )
    assert {outcome(result) for result in results} == {("Idle - Fail", 0, "reward_file_missing")}
    assert gradings.count(False) == 1


async def always_inconclusive(environment):
    raise InconclusiveError("no reward file", cause="reward_file_missing")


async def crashing(environment):
    raise KeyError("bug")


async def not_a_number(environment):
    return Grade(float("nan"))


@pytest.mark.parametrize(
    ("grade", "cause"),
    [
        (always_inconclusive, "reward_file_missing"),
        (crashing, "grader_crashed"),
        (not_a_number, "reward_not_finite"),
    ],
)
def test_a_failure_of_the_grader_has_no_reward(tmp_path, grade, cause):
    with ScriptedModel([SOLVE]) as model:
        [result] = run_rollouts(config(model), [task(dataset_type=graded_by(grade))], output=tmp_path)
    assert (result.exit_status, result.reward, result.error_cause) == ("Idle - RewardError", None, cause)
    extra = read_json(tmp_path / "t/reward_extra_info.json")
    assert (extra["error_category"], extra["error"]) == ("reward/testbed_corrupted", cause)


@pytest.mark.parametrize(("retries", "expected"), [(2, ("Idle - Pass", 3)), (1, ("InfraError", 2))])
def test_infrastructure_is_retried_in_a_fresh_sandbox(tmp_path, retries, expected):
    starts = itertools.count(1)

    class Unsteady(LocalEnvironment):
        async def start(self):
            if next(starts) <= 2:
                raise InfraError("no capacity", cause="sandbox_start_failed")
            await super().start()

    with ScriptedModel([SOLVE]) as model:
        settings = config(model, {"environment_class": Unsteady})
        [result] = run_rollouts(settings, [task()], retries=retries, output=tmp_path)
    assert (result.exit_status, result.attempts) == expected
    assert "no capacity" in (tmp_path / "t/instance.log").read_text()
    assert (tmp_path / "t/record.jsonl").read_text().count('"type":"start"') == 1


def test_a_failed_teardown_does_not_cost_the_result():
    class Sticky(LocalEnvironment):
        async def stop(self):
            await super().stop()
            raise InfraError("the engine hung", cause="engine_lost")

    with ScriptedModel([SOLVE]) as model:
        [result] = run_rollouts(config(model, {"environment_class": Sticky}), [task()])
    assert result.reward == 1


@pytest.mark.parametrize("bug", [ValueError, FileNotFoundError])
def test_one_crashing_agent_stops_no_other(tmp_path, bug):
    class Moody(Agent):
        async def run(self, task):
            raise bug(task)

    with ScriptedModel() as model:
        results = run_rollouts(config(model, type=Moody), [task("a"), task("b")], output=tmp_path)
    assert [(result.exit_status, result.reward) for result in results] == [(bug.__name__, None)] * 2
    assert "raise bug(task)" in read_json(tmp_path / "a/traj.json")["info"]["traceback"]


def test_a_wrong_key_stops_the_run_and_costs_no_earlier_result(tmp_path):
    rows = [task(f"t{n}") for n in range(5)]
    with ScriptedModel([SOLVE], api_key="right") as model:
        run_rollouts(config(model), rows[:1], output=tmp_path)
        wrong = {**config(model), "model": model.config(api_key="wrong")}
        for redo in (True, False):
            with pytest.raises(ModelQueryError, match="key"):
                run_rollouts(wrong, rows, output=tmp_path, redo_existing=redo)
    assert [line["exit_status"] for line in lines(tmp_path)] == ["Idle - Pass", "ModelQueryError"]


def test_the_global_call_limit_stops_the_run(monkeypatch):
    monkeypatch.setenv("MIMOAGENT_GLOBAL_CALL_LIMIT", "3")
    with ScriptedModel([SOLVE]) as model, pytest.raises(ModelQueryError, match="GLOBAL_CALL_LIMIT"):
        run_rollouts(config(model), [task()], num_rollouts=5)
    assert len(model.requests) == 3


def test_local_refuses_a_task_that_needs_its_own_file_system_before_anything_starts(tmp_path):
    row = task("needy", dataset_type="deepswe", docker_image="x", test_sh="true", base_commit="abc1234")
    with ScriptedModel() as model, pytest.raises(InputError, match=r"needy: .*/tests.*Docker"):
        run_rollouts(config(model), [task(), row], output=tmp_path / "out")
    assert not model.requests
    assert not (tmp_path / "out").exists()


async def test_workers_bound_the_rollouts_at_once():
    running, counts = set(), []

    async def script(request):
        running.add(id(request))
        counts.append(len(running))
        async with asyncio.timeout(60):
            while max(counts) < 3:
                await asyncio.sleep(0.01)
        await asyncio.sleep(0.2)
        running.remove(id(request))
        return "Done."

    with ScriptedModel(script) as model:
        await run_rollouts_async(
            {**config(model), "use_dataset_env": False}, [task()], num_rollouts=9, workers=3
        )
    assert max(counts) == 3


async def test_the_blocking_call_works_inside_a_running_loop():
    with ScriptedModel([SOLVE]) as model:
        assert run_rollouts(config(model), [task()])[0].passed


async def test_starting_and_grading_have_limits_of_their_own():
    now, most = Counter(), Counter()

    async def occupy(phase, seconds):
        now[phase] += 1
        most[phase] = max(most[phase], now[phase])
        await asyncio.sleep(seconds)
        now[phase] -= 1

    class Slow(Dataset):
        async def setup(self, environment):
            await occupy("starting", 0.1)

        async def grade(self, environment, new_sandbox):
            await occupy("grading", 0.1)
            return Grade(1)

    class Waiting(Agent):
        async def run(self, task):
            await everyone.wait()  # so neither limit holds the agents back
            return AgentResult()

    everyone = asyncio.Barrier(5)
    with ScriptedModel() as model:
        options = {"num_rollouts": 5, "workers": 5, "max_starting": 1, "max_grading": 1}
        results = await run_rollouts_async(config(model, type=Waiting), [task(dataset_type=Slow)], **options)
    assert all(result.passed for result in results)
    assert most == {"starting": 1, "grading": 1}
