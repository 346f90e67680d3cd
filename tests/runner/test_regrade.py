"""Grading saved work again: `regrade`, a resume and a retry."""

import asyncio
import functools
import itertools
import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from mimoagent import InfraError, InputError, RolloutPool, regrade, run_rollouts
from mimoagent.datasets.generic import Generic
from mimoagent.testing import Call, Fault, ScriptedModel
from mimoagent.trajectory.recorder import read_record
from tests.support import engines
from tests.support.runs import LOCAL, SOLVE, cli, config, lines, read_json, task, write_rows
from tests.training.support import exported

FORMAT_1 = Path(__file__).parents[1] / "formats/1"
NO_REPOSITORY = task(files=None, test_files=None, test_command="grep -qx 42 answer")


def bash(command):
    return Call("bash", {"command": command})


def in_turn(*steps):
    remaining = iter(steps)
    return lambda request: "Done." if request.turn else next(remaining)


def test_groups_in_docker_get_new_rewards_and_keep_their_tokens(tmp_path, debian):
    old, new = tmp_path / "old", tmp_path / "new"
    script = in_turn(SOLVE, bash("echo 43 > answer"), Fault.status(400))
    with ScriptedModel(script) as model:
        settings = {
            "environment": engines.docker_block(image=debian),
            "model": model.config(token_capture="vllm"),
        }
        before = run_rollouts(settings, [task()], num_rollouts=3, output=old)
    assert [result.reward for result in before] == [1, 0, None]

    rows = write_rows(tmp_path / "rows.jsonl", [task(test_files={"check.sh": "grep -qx 43 answer\n"})])
    rewards = ["task", {"function": "length_penalty", "weight": 0.5, "config": {"max_tokens": 1000}}]
    cli(
        "regrade",
        old,
        "--dataset",
        rows,
        "-o",
        new,
        "--override-config",
        json.dumps({"rewards": rewards}),
        expect=1,
    )

    penalties = [0.5 * result.tokens["output_tokens"] / 1000 for result in before]
    was, now = exported(old)[0], exported(new)[0]
    assert [row["reward"] for row in now] == pytest.approx([0 - penalties[0], 1 - penalties[1]])
    for key in ("input_ids", "loss_mask", "logprobs"):
        assert [row[key] for row in now] == [row[key] for row in was]
    assert [line["exit_status"] for line in lines(new)] == ["Idle - Fail", "Idle - Pass", "ModelQueryError"]
    assert {line["dataset"] for line in lines(new)} == {"rows.jsonl"}
    records = [read_record(run / "t/rollout_0/record.jsonl")[1]["main"] for run in (old, new)]
    assert (records[0].messages, records[0].notes) == (records[1].messages, records[1].notes)


def test_each_of_several_configs_grades_its_own_rollouts(tmp_path):
    with ScriptedModel([SOLVE]) as model:
        for name, threshold in [("easy", 1), ("hard", 2)]:
            settings = config(model, {**LOCAL, "pass_threshold": threshold})
            (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(settings))
        files = [tmp_path / "easy.yaml", tmp_path / "hard.yaml"]
        before = run_rollouts(files, [task()], num_rollouts=4, workers=4, output=tmp_path / "old")
    verdicts = [(result.config, result.passed) for result in before]
    assert set(verdicts) == {("easy", True), ("hard", False)}
    for given in (None, files):
        after = regrade(tmp_path / "old", [task()], config=given, workers=4)
        assert [(result.config, result.passed) for result in after] == verdicts


@pytest.mark.parametrize(
    ("row", "command", "cause"),
    [
        (NO_REPOSITORY, "echo 42 > answer", "no git repository"),
        (task(files={".gitignore": "answer\n"}), "echo 42 > answer", "such as answer"),
    ],
)
def test_work_that_no_patch_holds_gets_no_reward(tmp_path, row, command, cause):
    with ScriptedModel([bash(command)]) as model:
        assert run_rollouts(config(model), [row], output=tmp_path)[0].reward == 1
    for [result] in (
        regrade(tmp_path, [row]),
        run_rollouts({"environment": LOCAL}, [row], recalc_input=tmp_path),
    ):
        assert (result.reward, result.error_cause) == (None, "submission_not_restorable")
        assert cause in result.error


