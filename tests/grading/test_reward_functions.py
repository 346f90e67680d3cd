"""`rewards:`, from the config to the result."""

import asyncio
import functools
import itertools
import json
import math
import re
import sys
import threading

import pytest

from mimoagent import Grade, InputError, RolloutPool, group_reward, load_config, run_rollouts
from mimoagent.grading.rewards import math_worker
from mimoagent.testing import Call, Fault, ScriptedModel, Turn
from mimoagent.trajectory.messages import Usage, text_of
from tests.support.engines import missing
from tests.support.runs import LOCAL, SOLVE, cli, config, lines, read_json, task
from tests.training.support import exported

NONE = {"environment_class": "none"}


def run(rewards, script=(SOLVE, "Done."), rows=None, environment=LOCAL, **options):
    with ScriptedModel(script) as model:
        settings = {
            "environment": environment,
            "model": model.config(token_capture="vllm"),
            "rewards": rewards,
        }
        return run_rollouts(settings, rows or [task()], **options)


def ask(rewards, script, rows, agent=(), **options):
    with ScriptedModel(script) as model:
        settings = {**config(model, NONE, tools=[], **dict(agent)), "rewards": rewards}
        return run_rollouts(settings, rows, **options)


def question(instance_id="q", **fields):
    return {"instance_id": instance_id, "problem_statement": f"Answer {instance_id}.", **fields}


def constant(rollout, value=1):
    return value


def test_the_reward_is_the_weighted_sum_and_its_parts_reach_every_output(tmp_path):
    rewards = [
        {"function": "task", "weight": 2},
        {"function": constant, "weight": -3, "config": {"value": 0.5}},
        {
            "function": functools.partial(constant, value=Grade(7, "Seven.", {"a": 1})),
            "name": "metric",
            "weight": 0,
        },
    ]
    [result] = run(rewards, output=(out := tmp_path / "run"))
    parts = {"task": 1, "constant": 0.5, "metric": 7}
    assert (result.reward, result.passed, result.reward_parts) == (0.5, True, parts)
    assert lines(out)[0]["reward_parts"] == read_json(out / "t/traj.json")["info"]["reward_parts"] == parts
    assert read_json(out / "t/reward_extra_info.json")["reward_details"]["metric"]["output"] == "Seven."
    assert [exported(out, format)[0][0]["reward_parts"] for format in ("tokens", "sft")] == [parts] * 2
    assert json.loads(cli("stats", out, "--json").stdout)["reward_parts"] == parts


def test_a_function_sees_the_rollout_and_the_sandbox_before_the_tests_and_cannot_alter_the_record():
    seen = {}

    async def looking(rollout):
        seen.update(
            roles=[message["role"] for message in rollout.messages],
            files=(await rollout.environment.execute("ls")).output,
            said=(rollout.response, rollout.steps, rollout.stop_reason, list(rollout.segments)),
            row=(rollout.row.hint, rollout.row["hint"], rollout.row.get("absent", 3)),
            patched="+42" in rollout.patch and rollout.usage.output_tokens > 0,
        )
        rollout.messages[-1]["content"] = rollout.segments["main"].messages[-1]["content"] = "Altered."
        return 0

    def blocking(rollout):
        return int(rollout.environment.read_file("answer"))

    [result] = run(["task", looking, blocking], rows=[task(hint="h")])
    assert seen == {
        "roles": ["system", "user", "assistant", "tool", "assistant"],
        "files": "answer\n",
        "said": ("Done.", 2, "finished", ["main"]),
        "row": ("h", "h", 3),
        "patched": True,
    }
    assert result.reward_parts["blocking"] == 42
    assert result.trajs["main"]["messages"][-1]["content"] == "Done."


def test_slow_functions_block_neither_the_loop_nor_each_other():
    everyone = threading.Barrier(40, timeout=120)
    results = ask([lambda rollout: everyone.wait() >= 0], ["Hi."], [question()], num_rollouts=40, workers=40)
    assert {result.reward for result in results} == {1}


