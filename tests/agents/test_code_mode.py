"""Scripts in the real codex-code-mode-host."""

import json
import re

import pytest
from pydantic import BaseModel

from mimoagent import Tool
from mimoagent.errors import InfraError
from mimoagent.testing import Call
from tests.support.agents import need_code_mode, play


def code(tmp_path, *steps, **agent):
    need_code_mode()
    script = [Call("exec", step) if isinstance(step, str) else step for step in steps]
    return play(tmp_path, script, protocol="responses", type="codex-agent", **agent)


def outputs(played):
    return [re.sub(r"\nWall time \d+\.\d seconds\nOutput:", "", answer) for answer in played.answers()]


def test_a_script_calls_tools_and_each_call_is_recorded(tmp_path):
    source = """const [a, b] = await Promise.all([
        tools.exec_command({cmd: "until [ -e go ]; do sleep 0.05; done; echo 42 > answer; echo é"}),
        tools.exec_command({cmd: "touch go; exit 3"})]);
    notify("noted"); text(a.output + b.exit_code); store("kept", {n: 7})"""
    played = code(tmp_path, source, "text(load('kept')); text(ALL_TOOLS.map(tool => tool.name))")
    assert outputs(played) == [
        "Script completed\nnoted\né\n3",
        'Script completed\n{"n":7}\n["exec_command","apply_patch"]',
    ]
    recorded = [json.loads(call["output"])["exit_code"] for call in played.notes()[0]["nested"]]
    assert sorted(recorded) == [0, 3] and played.result.passed
    assert played.trajectory["info"]["tool_calls"] == {"main": {"exec": 2, "exec_command": 2}}
    execute, wait = played.requests[0].body["tools"]
    assert (execute["type"], execute["format"]["syntax"], wait["name"]) == ("custom", "lark", "wait")
    assert "tools.exec_command(args: {\n  cmd: string;" in execute["description"]
    assert "tools.apply_patch(input: string): Promise<string>;" in execute["description"]


def test_a_scripts_faults_are_the_models_to_mend(tmp_path):
    cases = [
        ("not javascript", "Script failed\nScript error:\nSyntaxError"),
        (
            "text('so far'); await tools.apply_patch('*** Begin Patch')",
            "so far\nScript error:\nError: a patch must",
        ),
        ("await tools.exec_command({command: 'ls'})", "cmd: Field required"),
        ("await import('node:fs')", "Script failed"),
        ("text([typeof process, typeof fetch, typeof require])", '["undefined","undefined","undefined"]'),
        ("image('data:image/png;base64,AAAA')", "[image left out: it is not a PNG"),
        ("text('\\ud800')", "Script completed"),
        (
            '// @exec: {"max_output_tokens": 1}\ntext("ab" + "x".repeat(40) + "yz")',
            "ab…10 tokens truncated…yz",
        ),
        ('// @exec: {"yield": 1}\ntext(1)', "Error: invalid arguments for exec: yield"),
        ("// @exec: {}", "Error: the script is empty."),
        (Call("wait", {"cell_id": "99"}), "cell 99 not found"),
        (Call("exec_command", {"cmd": "ls"}), "The tools are: exec, wait."),
    ]
    played = code(tmp_path, *(step for step, _ in cases), nested_tool_call_errors=True)
    for output, (_, expected) in zip(outputs(played), cases, strict=True):
        assert expected in output
    assert [note.get("malformed", False) for note in played.notes()[:3]] == [False, False, True]


def test_a_long_script_yields_and_can_be_awaited_or_stopped(tmp_path):
    played = code(
        tmp_path,
        "yield_control(); await tools.exec_command({cmd: 'until [ -e go ]; do sleep 0.05; done'});"
        "text('late')",
        '// @exec: {"yield_time_ms": 50}\nwhile (true) {}',
        Call("wait", {"cell_id": "2", "terminate": True}),
        Call("wait", {"cell_id": "1", "yield_time_ms": 10}),
        "await tools.exec_command({cmd: 'touch go'})",
        Call("wait", {"cell_id": "1", "yield_time_ms": 120_000}),
    )
    running = "Script running with cell ID {}\n".format
    done = "Script completed\n"
    assert outputs(played) == [running(1), running(2), "Script terminated\n", running(1), done, done + "late"]


def test_calls_that_nobody_awaits_are_stopped_and_recorded_before_grading(tmp_path):
    played = code(
        tmp_path,
        "yield_control(); await tools.exec_command({cmd: 'touch begun; sleep 300', yield_time_ms: 300000})",
        "await tools.exec_command({cmd: 'until [ -e begun ]; do sleep 0.05; done'});"
        "tools.exec_command({cmd: 'touch too; sleep 300'});"
        "await tools.exec_command({cmd: 'until [ -e too ]; do sleep 0.05; done'})",
    )
    assert sum("interrupted" in call for call in played.notes()[1]["nested"]) == 1
    [late] = played.segments["main"].notes[-1]["nested_late"]
    assert late["interrupted"] and "touch begun" in late["arguments"]


def test_nested_calls_are_guarded(tmp_path):
    source = f"""text(await tools.exec_command({{cmd: "touch {tmp_path}/hidden_tests"}}));
    await tools.apply_patch("*** Begin Patch\\n*** Add File: {tmp_path}/hidden_tests\\n+x\\n*** End Patch")"""
    played = code(tmp_path, source, antihack={"enabled": True})
    status, value, _, error = outputs(played)[0].splitlines()
    assert (status, error) == ("Script failed", "Permission denied")
    assert json.loads(value) == {"output": "Permission denied", "exit_code": 1, "wall_time_seconds": 0}
    assert len(played.trajectory["info"]["antihack"]["blocks"]) == 2
    assert "antihack_blocked" in played.result.flags and not (tmp_path / "hidden_tests").exists()


def test_an_endless_loop_of_calls_is_refused(tmp_path):
    source = '// @exec: {"yield_time_ms": 200000}\nwhile (true) await tools.update_plan({plan: []})'
    played = code(tmp_path, source, tools=["update_plan"])
    assert "can make 1000 calls" in played.answers()[0] and len(played.notes()[0]["nested"]) == 1000


class Unplugged(Tool):
    name = "unplugged"
    description = "Loses the sandbox."

    class Arguments(BaseModel):
        pass

    async def run(self, arguments):
        raise InfraError("the node is gone", cause="sandbox_lost")


def test_a_script_cannot_catch_a_lost_sandbox(tmp_path):
    result = code(tmp_path, "try { await tools.unplugged() } catch {}", tools=[Unplugged]).result
    assert (result.exit_status, result.reward) == ("InfraError", None)


def test_a_script_that_fills_the_hosts_memory_costs_only_that_script(tmp_path):
    hog = "const all = []; for (let n = 0; n < 150; n++) all.push(new Array(1e6).fill(0.5)); text('fitted')"
    solve = "await tools.exec_command({cmd: 'echo 42 > answer'})"
    played = code(tmp_path, '// @exec: {"yield_time_ms": 200000}\n' + hog, solve, code_mode_memory_mb=1024)
    assert "runtime crashed" in played.answers()[0] and played.result.exit_status == "Idle - Pass"


def test_a_missing_host_stops_the_run_and_says_why(tmp_path):
    with pytest.raises(InfraError, match="/no/host is not a program"):
        play(tmp_path, [], type="codex-agent", code_mode_host_path="/no/host")