@pytest.mark.parametrize(("check", "reward"), [("grep -qx 42 /opt/out", None), ("grep -qx 42 answer", 1)])
def test_a_change_outside_the_repository_matters_only_if_the_tests_need_it(tmp_path, debian, check, reward):
    row = task(test_files={"check.sh": check})
    with ScriptedModel([bash("echo 42 | tee answer /opt/out")]) as model:
        run_rollouts(config(model, engines.docker_block(image=debian)), [row], output=tmp_path)
    assert regrade(tmp_path, [row])[0].reward == reward


def test_a_patch_that_no_longer_fits_gets_no_reward_and_a_wreck_keeps_its_zero(tmp_path):
    with ScriptedModel(in_turn(SOLVE, bash("rm -rf $PWD"))) as model:
        run_rollouts(config(model), [task()], num_rollouts=2, output=tmp_path)
    results = regrade(tmp_path, [task(files={"answer": "7\n"}, test_files={"check.sh": "true"})])
    assert [(result.reward, result.error_cause) for result in results] == [
        (None, "submission_not_restorable"),
        (0, None),
    ]


def test_a_run_of_format_1_is_graded_again(tmp_path):
    run = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    results = regrade(run, FORMAT_1 / "rows.jsonl", config={"environment": LOCAL}, output=tmp_path / "new")
    assert [result.reward for result in results] == [1, 0, None, None]
    segments = read_json(tmp_path / "new/rich/rollout_0/traj.json")["trajs"]
    assert list(segments) == ["main", "general-purpose_1", "main.summary", "main#2"]
    with pytest.raises(
        InputError,
        match=r"has not saved the secret or Python object in environment.judge_agent.model.api_key",
    ):
        regrade(run, FORMAT_1 / "rows.jsonl")


@pytest.mark.parametrize(
    ("row", "reads_sandbox", "calls"),
    [(task(), True, 2), (NO_REPOSITORY, False, 2), (NO_REPOSITORY, True, 4)],
)
def test_a_resume_samples_again_only_if_the_saved_work_is_not_enough(tmp_path, row, reads_sandbox, calls):
    tries = itertools.count()

    async def unsteady(rollout):
        if not next(tries):
            raise ConnectionError("the reward server is down")
        return int(await rollout.environment.read_file("answer")) if reads_sandbox else 42

    with ScriptedModel([SOLVE]) as model:
        settings = {**config(model), "rewards": ["task", unsteady]}
        [first], [second] = (run_rollouts(settings, [row], output=tmp_path) for _ in range(2))
    assert (first.reward, second.reward, second.steps, len(model.requests)) == (None, 43, 2, calls)
    assert read_json(tmp_path / "t/reward_extra_info.json")["verifier_returncode"] == 0


@pytest.mark.parametrize(("row", "calls"), [(task(), 2), (NO_REPOSITORY, 4)])
def test_so_does_a_retry(tmp_path, row, calls):
    tries = itertools.count()

    class Unsteady(Generic):
        async def grade(self, environment, new_sandbox):
            if not next(tries):
                raise InfraError("the engine hiccuped", cause="engine_lost")
            return await super().grade(environment, new_sandbox)

    with ScriptedModel([SOLVE]) as model:
        [result] = run_rollouts(config(model), [row | {"dataset_type": Unsteady}], output=tmp_path)
    assert (result.reward, result.attempts, result.steps, len(model.requests)) == (1, 2, 2, calls)
    assert (tmp_path / "t/record.jsonl").read_text().count('"type":"start"') == 1


QUESTION = {"instance_id": "q", "problem_statement": "What is 2 + 2?", "answer": "4"}


