import itertools
import json
import shutil
from pathlib import Path

import pytest

from mimoagent import InputError, run_rollouts
from mimoagent.store import directory, layout
from mimoagent.testing import Fault, ScriptedModel
from tests.support.runs import SOLVE, config, lines, read_json, task

ROWS = [task("a"), task("b")]


@pytest.fixture
def model():
    with ScriptedModel([SOLVE]) as model:
        yield model


def asked_about(model):
    return [r.messages[1]["content"].split()[-1].rstrip(".") for r in model.requests if r.turn == 0]


def test_results_are_kept_and_errors_rerun(tmp_path, model):
    def first_time(request):
        return Fault.status(400) if "Solve b" in request.messages[1]["content"] else "I give up."

    with ScriptedModel(first_time, api_key="another key, at another address") as earlier:
        run_rollouts(config(earlier), ROWS, output=tmp_path)
    results = run_rollouts(config(model), [*ROWS, task("c")], output=tmp_path)
    assert asked_about(model) == ["b", "c"]
    assert [result.reward for result in results] == [line["reward"] for line in lines(tmp_path)] == [0, 1, 1]
    assert read_json(tmp_path / "b/traj.json")["info"]["reward"] == 1
    assert read_json(tmp_path / "run.json")["rollouts"] == 3
    assert not (tmp_path / ".staging").exists()


def test_a_torn_or_foreign_line_is_set_aside(tmp_path, model):
    run_rollouts(config(model), ROWS, output=tmp_path)
    first, second = (tmp_path / "results.jsonl").read_bytes().splitlines(keepends=True)
    (tmp_path / "results.jsonl").write_bytes(b"[1]\n\xff\n" + first + first + second[:50])
    run_rollouts(config(model), ROWS, output=tmp_path)
    assert asked_about(model) == ["a", "b", "b"]
    assert [line["instance_id"] for line in lines(tmp_path)] == ["a", "b"]
    assert (tmp_path / "results.jsonl.unreadable").read_bytes() == b"[1]\n\xff\n" + second[:50] + b"\n"


@pytest.mark.parametrize(
    ("agent", "rows", "options", "said"),
    [
        ({"step_limit": 9}, ROWS, {}, r"config has changed \(agent.step_limit\)"),
        ({"step_limit": 9}, [task("c")], {}, "config has changed"),
        ({}, ROWS, {"skip_reward": True}, "--skip-reward"),
        ({}, ROWS, {"overrides": {"model": {"model_name": "other"}}}, "model.model_name"),
        ({}, [task("a", test_command="true"), task("b")], {}, r"1 tasks have changed \(a\)"),
    ],
)
def test_a_change_is_named_and_not_mixed_in_silently(tmp_path, model, caplog, agent, rows, options, said):
    run_rollouts(config(model), ROWS, output=tmp_path)
    before = lines(tmp_path)
    with pytest.raises(InputError, match=said):
        run_rollouts(config(model, **agent), rows, output=tmp_path, **options)
    assert lines(tmp_path) == before
    run_rollouts(config(model, **agent), rows, output=tmp_path, keep_changed=True, **options)
    assert lines(tmp_path)[:2] == before
    assert "from before a change" in caplog.text


def test_a_model_named_by_the_environment_counts_as_config(tmp_path, model, monkeypatch):
    settings = {**config(model), "model": model.config(model_name=None)}
    monkeypatch.setenv("MIMOAGENT_MODEL_NAME", "one")
    run_rollouts(settings, ROWS[:1], output=tmp_path)
    monkeypatch.setenv("MIMOAGENT_MODEL_NAME", "two")
    with pytest.raises(InputError, match="model_name"):
        run_rollouts(settings, ROWS[:1], output=tmp_path)


def test_a_group_can_grow_but_not_become_a_single_rollout(tmp_path, model):
    for size in (2, 3):
        run_rollouts(config(model), ROWS[:1], output=tmp_path, num_rollouts=size)
    assert len(asked_about(model)) == len(lines(tmp_path)) == 3
    with pytest.raises(InputError, match="--num-rollouts"):
        run_rollouts(config(model), ROWS[:1], output=tmp_path)


def test_an_old_result_stays_while_its_replacement_runs(tmp_path, model):
    run_rollouts(config(model), ROWS[:1], output=tmp_path)
    (tmp_path / "a/notes.txt").write_text("mine")

    def snapshot():
        return {path: path.read_bytes() for path in (tmp_path / "a").rglob("*") if path.is_file()}, lines(
            tmp_path
        )

    before, during = snapshot(), []
    with ScriptedModel(lambda request: during.append(snapshot()) or "I give up.") as lazy:
        run_rollouts(config(lazy, step_limit=3), ROWS[:1], output=tmp_path, redo_existing=True)
    assert during == [before]
    assert [line["reward"] for line in lines(tmp_path)] == [0]
    assert (tmp_path / "a/traj.json").samefile(tmp_path / "a/a.traj.json")
    assert (tmp_path / "a/notes.txt").read_text() == "mine"


def test_a_replacement_broken_off_at_any_step_is_finished(tmp_path, model, monkeypatch):
    """Copies the directory as a kill would leave it, before each step of the move."""
    out = tmp_path / "out"
    with ScriptedModel() as lazy:
        run_rollouts(config(lazy), ROWS[:1], output=out)
    numbers = itertools.count()

    def copy_first(function):
        def step(*arguments):
            if list(out.glob(".staging/*/ready.json")):
                shutil.copytree(out, tmp_path / f"killed-{next(numbers)}")
            return function(*arguments)

        return step

    with monkeypatch.context() as patch:
        for owner, name in [(layout, "remove"), (Path, "rename"), (directory, "append_line")]:
            patch.setattr(owner, name, copy_first(getattr(owner, name)))
        run_rollouts(config(model), ROWS[:1], output=out, redo_existing=True)

    copies = list(tmp_path.glob("killed-*"))
    assert len(copies) > 10
    for copy in copies:
        run_rollouts(config(model), ROWS[:1], output=copy)
        assert lines(copy) == lines(out)
        assert {p.name for p in (copy / "a").iterdir()} == {p.name for p in (out / "a").iterdir()}
        assert read_json(copy / "a/traj.json") == read_json(out / "a/traj.json")
    assert asked_about(model) == ["a"]


def test_a_second_run_on_one_directory_is_refused(tmp_path, model):
    refusals = []

    def try_a_second(progress):
        with pytest.raises(InputError, match="another run is writing") as raised:
            run_rollouts(config(model), ROWS, output=tmp_path)
        refusals.append(raised)

    run_rollouts(config(model), ROWS[:1], output=tmp_path, on_progress=try_a_second)
    assert refusals
    assert len(lines(tmp_path)) == 1


def test_a_run_that_the_original_began_is_resumed(tmp_path, model):
    theirs = [
        {"instance_id": "a", "model_name_or_path": "m", "exit_status": "LimitsExceeded - Pass"},
        {"instance_id": "b", "model_name_or_path": "m", "exit_status": "InfraError - Fail"},
    ]
    (tmp_path / "results.jsonl").write_text("\n".join(map(json.dumps, theirs)))
    results = run_rollouts(config(model), ROWS, output=tmp_path)
    assert asked_about(model) == ["b"]
    assert [result.passed for result in results] == [True, True]
    assert lines(tmp_path)[0] == theirs[0]
