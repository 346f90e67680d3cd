"""Harbor tasks of several steps, through the whole pipeline on real Docker."""

import subprocess

import pytest
import yaml

from mimoagent import load_tasks, regrade, run_rollouts
from mimoagent.datasets.harbor import Harbor
from mimoagent.datasets.harbor.steps import combine
from mimoagent.errors import InfraError, InputError
from mimoagent.grading.grade import Grade
from mimoagent.testing import Call, ScriptedModel
from mimoagent.trajectory.messages import text_of
from tests.support import engines, runs
from tests.support.tasks import harbor_task, harbor_test

STEPS = """
[verifier]
timeout_sec = 77
env = {FROM = "task", KEPT = "kept"}
[[steps]]
name = "one"
%s
[[steps]]
name = "two"
agent = {user = "nobody", timeout_sec = 55}
verifier = {env = {FROM = "step"}}
healthcheck = {command = "[ ! -e broken ]", retries = 1}
[[steps]]
name = "three"
"""
FILES = {
    "instruction.md": None,
    "solution/solve.sh": None,
    "tests/test.sh": harbor_test("[ -e three ]"),
    "tests/shared": "",
    **{f"steps/{name}/instruction.md": f"Do step {name}." for name in ("one", "two", "three")},
    **{f"steps/{name}/solution/solve.sh": f"#!/bin/sh\ntouch {name}\n" for name in ("one", "two", "three")},
    "steps/one/tests/test.sh": harbor_test("[ -e one ]"),
    "steps/one/workdir/setup.sh": "chmod 777 .\r\n",
    "steps/two/tests/test.sh": harbor_test('[ -e two -a -e /tests/shared -a "$FROM $KEPT" = "step kept" ]'),
    "steps/two/workdir/setup.sh": "id -un > prepared\n",
}


def task(tmp_path, first="", top="", files=None):
    return harbor_task(
        tmp_path, image="testbed/busybox", top=top + STEPS % first, files=FILES | (files or {})
    )


def run(folder, commands, **options):
    def script(request):
        [step] = [name for name in commands if f"Do step {name}." in text_of(request.messages[1])]
        return "Done." if request.turn else Call("bash", {"command": commands[step]})

    with ScriptedModel(script) as model:
        config = runs.config(model, engines.docker_block())
        [result] = run_rollouts(config, folder, retries=0, output=folder.parent / "out", **options)
    home = folder.parent / "out" / result.directory
    return (
        result,
        runs.read_json(home / "reward_extra_info.json"),
        runs.read_json(home / "traj.json")["trajs"],
    )


def test_each_step_is_a_new_conversation_in_one_sandbox_and_the_reward_is_their_mean(tmp_path):
    look = "echo $(id -un) $(cat prepared) $(ls one /tests /logs/verifier 2>/dev/null)"
    folder = task(tmp_path)
    result, extra, trajs = run(folder, {"one": "touch one", "two": f"{look}; touch two", "three": "id -un"})
    assert (result.reward, result.steps, result.flags) == (pytest.approx(2 / 3), 6, []), result.error
    assert [(step["name"], step["reward"]) for step in extra["steps"]] == [
        ("one", 1),
        ("two", 1),
        ("three", 0),
    ]
    assert list(trajs) == ["main", "main#2", "main#3"]
    assert trajs["main#2"]["messages"][3]["content"].startswith("nobody nobody one /logs/verifier:\n")
    assert trajs["main#3"]["messages"][3]["content"].startswith("root\n")
    [again] = regrade(tmp_path / "out", folder, output=tmp_path / "again")
    assert (again.reward, again.error_cause) == (None, "submission_not_restorable")


@pytest.mark.slow
def test_a_group_shares_the_first_set_up_and_a_kept_sandbox_is_not_graded_as_one_step(tmp_path):
    folder, output = task(tmp_path), tmp_path / "out"
    with ScriptedModel([Call("bash", {"command": "touch one two"}), "Done."]) as model:
        config = runs.config(model, engines.docker_block(share_set_up=True))
        results = run_rollouts(config, folder, output=output, num_rollouts=2, keep_sandboxes="all")
    try:
        assert [result.reward for result in results] == pytest.approx([2 / 3, 2 / 3])
        assert [result.reward for result in regrade(output, folder, output=tmp_path / "again")] == [
            None,
            None,
        ]
    finally:
        for result in results:
            kept = runs.read_json(output / result.directory / "reward_extra_info.json")["submission"]
            subprocess.run(["docker", "rmi", kept["kept_sandbox"]["id"]], check=True, capture_output=True)


