"""Every native agent and the main CLIs against each strict provider, through a compaction."""

import os

import pytest

from mimoagent import run_rollouts
from mimoagent.testing import Fault, ScriptedModel, Turn
from mimoagent.trajectory.messages import Usage, text_of
from tests.agents.blackbox.support import IN_CI, need_cli, roll_out, shell_call
from tests.support.agents import need_ripgrep
from tests.support.runs import LOCAL, task

PROVIDERS = ["anthropic", "openrouter", "deepseek", "mistral", "openai"]
NATIVE = {
    "default": {},
    "bashonly-agent": {},
    "cc-agent": {},
    "fenced-agent": {},
    "mimocode-agent": {},
    "codex-agent": {"ptc": False},
}
PAIRS_IN_CI = [("pi", "anthropic"), ("claude-code", "mistral"), ("codex", "openrouter")]
SUMMARY = Turn("<summary>\nSome commands have been run.\n</summary>", reasoning="Briefly.")


def command(text, reasoning="A reason.", **keys):
    def turn(request):
        if not request.tools:
            return Turn(f"```bash\n{text}\n```", reasoning=reasoning, **keys)
        return Turn("Next.", [shell_call(request, text)], reasoning, **keys)

    return turn


def in_order(steps, request):
    step = steps.pop(0)
    return step(request) if callable(step) else step


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("name", NATIVE)
def test_a_native_agent(tmp_path, name, provider):
    """The first request for a summary overflows too, so the second has a history with a cut in it."""
    if name == "mimocode-agent":
        need_ripgrep()
    steps = [command("true"), command("true", reasoning=None), command("true"), command("true")]
    steps += [Fault.overflow(), Fault.overflow(), SUMMARY, command("echo 42 > answer"), "Done."]
    stream = list(NATIVE).index(name) % 2 == 0
    with ScriptedModel(lambda request: in_order(steps, request), strict=provider) as server:
        config = {
            "agent": {"type": name, "compaction_enabled": True, **NATIVE[name]},
            "environment": LOCAL,
            "model": server.config(model_kwargs={"stream": stream, "stream_options": None}),
        }
        [result] = run_rollouts(config, [task()], output=tmp_path, retries=0)

    assert (server.rejections, result.exit_status, result.flags, steps) == ([], "Idle - Pass", [], [])
    last_step, whole, cut = server.requests[4:7]
    thoughts = [m.get("reasoning_content") or None for m in whole.messages if m["role"] == "assistant"]
    assert thoughts == ["A reason.", None, "A reason.", "A reason."]
    assert whole.tools == cut.tools == last_step.tools
    kept = [message for message in cut.messages if message["role"] == "assistant"][-1]
    assert kept.get("reasoning_content") == (None if provider == "anthropic" else "A reason.")


@pytest.mark.timeout(900)
@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("name", IN_CI)
async def test_a_cli(tmp_path, monkeypatch, name, provider):
    if (name, provider) not in PAIRS_IN_CI and not os.environ.get("MIMOAGENT_TEST_ALL_CLIS"):
        pytest.skip("set MIMOAGENT_TEST_ALL_CLIS=1 to run every CLI on every provider")
    monkeypatch.setenv("MIMOAGENT_CACHE_DIR", str(tmp_path / "cache"))  # undone after `need_cli` changes it
    need_cli(name)
    filling = {
        "claude-code": [command("ls"), command("ls -a"), Fault.overflow()],
        "codex": [command("ls"), command("ls -a", usage=Usage(900_000, 9))],
        "pi": [*[command("seq -f %040g 1200")] * 4, Fault.overflow()],
    }
    steps = [command("true", reasoning=None), *filling[name], command("touch done"), "Finished."]

    def script(request):
        prompts = "".join(text_of(message) for message in request.messages if message["role"] == "user")
        is_summary = not request.tools or "create a detailed summary" in prompts
        return SUMMARY if is_summary else in_order(steps, request)

    with ScriptedModel(script, strict=provider) as server:
        rollout = await roll_out(tmp_path, {"type": name}, server.config(), {"test_command": "test -e done"})

    assert (rollout.result.exit_status, steps) == ("Completed - Pass", []), (rollout, server.rejections)
    assert set(server.rejections) <= {"Extra inputs are not permitted: max_completion_tokens"}
    segments = rollout.trajectory["segments"].values()
    assert "compaction" in [segment["parent"] and segment["parent"]["reason"] for segment in segments]
