"""What each format of `mimoagent export` holds."""

import base64
import json
import os

import pyarrow.parquet
import pytest

from mimoagent import run_rollouts
from mimoagent.errors import InputError
from mimoagent.export import export
from mimoagent.export.selection import Filters
from mimoagent.testing import Call, Fault, ScriptedModel
from tests.gateway.support import PIXEL
from tests.support.runs import SOLVE, config, read_json, task, write_rows
from tests.training.support import calls_in, exported, needs, read_lines, run_peer


def test_tokens_has_every_call_of_the_policy_and_no_other(busy_run):
    rows, summary = exported(busy_run)
    assert [(row["agent"], row["segment"], len(calls_in([row]))) for row in rows] == [
        ("main", "main", 2),
        ("main", "main", 1),  # the malformed arguments were replayed in another form
        ("main", "main#2", 2),
        ("explore_1", "explore_1", 1),
    ]
    labels = {"reward": 1, "advantage": 0, "instance_id": "busy", "rollout": 0, "run": "run"}
    assert all(row.items() >= labels.items() for row in rows)
    assert summary.left_out == {"not_trainable": 1}
    assert summary.segments_left_out == {"role side": 1, "role judge": 1, "role user": 1}
    merges = summary.merges
    assert (merges.merged, merges.turns, merges.first_difference["within"]) == (2, 4, "reply")


def test_sft_has_a_row_per_segment_with_arguments_as_objects(busy_run):
    rows, _ = exported(busy_run, "sft")
    assert [row["segment"] for row in rows] == ["main", "explore_1", "main#2", "main"]
    messages = rows[0]["messages"]
    roles = ["system", "user", "assistant", "tool", "tool", "assistant", "tool", "assistant"]
    assert [message["role"] for message in messages] == roles
    assert rows[0]["sampled"] == [role == "assistant" for role in roles]
    assert (messages[2]["content"], messages[2]["reasoning_content"]) == ("Two at once: é.", "A plan.")
    assert messages[2]["tool_calls"][0]["function"] == {"name": "Bash", "arguments": {"command": "ls"}}
    assert messages[4].items() >= {"name": "Agent", "tool_call_id": "call_helper"}.items()
    names = [tool["function"]["name"] for tool in json.loads(rows[0]["tools"])]
    assert names == ["Bash", "Read", "Agent", "Compact"]


@pytest.mark.parametrize(
    ("filters", "agents"),
    [
        ({"agents": ["explore_*"]}, {"explore_1"}),
        ({"roles": ["judge", "user"]}, {"judge", "user_agent"}),
    ],
)
def test_conversations_are_chosen_by_agent_and_role(busy_run, filters, agents):
    assert {row["agent"] for row in exported(busy_run, "sft", **filters)[0]} == agents


@pytest.mark.parametrize("format", ["tokens", "sft"])
def test_parquet_holds_what_jsonl_does(busy_run, tmp_path, format):
    export([busy_run], format, tmp_path / "out.parquet")
    rows = pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist()
    for row in rows if format == "sft" else ():
        row["messages"] = [json.loads(message) for message in row["messages"]]
    for row in rows:
        row["reward_parts"] = json.loads(row["reward_parts"])
    assert rows == exported(busy_run, format)[0]


def test_atif_keeps_subagents_compactions_images_and_ids(busy_run, tmp_path):
    export([busy_run], "atif", tmp_path / "atif", Filters(token_ids=True))
    busy = read_json(tmp_path / "atif/busy.rollout_0.json")
    assert (busy["schema_version"], busy["extra"]["reward"]) == ("ATIF-v1.7", 1)
    others = {other["extra"]["agent"]: other for other in busy["subagent_trajectories"]}
    assert {"explore_1", "judge", "user_agent"} < others.keys()
    first = busy["steps"][2]
    results = first["observation"]["results"]
    assert [r["source_call_id"] for r in results] == [call["tool_call_id"] for call in first["tool_calls"]]
    assert results[1]["subagent_trajectory_ref"] == [{"trajectory_id": others["explore_1"]["trajectory_id"]}]
    boundaries = [step["extra"]["context_management"] for step in busy["steps"] if "extra" in step]
    assert boundaries == [{"type": "compaction", "boundary": "replace"}]
    metrics = [step["metrics"] for step in busy["steps"] if "metrics" in step]
    assert [(m["prompt_token_ids"], m["completion_token_ids"], m["logprobs"]) for m in metrics] == calls_in(
        exported(busy_run, agents=["main"])[0]
    )

    [result] = read_json(tmp_path / "atif/picture.rollout_0.json")["steps"][3]["observation"]["results"]
    [image] = [part["source"] for part in result["content"] if part["type"] == "image"]
    assert (tmp_path / "atif" / image["path"]).read_bytes() == base64.b64decode(PIXEL)


