import json
import os

import pytest

from mimoagent import InputError, run_rollouts
from mimoagent.analysis import text
from mimoagent.analysis.runs import open_runs
from mimoagent.store.result import to_line
from mimoagent.testing import ScriptedModel, Turn
from mimoagent.trajectory.messages import Usage
from tests.analysis.support import report_of, result, results, stats, write_original_run, write_run
from tests.support.runs import LOCAL, SOLVE, arguments, cli, config, task

REWARDS = {"a": [1, 1, 1], "b": [1, 0, 0], "c": [0, 0.5, None], "d": [None, None, None]}


def printed(*paths, by=None):
    return "\n".join(text.lines(report_of(*paths, by=by), by))


def test_errors_are_counted_apart_and_as_0_in_the_score(tmp_path):
    found = stats(write_run(tmp_path, results(REWARDS)))
    assert [found[key] for key in ("tasks", "rollouts", "graded", "errors", "passed")] == [4, 12, 8, 4, 4]
    assert (found["score"], found["pass_rate"], found["mean_reward"]) == (4 / 12, 4 / 8, 4.5 / 8)
    assert found["pass_at_k"] == pytest.approx({"1": 4 / 9, "2": 5 / 9, "3": 1})
    assert found["pass_at_k_left_out"] == {"1": 1, "2": 1, "3": 2}
    assert found["groups"] == {"all_pass": 1, "mixed": 1, "all_fail": 1}
    assert found["errors_by_cause"] == {"start_failed": 4}
    assert "leaves out 2 tasks with fewer than 3 graded" in printed(tmp_path)


def test_unrun_rollouts_count_as_0_in_the_score_alone(tmp_path):
    found = stats(write_run(tmp_path, results(REWARDS), rollouts=20))
    assert (found["unrun"], found["score"], found["score_interval"], found["pass_rate"]) == (
        8,
        0.2,
        None,
        0.5,
    )
    assert "UNFINISHED: 8 more" in printed(tmp_path)


@pytest.mark.parametrize(
    ("found", "score"),
    [([], None), ([result("a", reward=None)], 0), ([result("a", reward=None, error=None)], None)],
    ids=["empty", "only errors", "not graded"],
)
def test_a_run_with_no_grade_has_no_rates(tmp_path, found, score):
    figures = stats(write_run(tmp_path, found))
    assert (figures["score"], figures["mean_reward"], figures["pass_at_k"]) == (score, None, {})
    assert "Pass rate" not in printed(tmp_path)


def test_the_last_line_counts_and_damaged_lines_are_reported(tmp_path):
    write_run(tmp_path, [result("a", reward=None), result("a"), result("b", reward=0)])
    with (tmp_path / "results.jsonl").open("a") as file:
        file.write(
            'nonsense\n[]\n\n{"instance_id": "c", "exit_status": "Idle", "reward": NaN}\n{"instance_id": "to'
        )
    found = stats(tmp_path)
    assert (found["rollouts"], found["errors"], found["score"], found["unreadable_lines"]) == (2, 0, 0.5, 3)
    assert "3 unreadable lines" in printed(tmp_path)


def test_reading_again_follows_appends_and_rewrites(tmp_path):
    [run] = open_runs([write_run(tmp_path, [result("a")])])
    line = to_line(result("b", reward=0)) + "\n"
    for piece, count in [("", 1), (line[:20], 1), (line[20:], 2)]:
        with run.results_path.open("a") as file:
            file.write(piece)
        run.refresh()
        assert (len(run.results), run.unreadable) == (count, 0)
    write_run(tmp_path, results({"x": [1], "y": [0], "z": [1]}))
    run.refresh()
    assert [each.instance_id for each in run.results.values()] == ["x", "y", "z"]


def test_a_run_of_the_original(tmp_path):
    found = stats(write_original_run(tmp_path))
    assert (found["graded"], found["passed"], found["mean_reward"], found["score"]) == (2, 1, 0.25, 0.25)
    assert found["errors_by_cause"] == {"Idle - RewardError": 1, "ModelQueryError - Fail": 1}
    assert (found["steps"]["max"], found["tokens"]["max"]) == (3, 100)
    for trajectory in tmp_path.glob("*/*.traj.json"):
        trajectory.unlink()
    assert (stats(tmp_path)["pass_at_k"], stats(tmp_path)["mean_reward"]) == ({"1": 0.5}, None)


