"""`max_tokens`, `max_cost` and `redo`: which rollouts of a run are made."""

import pytest

from mimoagent import InputError, Usage, group_reward, run_rollouts
from mimoagent.cli.summary import closing_lines
from mimoagent.testing import Fault, ScriptedModel, Turn
from tests.support.runs import arguments, cli, lines

USAGE = Usage(input_tokens=60, output_tokens=20, cache_read_tokens=20)
PRICES = {"input": 1000, "output": 1500, "cache_read": 500}
"""A call costs $0.10."""
ROWS = [{"instance_id": f"t{n}", "problem_statement": f"t{n}", "answer": "yes"} for n in range(1, 13)]


def settings(model, **keys):
    return {
        "agent": {"tools": [], "instance_template": "{{task}}"},
        "environment": {"environment_class": "none"},
        "model": model.config(**keys),
        "rewards": ["exact_match"],
    }


def asked(model):
    tasks = [request.messages[-1]["content"] for request in model.requests]
    model.requests.clear()
    return tasks


@pytest.mark.parametrize(("flag", "per_rollout"), [("max_tokens", 100), ("max_cost", 0.1)])
def test_a_budget_covers_the_whole_run_and_cuts_nothing_short(tmp_path, flag, per_rollout):
    with ScriptedModel([Turn("yes", usage=USAGE)]) as model:
        for allowed, made in [(2.5, 3), (3, 0), (10, 7), (99, 2)]:
            budget = {flag: round(allowed * per_rollout, 2)}
            results = run_rollouts(settings(model, prices=PRICES), ROWS, output=tmp_path, **budget)
            assert len(asked(model)) == made
            assert [result.reward for result in results] == [1] * len(lines(tmp_path))
    assert len(results) == len(ROWS)


def test_rollouts_that_have_started_are_finished():
    with ScriptedModel([Turn("yes", usage=USAGE, delay=0.05)]) as model:
        results = run_rollouts(settings(model), ROWS, workers=3, max_sandboxes=3, max_tokens=1)
    assert [result.reward for result in results] == [1, 1, 1]


def test_a_model_that_counts_nothing_is_named_once(caplog):
    with ScriptedModel([Turn("yes", usage=Usage())]) as model:
        run_rollouts(settings(model), ROWS[:2], max_tokens=1)
    assert caplog.text.count("reports no token counts") == 1


