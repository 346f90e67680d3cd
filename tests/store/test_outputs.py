import hashlib
import json
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from mimoagent import InputError, run_rollouts
from mimoagent.store.layout import directory_name
from mimoagent.testing import Call, Fault, ScriptedModel, Turn
from mimoagent.trajectory.messages import Usage
from mimoagent.trajectory.recorder import read_record
from tests.support.runs import LOCAL, REFERENCE, SOLVE, config, lines, read_json, task


def test_a_rollouts_files(tmp_path):
    script = [
        Turn(calls=[Call("bash", {})], usage=Usage(10, 2)),
        Turn("On it.", [SOLVE], reasoning="Think.", usage=Usage(20, 3, 5)),
        Turn("Solved.", usage=Usage(30, 4)),
    ]
    with ScriptedModel(script) as model:
        run_rollouts(config(model), [task(test_command="echo checking; sh check.sh")], output=tmp_path)

    [line] = lines(tmp_path)
    tokens = {"input_tokens": 60, "output_tokens": 9, "cache_read_tokens": 5, "cache_creation_tokens": 0}
    assert line.items() >= {
        "instance_id": "t", "model_name_or_path": "scripted", "exit_status": "Idle - Pass", "unit_id": "t",
        "rollout": 0, "config": "config", "reward": 1.0, "stop_reason": "finished", "error": None, "steps": 3,
        "tokens": {**tokens, "total_tokens": 74}, "flags": [], "format_version": 1,
    }.items()  # fmt: skip
    assert all(line["seconds"][phase] > 0 for phase in ("start", "setup", "agent", "grade", "model", "total"))

    folder = tmp_path / "t"
    assert (folder / "traj.json").samefile(folder / "t.traj.json")
    trajectory = read_json(folder / "traj.json")
    info, main = trajectory["info"], trajectory["trajs"]["main"]
    assert (info["reward"], info["submission"], info["test_output"]) == (1, "Solved.", "checking\n")
    assert info["model_stats"] == {"api_calls": 3, **tokens, "total_tokens": 74}
    assert info["tool_calls"] == {"main": {"bash": 2}}
    assert main.keys() == {"messages", "tools", "tool_choice"}
    assert main["messages"][:-1] == model.requests[-1].body["messages"]
    assert main["tools"] == model.requests[-1].body["tools"]
    assert read_record(folder / "record.jsonl")[1]["main"].messages == main["messages"]

    extra = read_json(folder / "reward_extra_info.json")
    assert "-0\n+42\n" in extra["model_patch"]
    assert "check.sh" not in extra["model_patch"]
    opening = "".join(message["content"] for message in main["messages"][:2])
    assert extra["tool_call_errors"] == {xxhash.xxh64_hexdigest(opening.encode()): [True, False, False]}

    assert re.search(
        r"#006 TOOL  tool=bash  call_id=\S+\n-{80}\n", (folder / "agent_msgs/main.log").read_text()
    )
    log = (folder / "instance.log").read_text()
    assert "Instance t reward: 1.0" in log
    assert "TEST RESULTS:\nReward: 1.0\nchecking" in log
    assert re.search(
        r"Progress: 1/1 \| .* \| status: Idle - Pass \| t", (tmp_path / "mimoagent.log").read_text()
    )


def test_without_an_output_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ScriptedModel([SOLVE, "Solved."]) as model:
        [result] = run_rollouts(config(model), [task()])
    assert result.trajs["main"]["messages"][-1]["content"] == "Solved."
    assert not list(tmp_path.iterdir())


def test_groups_and_several_configs(tmp_path):
    with ScriptedModel([SOLVE]) as good, ScriptedModel() as lazy:
        rows = [task("a"), task("b")]
        results = run_rollouts([config(good), config(lazy)], rows, output=tmp_path, num_rollouts=3, workers=3)
    assert [result.unit_id for result in results] == [
        f"{name}/rollout_{k}" for name in "ab" for k in range(3)
    ]
    drawn = [int(hashlib.sha256(f"42:{r.unit_id}".encode()).hexdigest()[:16], 16) % 2 for r in results]
    assert set(drawn) == {0, 1}
    assert [(r.config, r.reward) for r in results] == [[("config", 1), ("config#2", 0)][n] for n in drawn]
    assert (tmp_path / "b/rollout_2/b.traj.json").is_file()


