"""Nothing that happens before the policy has acted is its own."""

import pytest

from mimoagent import ModelQueryError, run_rollouts
from mimoagent.testing import Call, Fault, ScriptedModel, Turn
from tests.support.runs import SOLVE, config, task

FILTERED = Turn("I", finish_reason="content_filter")
ROWS = [{"instance_id": str(n), "problem_statement": "Say hi.", "answer": "hi"} for n in range(9)]


def questions(model, **keys):
    settings = config(model, {"environment_class": "none"}, tools=[])
    return settings | {"model": model.config(**keys), "rewards": ["exact_match"]}


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ([Fault.overflow()], (None, "first_request_too_long")),
        ([FILTERED], (None, "first_reply_filtered")),
        ([SOLVE, FILTERED], (1, None)),
    ],
)
def test_an_overflow_or_a_filter_is_graded_only_after_the_policy_has_acted(script, expected):
    with ScriptedModel(script) as model:
        [result] = run_rollouts(config(model), [task()])
    assert (result.reward, result.error_cause) == expected


def test_a_run_in_which_nothing_fits_stops_and_names_the_key():
    with ScriptedModel([Fault.overflow()]) as model, pytest.raises(ModelQueryError, match="max_tokens"):
        run_rollouts(questions(model), ROWS)
    assert len(model.requests) == 3


def test_each_rollout_of_a_group_has_a_seed_of_its_own_and_the_same_one_every_time():
    with ScriptedModel(["hi"]) as model:
        for count in (3, 3, 1):
            run_rollouts(questions(model, model_kwargs={"seed": 7}), ROWS[:1], num_rollouts=count)
    seeds = [request.body["seed"] for request in model.requests]
    assert (len(set(seeds[:3])), seeds[3:]) == (3, [*seeds[:3], 7])


@pytest.mark.parametrize("calls_work", [False, True])
def test_calls_that_are_only_ever_text_get_a_warning_about_the_server(caplog, calls_work):
    as_text = '<tool_call>\n{"name": "bash", "arguments": {"command": "ls"}}\n</tool_call>'
    with ScriptedModel([as_text, *[Call("bash", {"command": "ls"})] * calls_work]) as model:
        run_rollouts(config(model), [task()])
    assert ("tool-call parser" in caplog.text) != calls_work