def test_discarded_replies_count():
    with ScriptedModel([Turn("", usage=USAGE)]) as model:
        assert len(run_rollouts(settings(model, resample_empty_replies=2), ROWS, max_tokens=300)) == 1


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"max_cost": 1}, "needs model.prices"),
        ({"max_cost": float("nan")}, "above 0"),
        ({"max_tokens": 0}, "above 0"),
        ({"redo": "t1"}, "needs the results of an earlier run"),
        ({"redo": "t1", "redo_existing": True}, "either"),
    ],
)
def test_what_could_not_be_honoured_is_refused(tmp_path, options, said):
    with ScriptedModel() as model, pytest.raises(InputError, match=said):
        run_rollouts(settings(model), ROWS, output=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_judge_needs_prices_too_and_counts():
    row = {**ROWS[0], "rubric": {"rubrics": ["It is polite."]}}
    with ScriptedModel([Turn("yes", usage=USAGE)]) as model:

        def run(**judge):
            environment = {"environment_class": "local", "judge_agent": {"model": model.config(**judge)}}
            free = model.config(prices={"input": 0, "output": 0})
            return run_rollouts(
                {"environment": environment, "model": free}, [row], num_rollouts=3, retries=0, max_cost=0.1
            )

        with pytest.raises(InputError, match=r"needs environment\.judge_agent\.model\.prices"):
            run()
        assert len(run(prices=PRICES)) == 1


def test_the_summary_is_of_the_whole_run(tmp_path):
    with ScriptedModel([Turn("yes", usage=USAGE)]) as model:
        config = settings(model, prices=PRICES) | {"rewards": [{"function": "exact_match", "weight": 0.985}]}
        flags = arguments(tmp_path, config, ROWS)
        stopped = cli(*flags, "--max-cost", "0.4", expect=1).stdout
        finished = cli(*flags, "--max-tokens", "1200").stdout
    assert "Tokens: 400\nCost: $0.4000\n" in stopped
    assert "Stopped at --max-cost 0.4 with 8 rollouts left" in stopped
    assert "12  Idle - Fail  (reward 0.985)\n" in finished
    assert "Tokens: 1,200\nCost: $1.20\nOutput" in finished


def test_redo_replaces_the_chosen_results_and_no_others(tmp_path, caplog):
    answers = {"t2": "no", "t4": Fault.status(400)}
    with ScriptedModel(lambda request: answers.get(request.messages[-1]["content"], "yes")) as model:

        def redone(*patterns):
            run_rollouts(settings(model), ROWS, output=tmp_path, redo=patterns, no_retry="Error")
            return asked(model)

        redone()
        assert redone("t1") == ["t1"]
        assert redone("t1.", "t5") == ["t5", "t10", "t11", "t12"]
        del answers["t4"]
        assert redone("ModelQueryError") == ["t4"]
        assert "biases" not in caplog.text
        answers["t2"] = "yes"
        assert redone("fail") == ["t2"]
        assert "biases" in caplog.text
        for pattern in ("t", "("):
            with pytest.raises(InputError, match="--redo"):
                redone(pattern)
    saved = {line["instance_id"]: line["reward"] for line in lines(tmp_path)}
    assert (len(lines(tmp_path)), saved["t2"]) == (12, 1)


def test_redo_by_flag_and_of_one_rollout_of_a_group(tmp_path):
    text = '<tool_call>{"name": "bash", "arguments": {}}</tool_call>'
    with ScriptedModel(lambda request: text if "t2" in request.messages[-1]["content"] else "yes") as model:
        config = settings(model) | {"environment": {"environment_class": "local"}}
        del config["agent"]["tools"]
        for redo, made in [(None, [2, 2]), ("t1/rollout_1", [1, 0]), ("tool_call_in_text", [0, 2])]:
            run_rollouts(config, ROWS[:2], output=tmp_path, num_rollouts=2, redo=redo)
            tasks = asked(model)
            assert [tasks.count("t1"), tasks.count("t2")] == made


def test_a_rerun_that_a_budget_stopped_can_be_finished(tmp_path, caplog):
    with ScriptedModel([Turn("yes", usage=USAGE)]) as model:

        def run(**options):
            run_rollouts(settings(model), ROWS[:4], output=tmp_path, on_progress=seen.append, **options)
            return asked(model), "\n".join(closing_lines(seen[-1], None, ""))

        seen = []
        run()
        made, said = run(redo_existing=True, max_tokens=100)
        assert made == ["t1"] and "Not yet replaced: 3 old results" in said and "--redo outdated" in said
        assert run(redo="outdated", max_tokens=200)[0] == ["t2"]
        made, said = run(redo="outdated")
        assert made == ["t3", "t4"] and "replaced" not in said + caplog.text
        with pytest.raises(InputError, match="matches none"):
            run(redo="outdated")
        run(redo="t[12]", max_tokens=300)
        assert run()[0] == []
    assert "stopped before it had replaced 1 results" in caplog.text
    assert [line["reward"] for line in lines(tmp_path)] == [1] * 4


@group_reward
def share_of_yes(rollouts):
    return [sum(rollout.response == "yes" for rollout in rollouts) / len(rollouts)] * len(rollouts)


def test_a_group_reward_sees_whole_groups_under_a_budget_and_a_redo(tmp_path):
    answers = iter(["yes", "no", "yes"])
    with ScriptedModel(lambda request: Turn(next(answers), usage=USAGE)) as model:
        config = settings(model) | {"rewards": [share_of_yes]}
        for options, reward in [({"max_tokens": 1}, 0.5), ({"redo": "t1/rollout_1", "max_tokens": 200}, 1)]:
            run_rollouts(config, ROWS[:2], output=tmp_path, num_rollouts=2, **options)
            assert [line["reward"] for line in lines(tmp_path)] == [reward] * 2
