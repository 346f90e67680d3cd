"""The profile that writes its commands as text."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mimoagent import InputError, load_config
from mimoagent.agents.fenced import commands_in
from mimoagent.testing import Turn
from mimoagent.trajectory.views import blocked_calls, tool_calls
from tests.support.agents import PROTOCOLS, in_order, play
from tests.support.runs import LOCAL, task


def block(command):
    return f"```bash\n{command}\n```"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_it_solves_a_task_with_no_tool_calling(tmp_path, protocol):
    reply = f"First:\n{block('echo 42 > x')}\nThen:\n{block('mv x answer; cat answer')}"
    script, row = in_order(reply, "Done:\n```python\n42\n```"), task(system_prompt="Mine.")
    played = play(tmp_path, script, type="fenced-agent", protocol=protocol, row=row, show_tool_metadata=False)
    assert (played.result.exit_status, played.result.steps) == ("Idle - Pass", 2)
    assert all("tools" not in request.body for request in played.requests)
    assert played.said("system")[0].startswith("Mine.\n\nTo run a shell command")
    assert (played.said("assistant")[0], played.said("user")[1:]) == (reply, ["(no output)", "42\n"])
    assert tool_calls(played.segments) == {"main": {"bash": 2}}


def test_a_cut_block_a_tool_call_and_a_blocked_command_do_not_run(tmp_path):
    solve = "echo 42 > answer"
    call = f'<tool_call>{{"name": "bash", "arguments": {{"command": "{solve}"}}}}</tool_call>'
    script = [Turn(f"```bash\n{solve}", finish_reason="length"), call, block(f"{solve} # forbidden")]
    played = play(
        tmp_path, script, type="fenced-agent", antihack={"enabled": True, "bash_patterns": ["forbidden"]}
    )
    cut, called, blocked = played.said("user")[1:]
    assert "not closed" in cut and "no tool calls here" in called and blocked == "Permission denied"
    assert (played.result.reward, len(blocked_calls(played.segments))) == (0, 1)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.lists(st.sampled_from(["ls", " a", "", "```", "```bash", "`x`", "</think>"]), min_size=1)),
    st.sampled_from(["", "   "]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_commands_come_out_as_they_were_written(commands, indent, line_end):
    lines = [line for command in commands for line in ("So:", "````bash", *command, "````")]
    assert commands_in(line_end.join(indent + line for line in lines)) == list(map("\n".join, commands))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (block("cat <<E\n```python\n1\n```\nE"), None),
        (f"````markdown\n{block('a')}\n````", []),
        (f"<think>\n{block('a')}\n</think>\n{block('b')}", ["b"]),
        (f"{block('a')}\n</think>\n{block('b')}", ["b"]),
        (f"<think>\n{block('a')}", []),
        (f"I will look: {block('ls')}", None),
        (f"I will look: {block('ls')}\nThen:\n{block('pwd')}", None),
        ("```bash ls```", None),
        ("```bash ls\n```", None),
        ("~~~bash\nls\n~~~", None),
        ("Done. I ran no ```shellcheck``` and no `bash` at all.", []),
    ],
)
def test_only_whole_commands_outside_reasoning_count(text, expected):
    assert commands_in(text) == expected


def test_it_takes_only_a_shell():
    agent = {"type": "fenced-agent", "tools": ["bash", "read"]}
    with pytest.raises(InputError, match="one tool"):
        load_config({"agent": agent, "environment": LOCAL, "model": {"model_name": "m"}})
