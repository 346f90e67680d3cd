"""Capture over whole rollouts. The scripted model's tokens are the bytes of its chat template."""

import json

import pytest

from mimoagent import run_rollouts
from mimoagent.testing import Call, ScriptedModel, Turn
from mimoagent.trajectory.messages import Usage
from mimoagent.trajectory.sequences import Merges, merge
from tests.agents.blackbox.support import KEY, need_cli, roll_out, worker
from tests.gateway.support import PROTOCOLS, bench
from tests.support.runs import LOCAL, SOLVE, read_json, task
from tests.training.support import calls_in, exported


def run(folder, script, agent=None, rollouts=1, **model_keys):
    with ScriptedModel(script, keep_requests=False) as server:
        model = server.config(token_capture="vllm", **model_keys)
        config = {"agent": agent or {}, "environment": LOCAL, "model": model}
        return run_rollouts(config, [task()], output=folder, num_rollouts=rollouts)


def sampled_text(rows):
    return [bytes(sampled).decode() for _, sampled, _ in calls_in(rows)]


@pytest.mark.parametrize("stream", [False, True])
def test_a_native_rollout_is_one_sequence(tmp_path, stream):
    run(tmp_path / "run", [Turn("Sö.", [SOLVE], "Hm."), "Done."], model_kwargs={"stream": stream})
    [row], _ = exported(tmp_path / "run")
    assert sampled_text([row]) == [
        '<think>Hm.</think>Sö.<call>bash {"command": "echo 42 > answer"}<end>',
        "Done.<end>",
    ]
    for _, sampled, logprobs in calls_in([row]):
        assert logprobs == [-(token + 1) / 256 for token in sampled]
    merges = read_json(tmp_path / "run/t/traj.json")["info"]["token_merges"]
    assert merges == {"turns": 1, "merged": 1, "first_difference": None}


def test_codex_agent_is_captured_with_its_freeform_tool(tmp_path):
    patch = "*** Begin Patch\n*** Update File: answer\n@@\n-0\n+42\n*** End Patch"
    arguments = json.dumps({"input": patch}, separators=(",", ":"))
    [result] = run(tmp_path / "run", [Call("apply_patch", arguments)], {"type": "codex-agent", "ptc": False})
    rows, _ = exported(tmp_path / "run")
    assert (result.reward, len(rows)) == (1, 1)
    assert sampled_text(rows) == [f"<call>apply_patch {arguments}<end>", "Done.<end>"]


def test_one_call_that_disagrees_with_its_usage_makes_the_rollout_untrainable(tmp_path):
    first_steps = iter([Turn(calls=[SOLVE], usage=Usage(5, 5)), Call("bash", {"command": "true"})])
    spoilt, sound = run(tmp_path / "run", lambda r: "Done." if r.turn else next(first_steps), rollouts=2)
    assert (spoilt.reward, spoilt.flags, sound.flags) == (1, ["not_trainable"], [])
    [row], summary = exported(tmp_path / "run")
    assert (row["rollout"], row["advantage"], summary.left_out) == (1, -0.5, {"not_trainable": 1})
    assert len(exported(tmp_path / "run", "sft")[0]) == 2


def test_ids_do_not_give_away_a_masked_secret(tmp_path):
    command = f"printf %s {KEY[:9]} {KEY[9:]}"
    [result] = run(tmp_path / "run", [Call("bash", {"command": command})], api_key=KEY)
    assert result.flags == ["not_trainable", "secret_masked"]
    spelt = " ".join(map(str, KEY.encode()))
    assert [f for f in (tmp_path / "run").rglob("*") if f.is_file() and spelt in f.read_text()] == []
    for format in ("tokens", "sft"):
        assert exported(tmp_path / "run", format)[1].left_out == {"secret_masked": 1}


def test_a_record_of_500_steps_is_at_most_12_times_one_of_50(tmp_path):
    def sizes(steps):
        # A tool that does not exist: the sandbox has no part in this.
        agent = {"step_limit": steps, "system_template": "Work.", "tools": [{"tool": "read"}]}
        [result] = run(tmp_path / str(steps), lambda request: Call(f"step_{request.turn % 10}"), agent)
        assert (result.steps, len(exported(tmp_path / str(steps))[0])) == (steps, 1)
        return [(tmp_path / f"{steps}/t" / name).stat().st_size for name in ("record.jsonl", "traj.json")]

    ratios = [long / short for short, long in zip(sizes(50), sizes(500), strict=True)]
    print(ratios)
    assert max(ratios) <= 12


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_turns_merge_through_the_gateway_though_the_echo_differs(protocol):
    odd = Turn(" Look.\n", [Call("bash", '{ "command" :"ls" }')], "A reason.")
    async with bench([odd, odd, "Done."], token_capture="vllm") as made:
        cli = made.cli(protocol).say("Go.")
        while calls := (await cli.ask()).calls:
            for echo in cli.history:
                echo.pop("reasoning_content", None)
            cli.history[:] = [echo for echo in cli.history if echo.get("type") != "reasoning"]
            cli.answer([(calls[0][0], "ok")])
    merges = Merges()
    rows = [sequence.row() for sequence in merge(made.segments.values(), merges)]
    said = '<think>A reason.</think> Look.\n<call>bash { "command" :"ls" }<end>'
    assert (sampled_text(rows), merges) == ([said, said, "Done.<end>"], Merges(2, 2))


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", ["claude-code", "codex"])
async def test_a_real_cli_of_another_protocol_gives_one_sequence(name, tmp_path, monkeypatch):
    monkeypatch.setenv("MIMOAGENT_CACHE_DIR", "")  # so that what `need_cli` sets is taken back
    need_cli(name)
    with ScriptedModel(worker({"Do it.": "touch done"})) as server:
        rollout = await roll_out(tmp_path / "run", {"type": name}, server.config(token_capture="vllm"))
    rows, summary = exported(tmp_path / "run")
    assert (len(calls_in(rows)), summary.merges) == (2, Merges(1, 1)), rollout