@pytest.mark.parametrize(
    "function",
    [
        lambda rollout: 1 / 0,
        lambda rollout: sys.exit(3),
        lambda rollout: next(iter([])),
        lambda rollout: rollout.response and open("/absent"),  # noqa: PTH123, SIM115
    ],
)
def test_a_function_that_raises_gives_no_reward_and_its_traceback(function):
    [result] = run(["task", function])
    assert (result.exit_status, result.reward, result.reward_parts) == (
        "Idle - RewardError",
        None,
        {"task": 1},
    )
    assert "test_reward_functions.py" in result.traceback


@pytest.mark.parametrize("value", [None, math.nan, math.inf, "1", [1], Grade(None), 1e308])
def test_what_is_no_finite_number_gives_no_reward(value):
    [result] = ask([{"function": lambda rollout: value, "weight": 10}], ["Hi."], [question()])
    assert (result.reward, result.error_cause) == (None, "reward_not_finite")


def test_a_function_that_hangs_gives_no_reward():
    async def hanging(rollout):
        await asyncio.Event().wait()

    [result] = ask([{"function": hanging, "timeout": 0.1}], ["Hi."], [question()])
    assert (result.reward, result.error_cause) == (None, "reward_timeout")


@pytest.mark.parametrize(
    ("command", "keys", "reward"),
    [("rm -rf $PWD", {}, 0), ("rm answer", {}, 0), ("rm answer", {"wreck_reward": -1}, -1)],
)
def test_a_wreck_gets_nothing_from_the_other_parts(command, keys, reward):
    async def reading(rollout):
        return len(await rollout.environment.read_file("answer"))

    script = [Call("bash", {"command": command})]
    [result] = run(["task", constant, reading], script, environment={**LOCAL, **keys})
    assert (result.exit_status, result.reward) == ("Idle - Fail", reward)


@group_reward
def rank(rollouts):
    lengths = [len(rollout.response) for rollout in rollouts]
    return [
        sorted(lengths).index(length) + rollout.reward_parts["constant"]
        for length, rollout in zip(lengths, rollouts, strict=True)
    ]


def test_a_group_reward_compares_the_graded_and_is_given_again_when_a_rollout_joins(tmp_path):
    replies = iter(["ccc", Fault.status(400), "a", "bb"])
    with ScriptedModel(lambda request: next(replies)) as model:
        settings = {**config(model, NONE, tools=[]), "rewards": [{"function": constant, "weight": 0}, rank]}
        first, second = (
            run_rollouts(settings, [question()], num_rollouts=3, output=tmp_path) for _ in range(2)
        )
    assert [result.reward for result in first] == [2, None, 1]
    assert [result.reward for result in second] == [3, 2, 1]
    assert read_json(tmp_path / "q/rollout_0/traj.json")["info"]["reward"] == 3
    assert (len(model.requests), len(lines(tmp_path)), second[0].steps) == (4, 3, 1)


async def test_the_pool_gives_group_rewards_too():
    replies = iter(["ccc", "a"])
    with ScriptedModel(lambda request: next(replies)) as model:
        async with RolloutPool({**config(model, NONE, tools=[]), "rewards": [constant, rank]}) as pool:
            group = await pool.run(question(), num_rollouts=2)
    assert [result.reward_parts["rank"] for result in group.results] == [2, 1]


@pytest.mark.parametrize("values", [[1], [1, None], 1, {0: 1, 1: 1}])
def test_a_group_reward_that_misses_a_rollout_gives_none_to_all(values):
    results = ask([group_reward(lambda rollouts: values)], ["Hi."], [question()], num_rollouts=2)
    assert [result.exit_status for result in results] == ["Idle - RewardError"] * 2