def test_where_the_time_went(tmp_path):
    usual = {"start": 1, "agent": 10, "model": 7, "waited": 2, "grade": 4, "total": 15}
    overlapping = {"agent": 5, "model": 9, "total": 5}
    found = stats(write_run(tmp_path, [result("a", seconds=usual), result("b", seconds=overlapping)]))
    phases = {"start": 1, "setup": 0, "model": 10, "waited": 2, "tools": 3, "grade": 4}
    assert found["seconds_by_phase"] == phases
    assert found["seconds"] == {"total": 20, "mean": 10, "median": 10, "p90": 14, "max": 15}


def test_each_role_has_its_own_prices(tmp_path):
    judge = {"judge_agent": {"model": {"prices": {"input": 10, "output": 0}}}}
    used = {"model": {"prices": {"input": 2, "output": 8, "cache_read": 0.5}}, "environment": judge}
    tokens = {f"{kind}_tokens": 10**6 for kind in ("input", "output", "cache_read", "cache_creation")}
    others = {"judge": {"input_tokens": 10**5}, "user": {"input_tokens": 7}}
    found = results({"a": [1, 0]}, tokens=tokens, other_tokens=others, config_digest="d")
    cost = stats(write_run(tmp_path, found, configs={"d": {"config": used}}))["cost"]
    by_role = {"policy": 25, "judge": 2}
    assert cost == {
        "total": 27,
        "per_rollout": 13.5,
        "per_pass": 27,
        "by_role": by_role,
        "unpriced_tokens": 14,
    }


def test_prices_can_be_added_to_a_finished_run(tmp_path):
    script = [Turn(calls=[SOLVE], usage=Usage(1000, 100)), Turn("Done.", usage=Usage(2000, 100))]
    with ScriptedModel(script) as model:
        run_rollouts(config(model), [task()], output=tmp_path)
        assert stats(tmp_path)["cost"] is None
        priced = {"environment": LOCAL, "agent": {}, "model": model.config(prices={"input": 1, "output": 5})}
        run_rollouts(priced, [task()], output=tmp_path)
    assert len(model.requests) == 2
    assert stats(tmp_path)["cost"]["total"] == pytest.approx(0.004)


