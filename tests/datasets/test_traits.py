import json

from mimoagent import load_tasks, run_rollouts
from mimoagent.datasets.traits import traits
from mimoagent.testing import ScriptedModel
from tests.support.runs import cli, task
from tests.support.tasks import harbor_task

SECRETS = ("answer", "final_answer", "expectedOutput", "target", "label", "hidden_tests", "api_key", "patch")
SECRETS += ("groundtruth", "FINALANSWER", "testcases", "unittests", "assertions", "ideal", "stdout", "soln")


def test_only_short_fields_that_give_nothing_away_are_kept():
    kept = {"difficulty": "hard", "level": 3, "tags": ["a", "b"], "language": "go", "resolution": False}
    others = {"story": "x" * 65, "two": "a\nb", "nan": float("nan"), "FAIL_TO_PASS": ["t"], "none": None}
    nested = {"info": {"topic": "sums", "answer": 4, "deep": {"a": 1}}, "reward_model": {"style": "rule"}}
    [loaded] = load_tasks([task(**kept, **others, **nested, **dict.fromkeys(SECRETS, "4"))])
    assert traits(loaded.row) == kept | {"info.topic": "sums"}


def test_a_harbor_tasks_metadata(tmp_path):
    folder = harbor_task(tmp_path)
    with (folder / "task.toml").open("a") as manifest:
        manifest.write('\n[metadata]\ndifficulty = "easy"\n')
    assert traits(load_tasks(folder)[0].row) == {"difficulty": "easy"}


def test_stats_split_by_a_rows_field(tmp_path):
    rows = [
        {"instance_id": city, "problem_statement": "Capital?", "city": city, "difficulty": difficulty}
        for city, difficulty in [("Paris", "easy"), ("Bern", "hard"), ("Oslo", None)]
    ]
    with ScriptedModel(["Paris"]) as model:
        config = {
            "agent": {"tools": []},
            "environment": {"environment_class": "none"},
            "model": model.config(),
            "rewards": [{"function": "exact_match", "config": {"field": "city"}}],
        }
        run_rollouts(config, rows, output=tmp_path)
    parts = json.loads(cli("stats", tmp_path, "--by", "row.difficulty", "--json").stdout)["by"]
    assert {part["name"]: part["pass_rate"] for part in parts} == {"easy": 1, "hard": 0, "(none)": 0}
    assert "flags, row.difficulty. " in cli("stats", tmp_path, "--by", "row.city", expect=2).stderr


def test_a_field_that_a_reward_functions_config_names_is_left_out():
    def compare(rollout, column, others):
        return float(rollout.response == rollout.row[column])

    row = {"instance_id": "t", "problem_statement": "Capital?", "city": "Bern", "town": "Berne", "level": 1}
    with ScriptedModel(["Bern"]) as model:
        config = {
            "agent": {"tools": []},
            "environment": {"environment_class": "none"},
            "model": model.config(),
            "rewards": [{"function": compare, "config": {"column": "city", "others": ["town", "info.name"]}}],
        }
        [result] = run_rollouts(config, [row | {"info": {"name": "Bern", "city": "Bern"}}])
    assert (result.reward, result.row) == (1, {"level": 1})
