"""A failure at a rollout's first call is not the policy's, on any protocol and for a CLI too."""

import pytest

from mimoagent import run_rollouts
from mimoagent.testing import Call, Fault, ScriptedModel, Turn
from tests.agents.blackbox.support import need_cli, roll_out
from tests.support.runs import LOCAL, SOLVE, arguments, cli, config, lines, task

TOO_LONG = Fault.status(400, "Requested token count exceeds the model's maximum context length.")


def test_an_output_limit_that_never_fits_stops_the_run_and_scores_nothing(tmp_path):
    with ScriptedModel([TOO_LONG]) as model:
        flags = arguments(tmp_path, config(model), [task(f"t{number}") for number in range(12)])
        done = cli("run", *flags, "-w", 1, expect=1)
    assert "max_tokens" in done.stdout + done.stderr
    assert len({str(request.messages) for request in model.requests}) < 12
    assert {line["reward"] for line in lines(tmp_path / "out")} <= {None}


@pytest.mark.parametrize(("turns_before", "reward"), [(0, None), (1, 0)])
def test_a_refusal_runs_no_call_and_counts_only_after_the_policy_has_acted(protocol, turns_before, reward):
    harmless = Turn(calls=[Call("bash", {"command": "true"})])
    script = [*[harmless] * turns_before, Turn(calls=[SOLVE], finish_reason="content_filter")]
    with ScriptedModel(script) as model:
        [result] = run_rollouts({"environment": LOCAL, "model": model.config(protocol)}, [task()], retries=0)
    assert (result.reward, len(model.requests)) == (reward, len(script))


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (TOO_LONG, "first_request_too_long"),
        (Turn("No.", finish_reason="content_filter"), "first_reply_filtered"),
    ],
)
async def test_a_cli_gets_no_reward_either(tmp_path, monkeypatch, step, cause):
    monkeypatch.setenv("MIMOAGENT_CACHE_DIR", str(tmp_path / "cache"))  # undone after `need_cli` changes it
    need_cli("codex")
    with ScriptedModel(lambda request: step) as server:
        result = (await roll_out(tmp_path, {"type": "codex"}, server.config())).result
    assert (result.reward, result.error_cause) == (None, cause)