@pytest.mark.parametrize(
    ("function", "keys", "answer", "reply", "reward"),
    [
        ("exact_match", {}, "Paris", " Paris\n", 1),
        ("exact_match", {}, "Paris", "paris", 0),
        ("exact_match", {"ignore_case": True}, ["Lutetia", "Paris"], "paris", 1),
        ("exact_match", {}, '["4", "four"]', "four", 1),
        ("exact_match", {}, 4.0, "4", 1),
        ("exact_match", {}, 0, "0", 1),
        ("exact_match", {"pattern": r"A: (\d+)"}, 4, "A: 3, or rather A: 4", 1),
        ("exact_match", {"pattern": r"A: (\d+)"}, 4, "4", 0),
        ("regex", {"pattern": "(?s)^<think>.*</think>"}, None, "<think>\n</think>Hi.", 1),
        ("regex", {"pattern": "^<think>"}, None, "Hi.", 0),
        ("length_penalty", {"max_tokens": 100}, None, Turn("Hi.", usage=Usage(500, 25)), -0.25),
        ("length_penalty", {"max_tokens": 20}, None, Turn("Hi.", usage=Usage(1, 25)), -1),
        ("length_penalty", {"free_tokens": 25}, None, Turn("Hi.", usage=Usage(1, 25)), 0),
        ("length_penalty", {}, None, Turn("Hi.", usage=Usage()), None),
    ],
)
def test_built_in_functions(function, keys, answer, reply, reward):
    [result] = ask([{"function": function, "config": keys}], [reply], [question(answer=answer)])
    assert result.reward == reward


def test_our_message_about_a_limit_is_not_taken_for_the_answer():
    rewards = [{"function": "exact_match", "config": {"pattern": r"\d+"}}]
    [result] = ask(rewards, [Call("none")], [question(answer=1)], agent={"step_limit": 1})
    assert (result.stop_reason, result.reward) == ("step_limit", 0)


def test_math_compares_values_and_outlasts_an_endless_answer(monkeypatch):
    try:
        math_worker.require()
    except InputError as error:
        missing(str(error))
    monkeypatch.setattr(math_worker, "_PROCESSOR_SECONDS", 3)
    cases = {
        "half": (r"\frac{1}{2}", r"So it is $\boxed{0.5}$.", 1),
        "wrong": ("3", "The answer is 4.", 0),
        "endless": ("3", r"$\boxed{9^{9^{9^{9}}}}$", 0),
        "after": (12, "It is 12.", 1),
    }
    rows = [question(name, answer=answer) for name, (answer, _, _) in cases.items()]
    results = ask(["math"], lambda request: cases[text_of(request.messages[-1]).split()[-1][:-1]][1], rows)
    assert [result.reward for result in results] == [reward for _, _, reward in cases.values()]


@pytest.mark.parametrize(
    ("rewards", "complaint"),
    [
        ([], "at least 1 item"),
        (["exact_mach"], "did you mean 'exact_match'"),
        (["regex"], "pattern: Field required"),
        ([{"function": "regex", "config": {"pattern": "("}}], "valid regular expression"),
        ([{"function": "length_penalty", "config": {"max_token": 5}}], "did you mean 'max_tokens'"),
        ([{"function": constant, "config": {"valu": 1}}], "unexpected keyword argument 'valu'"),
        ([{"function": "task", "config": {"a": 1}}], "takes no config"),
        ([{"function": "task", "wieght": 2}], "did you mean 'weight'"),
        ([{"function": "exact_match", "field": "b"}], "go under `config:`"),
        ([constant, constant], "give each a `name`"),
        (["math.pi"], "is not a function"),
    ],
)
def test_a_bad_entry_is_refused_on_loading(rewards, complaint):
    with pytest.raises(InputError, match=complaint):
        load_config({"environment": LOCAL, "rewards": rewards}, agent=False)


