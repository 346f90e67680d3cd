"""Each profile in example_configs solves a task in Docker, through every one of its tools."""

import base64
import json

import pytest

from mimoagent import load_config, run_rollouts
from mimoagent.agents.settings import wire_name
from mimoagent.testing import Call, ScriptedModel
from mimoagent.trajectory.recorder import RECORD_FILE, read_record
from mimoagent.trajectory.views import nested_calls, tool_calls
from tests.support.agents import PNG, PROTOCOLS, in_order, need_code_mode, need_ripgrep
from tests.support.engines import ROOT, docker_block
from tests.support.runs import task

# It passes only if the shell, the writing tool and the editing tool have each done their part.
ROW = task(
    docker_image="testbed/debian",
    cwd="/testbed",
    test_files={"check.sh": 'test "$(cat answer written ran)" = "$(printf "42\\nw\\nr")"\n'},
)
ANSWER, WRITTEN, RUN = "/testbed/answer", "/testbed/written", "echo r > ran"
PATCH = "*** Begin Patch\n*** Update File: answer\n-0\n+42\n*** Add File: written\n+w\n*** End Patch"
DRAW = f"{RUN}; echo {base64.b64encode(PNG).decode()} | base64 -d > /tmp/p.png"
PLAN = {"plan": [{"step": "Solve", "status": "completed"}]}
SUMMARY = "<summary>Nearly done.</summary>"


def after(expected, step):
    """Takes the step once the last result is seen to be right."""

    def check(request):
        assert expected in json.dumps(request.messages[-2:])
        return step

    return check


DEFAULT = [
    Call("read", {"path": ANSWER}),
    after("1\\t0", Call("edit", {"path": ANSWER, "old_str": "0", "new_str": "42"})),
    Call("write", {"path": WRITTEN, "file_text": "w\n"}),
]
SCRIPTS = {
    "default-bash-only": [Call("bash", {"command": f"echo 42 > answer; echo w > written; {RUN}"})],
    "swe": [
        *DEFAULT,
        Call("bash", {"command": "true"}),
        Call("agent", {"subagent_type": "general-purpose", "prompt": "Make ran."}),
        Call("bash", {"command": RUN}),
        "Made.",
    ],
    "swe-user-agent": [
        *DEFAULT,
        "Done?",
        Call("bash", {"command": "echo Make ran. > /tmp/.mimo-user-agent/query_1.md"}),
        "Sent.",
        after("Make ran.", Call("bash", {"command": RUN})),
        "Done now.",
        "Nothing more to ask.",
    ],
    "swe_cc_agent": [
        Call("Glob", {"pattern": "ans*"}),
        after(ANSWER, Call("Grep", {"pattern": "^0$", "output_mode": "content"})),
        after(f"{ANSWER}:1:0", Call("Read", {"file_path": ANSWER})),
        Call("Edit", {"file_path": ANSWER, "old_string": "0", "new_string": "42"}),
        Call("Compact"),
        SUMMARY,
        Call("Write", {"file_path": WRITTEN, "content": "w\n"}),
        Call("Bash", {"command": RUN, "run_in_background": True}),
        Call("Bash", {"command": "until grep 'exit code' /tmp/.mimoagent/job-1.log; do sleep 0.1; done"}),
        Call("Agent", {"description": "Check", "prompt": "Where is 42?"}),
        Call("Grep", {"pattern": "42"}),
        after(ANSWER, "In answer."),
    ],
    "swe_mimocode_agent": [
        Call("task", {"operation": {"action": "create", "summary": "Solve"}}),
        Call("glob", {"pattern": "ans*"}),
        after(ANSWER, Call("grep", {"pattern": "^0$"})),
        after("Line 1: 0", Call("read", {"file_path": "answer"})),
        Call("compact", {"instructions": "Keep T1."}),
        after("Keep T1.", SUMMARY),
        Call("edit", {"file_path": "answer", "old_string": "0", "new_string": "42"}),
        Call("write", {"file_path": "written", "content": "w\n"}),
        Call("bash", {"command": RUN, "description": "Make ran"}),
        Call(
            "actor",
            {"operation": {"action": "run", "subagent_type": "general", "description": "d", "prompt": "p"}},
        ),
        Call("task", {"operation": {"action": "done", "id": "T1"}}),
        after("T1 [done]", "Closed."),
    ],
    "swe_codex_agent": [
        Call(
            "exec",
            f"text(await tools.apply_patch({json.dumps(PATCH)}));await tools.update_plan({json.dumps(PLAN)})",
        ),
        Call(
            "exec",
            f"yield_control(); await tools.exec_command({{cmd: {json.dumps(DRAW + '; sleep 1')}}});"
            "image(await tools.view_image({path: '/tmp/p.png'}))",
        ),
        after("running with cell ID 2", Call("wait", {"cell_id": "2", "yield_time_ms": 120_000})),
        after("Script completed", "Seen."),
    ],
}
DIRECT_CODEX = [
    Call("update_plan", PLAN),
    Call("apply_patch", {"input": PATCH}),
    Call("exec_command", {"cmd": DRAW}),
    Call("view_image", {"path": "/tmp/p.png"}),
]


def solve(name, steps, protocol, tmp_path, **agent):
    with ScriptedModel(in_order(*steps, "Done.")) as model:
        overrides = {"environment": docker_block(), "model": model.config(protocol), "agent": agent}
        if name == "swe-user-agent":
            overrides["user_agent"] = {"model": model.config(protocol)}
        config = load_config(ROOT / "example_configs" / f"{name}.yaml", overrides)
        [result] = run_rollouts(config, [ROW], output=tmp_path, retries=0)
    assert (result.exit_status, result.error, result.flags, model.rejections) == ("Idle - Pass", None, [], [])
    segments = read_record(tmp_path / result.directory / RECORD_FILE)[1]
    notes = [call for s in segments.values() for note in s.notes for call in (note, *nested_calls(note))]
    assert [note for note in notes if note.keys() & {"failed", "malformed", "interrupted"}] == []
    offered = {tool[tool["type"]]["name"] for tool in segments["main"].tools}
    assert set(tool_calls(segments)["main"]) == offered | set(map(wire_name, config.agent.tools))
    return model.requests


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_profile_solves_a_task_through_every_tool(name, protocol, tmp_path):
    if name in ("swe_cc_agent", "swe_mimocode_agent"):
        need_ripgrep()
    if name == "swe_codex_agent":
        need_code_mode()
    requests = solve(name, SCRIPTS[name], protocol, tmp_path)
    if name == "swe_codex_agent":
        assert base64.b64encode(PNG).decode() in json.dumps(requests[-1].body)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_codex_without_code_mode(protocol, tmp_path):
    requests = solve("swe_codex_agent", DIRECT_CODEX, protocol, tmp_path, ptc=False)
    assert base64.b64encode(PNG).decode() in json.dumps(requests[-1].body)
