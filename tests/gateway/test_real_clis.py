"""The segments of real CLIs that start a subagent and compact, each on a model of another protocol."""

import pytest

from mimoagent.testing import Call, Fault, ScriptedModel, Turn
from mimoagent.trajectory.messages import Usage, text_of
from tests.agents.blackbox.support import need_cli, roll_out, shell_call

pytestmark = pytest.mark.timeout(900)

HELP = "Count the files for me."
SUMMARY = "<analysis>Hm.</analysis>\n<summary>\nSome commands have been run.\n</summary>"


def command(text, **keys):
    return lambda request: Turn("\nNext. ", [shell_call(request, text)], "A reason.", **keys)


def spawn(request):
    name = next(name for tool in request.tools if "spawn" in (name := tool[tool["type"]]["name"]))
    return Call(name, {"message": HELP})


DELEGATE = Call("Agent", {"description": "Count", "prompt": HELP, "run_in_background": False})
WAIT_FOR_HELP = "until [ -e /tmp/helped ]; do sleep 0.1; done"
WITH_SUBAGENT = {"subagent_1": "subagent", "main.summary": "summary", "main#2": "compaction"}
CASES = {
    "claude-code": ("chat", [command("ls"), DELEGATE, command("ls -a"), Fault.overflow()], WITH_SUBAGENT),
    "codex": (
        "anthropic",
        [spawn, command(WAIT_FOR_HELP), command("ls", usage=Usage(900_000, 9))],
        WITH_SUBAGENT,
    ),
    "pi": (
        "responses",
        [*[command("seq -f %040g 1200")] * 4, Fault.overflow()],
        {"side": "side_call", "main#2": "compaction"},
    ),
}


@pytest.mark.parametrize("name", CASES)
async def test_subagents_and_compactions_get_their_own_segments(name, tmp_path, monkeypatch):
    monkeypatch.setenv("MIMOAGENT_CACHE_DIR", str(tmp_path / "cache"))  # undone after `need_cli` changes it
    need_cli(name)
    protocol, steps, expected = CASES[name]
    left = [*steps, command("touch done"), "Finished."]

    def script(request):
        prompts = "".join(text_of(message) for message in request.messages if message["role"] == "user")
        if not request.tools or "create a detailed summary" in prompts:
            return SUMMARY
        if HELP in prompts:
            return "There is one." if request.turn else shell_call(request, "touch /tmp/helped")
        step = left.pop(0) if left else "Finished."
        return step(request) if callable(step) else step

    with ScriptedModel(script) as server:
        rollout = await roll_out(
            tmp_path, {"type": name}, server.config(protocol), {"test_command": "test -e done"}
        )
    assert (rollout.result.exit_status, server.rejections) == ("Completed - Pass", []), rollout
    segments = rollout.trajectory["segments"]
    assert {key: s["parent"] and s["parent"]["reason"] for key, s in segments.items()} == {
        "main": None,
        **expected,
    }
    replies = sum("usage" in note for segment in segments.values() for note in segment["notes"])
    assert replies == len(server.requests) - sum(isinstance(step, Fault) for step in steps)
    assert rollout.trajectory["info"]["submission"] == "Finished."