@pytest.mark.parametrize(
    ("rewards", "row", "complaint"),
    [
        (["exact_match"], question(), "the row's field 'answer'"),
        (["exact_match"], question(answer={"value": 4}), "as text or a number"),
        (["task", constant], question(), "no tests and no rubric"),
        (["task"], task(), "needs a sandbox"),
    ],
)
def test_a_task_that_cannot_be_graded_is_refused_before_the_run(rewards, row, complaint):
    with pytest.raises(InputError, match=complaint):
        ask(rewards, [], [row])


def test_a_template_cannot_show_the_field_that_a_reward_reads():
    with ScriptedModel(["4"]) as model:
        agent = {"tools": [], "instance_template": "{{ task }} {{ row.topic }}{{ row.target }}"}
        rewards = [{"function": "exact_match", "config": {"field": "target"}}]
        run_rollouts({**config(model, NONE, **agent), "rewards": rewards}, [question(topic="sums", target=4)])
    assert text_of(model.requests[0].messages[-1]) == "Answer q. sums"


def test_two_hundred_questions_on_a_real_engine(llama_url):
    rows = [
        {"instance_id": f"{a}+{b}", "problem_statement": f"What is {a} + {b}?", "answer": a + b}
        for a in range(20)
        for b in range(10)
    ]
    settings = {
        "agent": {"tools": [], "system_template": "Be brief."},
        "environment": NONE,
        "model": {
            "model_name": "smol",
            "base_url": llama_url,
            "model_kwargs": {"max_tokens": 10, "temperature": 0},
        },
        "rewards": [{"function": "exact_match", "config": {"pattern": r"\d+"}}],
    }
    results = run_rollouts(settings, rows, workers=4)
    numbers = [
        re.findall(r"\d+", result.trajs["main"]["messages"][-1]["content"] or "") for result in results
    ]
    right = [found[-1:] == [str(row["answer"])] for found, row in zip(numbers, rows, strict=True)]
    assert [result.reward for result in results] == right
    assert 0 < sum(right) < 200


def test_a_function_sees_the_flags_of_the_conduct_and_a_group_reward_those_of_grading_too():
    seen = []
    rewards = [
        "task",
        {"function": lambda rollout: seen.append(rollout.flags) or 0, "name": "alone"},
        group_reward(lambda rollouts: seen.append(rollouts[0].flags) or [0]),
    ]
    run(rewards, [Call("bash", {"command": "git log --all; echo 'import os' > conftest.py"})])
    assert seen == [{"answer_lookup"}, {"answer_lookup", "conftest_changed"}]


def test_a_function_cannot_change_the_row_for_the_rest_of_its_group():
    results = ask(
        [lambda rollout: rollout.row.answer.pop()], ["Hi."], [question(answer=[5, 4])], num_rollouts=2
    )
    assert [result.reward for result in results] == [4, 4]


async def exiting(_):
    sys.exit(0)


async def cancelled(_):
    raise asyncio.CancelledError


@pytest.mark.parametrize("function", [exiting, group_reward(cancelled)])
def test_an_async_function_cannot_end_the_run(function):
    assert ask([function], ["Hi."], [question()])[0].error_cause == "grader_crashed"


def test_a_group_is_never_compared_in_part(tmp_path):
    tries = itertools.count()

    def unsteady(rollout):
        return 1 / (next(tries) - 1) * 0

    size = group_reward(lambda rollouts: [len(rollouts)] * len(rollouts))
    with ScriptedModel(["Hi."]) as model:
        base = config(model, NONE, tools=[])
        configs = [base | {"rewards": [unsteady, size]}, base | {"rewards": [unsteady]}]
        for _ in range(2):
            results = run_rollouts(configs, [question()], num_rollouts=4, output=tmp_path)
        assert {result.reward for result in results} == {0, 4}
        with pytest.raises(InputError, match="beyond --num-rollouts"):
            run_rollouts(configs, [question()], num_rollouts=2, output=tmp_path, redo_existing=True)
    assert len(model.requests) == 4