@pytest.mark.parametrize("way", ["retry", pytest.param("resume", marks=pytest.mark.slow)])
def test_after_a_failure_between_steps_the_rollout_is_made_again_whole(tmp_path, monkeypatch, way):
    begin_step, failures = Harbor.begin_step, [InfraError("The engine was lost.")]

    async def fail_once(self, environment):
        if failures:
            raise failures.pop()
        await begin_step(self, environment)

    monkeypatch.setattr(Harbor, "begin_step", fail_once)
    with ScriptedModel(["Done."]) as model:
        config, folder = runs.config(model, engines.docker_block()), task(tmp_path)
        for retries in [1] if way == "retry" else [0, 0]:
            [result] = run_rollouts(
                config, folder, output=tmp_path / "out", skip_reward=True, retries=retries
            )
    assert (result.error, result.steps) == (None, 3)


def test_a_step_below_its_min_reward_is_the_last(tmp_path):
    result, extra, _ = run(task(tmp_path, "min_reward = 1"), {"one": "true"})
    assert (result.reward, result.steps, len(extra["steps"])) == (0, 2, 1)


@pytest.mark.slow
def test_without_grading_every_step_is_played(tmp_path):
    commands = dict.fromkeys(["one", "two", "three"], "true")
    result, _, trajs = run(task(tmp_path, "min_reward = 1"), commands, skip_reward=True)
    assert (result.reward, result.error, len(trajs)) == (None, None, 3)


def test_breaking_the_next_step_does_not_keep_the_reward_so_far(tmp_path):
    result, extra, _ = run(task(tmp_path, "min_reward = 1"), {"one": "touch one broken"})
    assert (result.reward, result.stop_reason, extra["steps"][0]["reward"]) == (0, "healthcheck_failed", 1)


@pytest.mark.slow
@pytest.mark.parametrize("script", ["workdir/setup.sh", "tests/test.sh"])
def test_a_later_step_that_is_broken_by_itself_gives_no_reward(tmp_path, script):
    folder = task(tmp_path, "min_reward = 1", files={f"steps/two/{script}": "#!/bin/sh\nexit 1\n"})
    result, _, _ = run(folder, {"one": "touch one", "two": "touch two"})
    assert (result.reward, result.exit_status) == (None, "Idle - RewardError")


@pytest.mark.slow
def test_validate_runs_the_reference_of_each_step_and_a_step_may_have_a_separate_verifier(tmp_path):
    folder = task(tmp_path, 'artifacts = ["one"]\nverifier = {environment_mode = "separate"}')
    (tmp_path / "c.yaml").write_text(yaml.safe_dump({"environment": engines.docker_block()}))
    runs.cli("validate", "-c", tmp_path / "c.yaml", "--dataset", folder, "-o", tmp_path / "out")


def test_a_step_takes_what_it_does_not_say_from_the_task(tmp_path):
    [loaded] = load_tasks(task(tmp_path, "min_reward = {a = 0.5, b = 0}", top="[agent]\ntimeout_sec = 9"))
    one, two, _ = loaded.row.task_steps
    assert [step.manifest.agent.timeout_sec for step in (one, two)] == [9, 55]
    assert two.manifest.verifier.timeout_sec == 77
    assert [one.is_passed(scores) for scores in ({"a": 0.5, "b": 0}, {"a": 0.4, "b": 1}, {"a": 1})] == [
        1,
        0,
        0,
    ]
    (loaded.row.task_dir / "steps/three/instruction.md").write_text("Something else.")
    assert load_tasks(loaded.row.task_dir)[0].digest() != loaded.digest()


@pytest.mark.parametrize(
    ("strategy", "reward", "rewards"),
    [(None, 0.75, {"reward": 0.75, "style": 0.5}), ("final", 0.5, {"reward": 0.5})],
)
def test_the_two_strategies(tmp_path, strategy, reward, rewards):
    scores = [{"reward": 1, "style": 1}, {"reward": 0.5}]
    grades = [Grade(each["reward"], "", {"rewards": each}) for each in scores]
    combined = combine(
        strategy, list(zip(load_tasks(task(tmp_path))[0].row.task_steps, grades, strict=False))
    )
    assert (combined.reward, combined.extra["rewards"]) == (reward, rewards)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"top": 'multi_step_reward_strategy = "sum"'}, "multi_step_reward_strategy"),
        ({"first": '[[steps]]\nname = "one"'}, "the same name"),
        ({"first": '[[steps]]\nname = "../a"'}, "name of a folder"),
        ({"first": 'agent = {network_mode = "no-network"}'}, "no-network for the agent of one"),
        ({"files": {"steps/two/instruction.md": None}}, "two/instruction.md: no such file"),
        ({"files": {"steps/one/trajectory.json": "{}"}}, "prior conversation.*one/trajectory.json"),
        ({"files": {"tests/test.sh": None}}, "the step three has no tests/test.sh"),
    ],
)
def test_bad_steps_are_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        load_tasks(task(tmp_path, **change))