def test_swebench_has_every_rollout_graded_or_not(tmp_path):
    steps = iter([SOLVE, "Done.", SOLVE, Fault.status(400), "Nothing to do.", Call("bash", "{}"), "Done."])
    with ScriptedModel(lambda _: next(steps)) as model:
        results = run_rollouts(
            config(model), [task("a"), task("b")], output=tmp_path / "run", num_rollouts=2, retries=0
        )
    assert sorted(map(str, (result.reward for result in results))) == ["0.0", "0.0", "1.0", "None"]
    summary = export([tmp_path / "run"], "swebench", tmp_path / "preds.jsonl")
    assert [path.name for path in summary.written] == ["preds.rollout_0.jsonl", "preds.rollout_1.jsonl"]
    for result in results:
        lines = {line["instance_id"]: line for line in read_lines(summary.written[result.rollout])}
        line = lines[result.instance_id]
        assert (lines.keys(), line["model_name_or_path"]) == ({"a", "b"}, "scripted")
        assert ("+42" in line["model_patch"]) == (result.reward != 0)


@pytest.fixture
def original_run(tmp_path):
    """In the layout of the original, whose results have no reward, and which gives a failed grader a 0."""
    call = {"id": "c", "type": "function", "function": {"name": "bash", "arguments": '{"command": "ls"}'}}
    messages = [
        {"role": "user", "content": "Solve it."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "name": "bash", "tool_call_id": "c", "content": "answer"},
        {"role": "assistant", "content": "Done."},
    ]
    tools = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]
    talk = {"messages": messages, "tools": tools, "tool_choice": "auto"}
    outcomes = [("Idle - Pass", 0.5), ("Idle - Fail", 0), ("Idle - RewardError", 0), ("ValueError", None)]
    lines = []
    for number, (status, reward) in enumerate(outcomes):
        unit = f"t/rollout_{number}"
        (folder := tmp_path / "original" / unit).mkdir(parents=True)
        info = {"exit_status": status, **({} if reward is None else {"reward": reward})}
        trajs = {} if reward is None else {"main": talk, "judge": talk}
        (folder / "t.traj.json").write_text(json.dumps({"info": info, "trajs": trajs, "instance_id": "t"}))
        if reward is not None:
            (folder / "reward_extra_info.json").write_text(json.dumps({"model_patch": f"patch {number}"}))
        line = {"instance_id": "t", "model_name_or_path": "m", "exit_status": status}
        lines.append({**line, "unit_id": unit, "rollout": number})
    return write_rows(tmp_path / "original/results.jsonl", lines).parent


def test_the_originals_runs_are_read(original_run, tmp_path):
    rows, summary = exported(original_run, "sft")
    assert [(row["agent"], row["reward"], row["advantage"]) for row in rows] == [
        ("main", 0.5, 0.25),
        ("main", 0, -0.25),
    ]
    assert rows[0]["messages"][1]["tool_calls"][0]["function"]["arguments"] == {"command": "ls"}
    assert (summary.left_out, summary.segments_left_out) == ({"no reward": 2}, {"role judge": 2})

    rows, summary = exported(original_run)
    assert (rows, summary.segments_left_out["no token ids (see model.token_capture)"]) == ([], 2)

    written = export([original_run], "swebench", tmp_path / "preds.jsonl").written
    assert [read_json(path)["model_patch"] for path in written] == ["patch 0", "patch 1", "patch 2", ""]


def test_predictions_of_one_task_from_two_runs_are_refused(original_run, tmp_path):
    (tmp_path / "twin").mkdir()
    os.link(original_run / "results.jsonl", tmp_path / "twin/results.jsonl")
    with pytest.raises(InputError, match="both have t; export them apart"):
        export([original_run, tmp_path / "twin"], "swebench", tmp_path / "preds.jsonl")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["original", "twin"]


@needs("MIMOAGENT_TEST_HARBOR_PYTHON")
def test_harbor_accepts_the_atif_files(busy_run, original_run, tmp_path):
    export([busy_run, original_run], "atif", tmp_path / "atif", Filters(token_ids=True))
    files = sorted((tmp_path / "atif").glob("*.json"))
    # The control: the validator has to miss an image that is not there.
    (control := tmp_path / "moved.json").write_text((tmp_path / "atif/picture.rollout_0.json").read_text())
    *errors, of_control = run_peer("MIMOAGENT_TEST_HARBOR_PYTHON", "validate_atif.py", *files, control)
    assert errors == [[]] * 5
    assert "image" in str(of_control)


@needs("MIMOAGENT_TEST_TORCH_PYTHON")
@pytest.mark.timeout(1200)
def test_trl_takes_a_step_on_the_sft_export(busy_run, tmp_path):
    paths = [tmp_path / "sft.jsonl", tmp_path / "sft.parquet"]
    for path in paths:
        export([busy_run], "sft", path, Filters(min_reward=1))
    for step in run_peer("MIMOAGENT_TEST_TORCH_PYTHON", "sft_step.py", *paths):
        assert (step["steps"], step["learned"]) == (1, True)
        assert step["messages"] == [row["messages"] for row in read_lines(paths[0])]
        assert '{"name": "Bash", "arguments": {"command": "ls"}}' in step["text"][0]
        assert '{"type": "function", "function": {"name": "Compact"' in step["text"][0]