def test_splitting(tmp_path):
    found = [
        result("psf__requests-10", flags=["x", "y"]),
        result("psf__requests-9", reward=0, flags=["x"]),
        result("other", reward=None),
    ]
    write_run(tmp_path, found)

    def split(field):
        return [(part["name"], part["score"]) for part in stats(tmp_path, by=field)["by"]]

    assert split("flags") == [("(none)", 0), ("x", 0.5), ("y", 1)]
    assert split("repo") == [("(none)", 0), ("psf/requests", 0.5)]
    assert split("task") == [("other", 0), ("psf__requests-9", 0), ("psf__requests-10", 1)]
    assert split("rollout") == [("0", 1 / 3)]
    with pytest.raises(InputError, match=r"--by language: no line of .* has such a field"):
        split("language")
    lines = [
        json.loads(to_line(each)) | {"language": name}
        for each, name in zip(found, ["go", "c", "c"], strict=True)
    ]
    (tmp_path / "results.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert split("language") == [("c", 0), ("go", 1)]


def test_a_value_of_several_lines_keeps_to_its_row(tmp_path):
    write_run(tmp_path, [result("a", reward=None, error="no space\nleft")])
    assert "\n  no space left  " in printed(tmp_path, by="error")


def test_numbers_that_cannot_be_added_up_are_unreadable(tmp_path):
    huge = write_run(tmp_path / "huge", results({"a": [1e308], "b": [1e308], "c": [1], "d": [0]}))
    with (huge / "results.jsonl").open("a") as file:
        file.write('{"instance_id": "e", "exit_status": "Idle - Pass", "seconds": {"total": NaN}}\n')
    found = stats(write_run(tmp_path / "other", results({"a": [1], "b": [0]})), huge)["runs"][1]
    assert (found["unreadable_lines"], found["mean_reward"], found["seconds"]) == (3, 0.5, None)


def test_runs_are_paired_on_the_tasks_that_both_graded(tmp_path):
    before = {f"t{n}": [0, 0] for n in range(12)} | {"lost": [1, 1], "failed": [1, 1], "only": [1, 1]}
    after = {f"t{n}": [1, min(n, 1)] for n in range(12)} | {"lost": [0, 0], "failed": [None, None]}
    a, b = (
        write_run(
            tmp_path / name,
            results(rewards, config_digest="d"),
            configs={"d": {"settings": {"t": t, "same": 1}}},
        )
        for name, rewards, t in [("a", before, 1), ("b", after, 0.5)]
    )
    [found] = stats(a, b)["comparisons"]
    assert (found["shared_tasks"], found["unshared_tasks"], found["settings"]) == (13, 2, {"t": [1, 0.5]})
    assert found["pass_at_1"]["difference"] == pytest.approx(10.5 / 13)
    assert found["lost"] == [{"instance_id": "lost", "baseline": [2, 2], "candidate": [0, 2]}]
    assert len(found["gained"]) == 12 and found["gained"][-1]["instance_id"] == "t0"
    assert "b is better" in printed(a, b) and "a is worse" in printed(b, a)


def test_a_small_difference_is_called_noise_and_changed_rows_are_named(tmp_path):
    a = write_run(tmp_path / "a" / "run", results({"x": [0], "y": [1], "z": [0]}, task_digest="1"))
    b = write_run(tmp_path / "b" / "run", results({"x": [1], "y": [1], "z": [0]}, task_digest="2"))
    said = printed(a, b)
    assert "run#2 against run, paired on 3 shared tasks" in said
    assert "the difference is within noise" in said and "the rows of 3 shared tasks differ" in said


def test_configs_that_share_no_task_are_compared_unpaired(tmp_path):
    found = [result(f"t{n}", reward=n % 2, config="ab"[n % 2]) for n in range(20)] + [result("u", config="c")]
    figures = stats(write_run(tmp_path, found))
    assert [(part["name"], part["score"]) for part in figures["configs"]] == [("a", 0), ("b", 1), ("c", 1)]
    verdicts = [
        (each["pass_at_1"]["paired"], each["pass_at_1"]["verdict"]) for each in figures["comparisons"]
    ]
    assert verdicts == [(False, "better"), (False, "too_few_tasks")]


def test_what_is_no_run_is_named(tmp_path):
    run = write_run(tmp_path / "run", [result("a")], rollouts=1)
    for paths, message in [
        ([tmp_path / "absent"], "is not a directory"),
        ([run / "results.jsonl"], "Give its run's directory"),
        ([tmp_path], f"Did you mean {run}"),
        ([run, run], "given twice"),
    ]:
        with pytest.raises(InputError, match=message):
            stats(*paths)
    write_run(run, [result("a", format_version=2)])
    with pytest.raises(InputError, match="newer mimoagent"):
        stats(run)
    (run / "results.jsonl").rename(run / "mine.jsonl")
    with pytest.raises(InputError, match=r"--results-file mine\.jsonl"):
        stats(run)


def test_the_command_that_a_run_suggests(tmp_path):
    with ScriptedModel([SOLVE, "Done."]) as model:
        words = arguments(tmp_path, config(model), [task("é")])
        words = [*words, "--results-file", "r.jsonl"]
        plain = {name: value for name, value in os.environ.items() if not name.startswith("UV")}
        summary = cli(*words, env=plain).stdout
        assert "  uv run mimoagent stats" in cli(*words, env=plain | {"UV_RUN_RECURSION_DEPTH": "1"}).stdout
    assert f"mimoagent view {tmp_path / 'out'} --results-file r.jsonl" in summary
    suggested = summary.split("Statistics:")[1].splitlines()[0].split()[1:]
    assert "1 passed of all 1" in cli(*suggested).stdout
    found = json.loads(cli(*suggested, "--json", "--by", "task").stdout)
    assert (found["pass_at_k"], found["graded"], found["errors"]) == ({"1": 1}, 1, 0)
    assert found["by"][0]["name"] == "é"