def answered(output, reply, rewards=("exact_match",), key="none", **options):
    with ScriptedModel([reply], api_key=key) as model:
        settings = config(model, {"environment_class": "none"}, tools=[]) | {"rewards": list(rewards)}
        return run_rollouts(settings, [QUESTION], output=output, **options)[0]


def test_a_masked_conversation_stays_flagged(tmp_path):
    key = "sk-" + "s3cret" * 5
    answered(tmp_path, f"It is {key}.", key=key)
    assert regrade(tmp_path, [QUESTION])[0].flags == ["secret_masked"]


def test_results_are_not_kept_for_other_rollouts_than_they_graded(tmp_path):
    answered(tmp_path / "old", "4")
    assert [regrade(tmp_path / "old", [QUESTION], output=tmp_path / "new")[0].reward for _ in range(2)] == [
        1,
        1,
    ]
    answered(tmp_path / "old", "It is five.", redo_existing=True)
    with pytest.raises(InputError, match="not those that were graded"):
        regrade(tmp_path / "old", [QUESTION], output=tmp_path / "new")


def test_a_rewards_settings_are_saved_and_an_object_is_asked_for_again(tmp_path):
    def ends_in(rollout, stop_token="."):
        return rollout.response.endswith(stop_token)

    assert answered(tmp_path / "a", "4!", [functools.partial(ends_in, stop_token="!")]).reward == 1
    with pytest.raises(InputError, match="the config has changed"):
        answered(tmp_path / "a", "4!", [functools.partial(ends_in, stop_token="?")])
    answered(tmp_path / "b", "a", [{"function": "regex", "config": {"pattern": re.compile("A", re.I)}}])
    with pytest.raises(InputError, match=r"Python object in rewards.0.config.pattern"):
        regrade(tmp_path / "b", [QUESTION])


def test_another_question_under_the_same_id_is_flagged(tmp_path):
    answered(tmp_path, "4")
    assert regrade(tmp_path, [QUESTION | {"problem_statement": "And 3 + 3?"}])[0].flags == [
        "question_changed"
    ]


def test_work_that_is_only_a_branch_gets_no_false_zero(tmp_path):
    row = task(test_files=None, test_command="git rev-parse -q --verify feature")
    with ScriptedModel([bash("git branch feature")]) as model:
        assert run_rollouts(config(model), [row], output=tmp_path)[0].reward == 1
    assert regrade(tmp_path, [row])[0].error_cause == "submission_not_restorable"


def test_mending_a_reward_keeps_the_parts_that_it_does_not_touch(tmp_path):
    with ScriptedModel([SOLVE]) as model:
        for mended in (lambda rollout: None, "length_penalty"):
            settings = config(model) | {"rewards": [{"function": "task", "weight": 2}, mended]}
            [result] = run_rollouts(settings, [NO_REPOSITORY], output=tmp_path)
    assert (result.reward, len(model.requests)) == (pytest.approx(2, abs=0.01), 2)


def test_a_pools_results_keep_their_place_in_the_training(tmp_path):
    row = {"instance_id": "t", "problem_statement": "Yes?", "answer": "yes"}

    async def train(settings):
        async with RolloutPool(settings, output=tmp_path / "old") as pool:
            for step in (1, 2):
                await pool.resume(policy_version=step + 6)
                await pool.run(row, num_rollouts=1, metadata={"step": step})

    with ScriptedModel(["yes"]) as model:
        blocks = {"agent": {"tools": []}, "environment": {"environment_class": "none"}}
        asyncio.run(train(blocks | {"model": model.config(), "rewards": ["exact_match"]}))
    regrade(tmp_path / "old", [row | {"answer": "no"}], output=tmp_path / "new")
    kept = [(each["policy_version"], each["metadata"], each["reward"]) for each in lines(tmp_path / "new")]
    assert kept == [(7, {"step": 1}, 0), (8, {"step": 2}, 0)]