def test_a_saved_patch_is_binary_safe_and_grades_the_same(tmp_path):
    work = Call(
        "bash", {"command": r"printf '\0\377' > blob; printf 'caf\351\r\n' > latin; echo 42 > answer"}
    )
    check = r"printf '\0\377' | cmp - blob && printf 'caf\351\r\n' | cmp - latin"
    rows = [task("done", test_command=check), task("idle"), task("cut")]

    def script(request):
        if "Solve cut" in request.messages[1]["content"]:
            return Fault.status(400)
        return work if request.turn == 0 and "Solve done" in request.messages[1]["content"] else "Done."

    with ScriptedModel(script) as model:
        first = run_rollouts(config(model), rows, output=tmp_path / "first")
    assert [result.reward for result in first] == [1, 0, None]

    again = run_rollouts(
        {"environment": LOCAL}, rows, output=tmp_path / "again", recalc_input=tmp_path / "first"
    )
    assert [(r.instance_id, r.exit_status, r.model_name_or_path) for r in again] == [
        ("done", "Recalculated - Pass", "scripted"),
        ("idle", "Recalculated - Fail", "scripted"),
    ]
    assert not (tmp_path / "again/done/traj.json").exists()
    assert read_json(tmp_path / "again/done/reward_extra_info.json")["tool_call_errors"] == {}
    with pytest.raises(InputError, match="overwrite"):
        run_rollouts({"environment": LOCAL}, rows, output=tmp_path / "first", recalc_input=tmp_path / "first")


def test_the_reference_is_graded_without_a_model(caplog):
    settings = {"environment": LOCAL, "model": {"model_name": "${NOT_SET}"}}
    [result] = run_rollouts(settings, [task("a", patch=REFERENCE), task("b")], recalc_input="gt")
    assert (result.exit_status, result.model_name_or_path) == ("Recalculated - Pass", "groundtruth")
    assert "1 of 2 tasks lack a reference" in caplog.text


@pytest.mark.parametrize(
    "instance_id", ["../../up", "/abs", "org/name", "results.jsonl", ".staging", "é" * 200]
)
def test_no_id_writes_outside_its_own_directory(tmp_path, instance_id):
    with ScriptedModel([SOLVE]) as model:
        [result] = run_rollouts(config(model), [task(instance_id)], output=tmp_path / "deep/out")
    assert result.passed
    assert lines(tmp_path / "deep/out")[0]["instance_id"] == instance_id
    assert {path.parent for path in tmp_path.rglob("traj.json")} == {tmp_path / "deep/out" / result.directory}
    assert "/" not in result.directory


@given(
    st.lists(st.text("./%2Ea\\é", min_size=1, max_size=6) | st.text(min_size=1, max_size=300), unique=True)
)
def test_directory_names_are_distinct_and_usable(ids):
    with tempfile.TemporaryDirectory() as folder:
        for instance_id in ids:
            (Path(folder) / directory_name(instance_id)).mkdir()
        assert len(list(Path(folder).iterdir())) == len(ids)


def test_no_secret_reaches_the_outputs_or_a_command(tmp_path, monkeypatch):
    key, token = "sk-key-0123456789abcdef", "token-0123456789abcdef"
    monkeypatch.setenv("ANY_NAME", key)
    leak = Call("bash", {"command": "env; echo $SERVICE_TOKEN > answer"})
    with ScriptedModel([leak, Fault.status(400, f"bad request with {key}")], api_key=key) as model:
        environment = {**LOCAL, "env": {"SERVICE_TOKEN": token}}
        template = "{{ api_key }} {{ env }} {{ model_name }}"
        [result] = run_rollouts(
            config(model, environment, system_template=template), [task()], output=tmp_path
        )

    seen = json.dumps(model.requests[-1].messages)
    assert token in seen
    assert key not in seen
    assert "secret_masked" in result.flags
    assert "+***" in read_json(tmp_path / "t/reward_extra_info.json")["model_patch"]
    assert subprocess.run(["grep", "-rl", "0123456789abcdef", tmp_path], capture_output=True).stdout == b""
    assert key not in result.error


def test_a_tasks_text_is_never_a_template():
    statement = "{{ 7 * 7 }} {% raw %} ${HOME} [bold]"
    with ScriptedModel() as model:
        run_rollouts(config(model), [task(problem_statement=statement)])
    assert model.requests[0].messages[1]["content"].endswith(statement)
