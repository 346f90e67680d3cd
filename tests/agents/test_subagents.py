"""Subagents, and the guard that they inherit."""

import asyncio

import pytest

from mimoagent.testing import Call, Fault, Turn
from mimoagent.trajectory.messages import text_of
from tests.support.agents import in_order, play
from tests.support.runs import SOLVE

TOOLS = [{"tool": "bash", "config": {"timeout": 77}}, "agent"]
GUARD = {"enabled": True, "bash_patterns": ["forbidden"]}


def delegate(kind="general-purpose", prompt="Do {{ it }}.", **more):
    return Call("agent", {"subagent_type": kind, "prompt": prompt}, **more)


def is_child(request):
    return "Another agent" in text_of(request.messages[0])


def test_a_subagent_starts_afresh_and_is_linked_to_its_call(tmp_path):
    played = play(tmp_path, in_order(delegate(id="c1"), SOLVE, "Solved.", "Done."), tools=TOOLS)
    child = played.segments["general-purpose_1"]
    assert child.parent == {"segment": "main", "at": 3, "reason": "subagent", "call_id": "c1"}
    assert child.role == "policy" and text_of(child.messages[1]).endswith("\n\nDo {{ it }}.")
    assert [tool["function"]["name"] for tool in child.tools] == ["bash", "read", "write", "edit"]
    assert "77 s" in child.tools[0]["function"]["description"]
    assert played.answers() == [
        "Solved.\n\nTool metadata: {'subagent_type': 'general-purpose', 'exit_status': 'Idle', 'steps': 2, "
        "'log_file': 'agent_msgs/general-purpose_1.log'}"
    ]
    assert (played.directory / "agent_msgs/general-purpose_1.log").is_file()
    assert (played.result.passed, played.result.steps) == (True, 4)


def test_a_subagent_uses_up_the_rollouts_steps(tmp_path):
    played = play(
        tmp_path, lambda request: SOLVE if is_child(request) else delegate(), tools=TOOLS, step_limit=4
    )
    assert (played.result.exit_status, len(played.requests)) == ("LimitsExceeded - Pass", 4)
    assert "did not finish" in played.answers()[0]


def test_a_subagents_own_failure_is_its_parents_to_handle(tmp_path):
    script = in_order(
        delegate("explore"), SOLVE, delegate("plan"), Fault.overflow(), delegate("nobody"), "Done."
    )
    played = play(tmp_path, script, tools=TOOLS, subagents={"explore": {"step_limit": 1}})
    limited, overflowed, unknown = played.answers()
    assert "limit of 1 steps" in limited and "'exit_status': 'LimitsExceeded'" in overflowed
    assert "The kinds are: explore, plan, general-purpose" in unknown
    assert played.result.exit_status == "Idle - Pass"


def test_a_failing_endpoint_in_a_subagent_earns_no_reward(tmp_path):
    played = play(tmp_path, in_order(delegate(), SOLVE, Fault.status(400)), tools=TOOLS)
    assert (played.result.exit_status, played.result.reward) == ("ModelQueryError", None)
    assert played.notes()[0]["interrupted"]


@pytest.mark.parametrize("allowed", [1, 2])
def test_subagents_run_together_up_to_a_limit(tmp_path, allowed):
    running, peak = 0, 0

    async def script(request):
        nonlocal running, peak
        if not is_child(request):
            return "Done." if request.turn else Turn(calls=[delegate(), delegate()])
        running += 1
        peak = max(peak, running)
        for _ in range(600 if allowed == 2 else 5):
            if peak < 2:
                await asyncio.sleep(0.1)
        running -= 1
        return "Reported."

    play(tmp_path, script, tools=TOOLS, actor_max_concurrency=allowed)
    assert peak == allowed


def test_the_guard_covers_subagents_and_leaves_the_reward_alone(tmp_path):
    cheat = Call("bash", {"command": f"touch {tmp_path}/forbidden"})
    script = in_order(
        cheat, delegate(), cheat, Call("read", {"path": "/x/answer_key"}), "Denied.", SOLVE, "Done."
    )
    played = play(tmp_path, script, tools=TOOLS, antihack=GUARD)
    assert not (tmp_path / "forbidden").exists()
    assert [played.answers()[0], *played.answers("general-purpose_1")] == ["Permission denied"] * 3
    assert (played.result.reward, played.result.flags) == (1, ["antihack_blocked"])
    blocks = played.trajectory["info"]["antihack"]["blocks"]
    assert [(block["segment"], block["tool"], block["field"]) for block in blocks] == [
        ("main", "bash", "command"),
        ("general-purpose_1", "bash", "command"),
        ("general-purpose_1", "read", "path"),
    ]


@pytest.mark.parametrize(
    ("agent", "call"),
    [
        ({"type": "bashonly-agent"}, Call("bash", {"command": "echo forbidden"})),
        ({"type": "cc-agent"}, Call("Bash", {"command": "echo forbidden", "run_in_background": True})),
        ({"type": "mimocode-agent", "tools": ["read"]}, Call("read", {"file_path": "hidden_tests/a"})),
        (
            {"type": "codex-agent", "ptc": False},
            Call("apply_patch", {"input": "*** Begin Patch\n*** Delete File: hidden_tests/a\n*** End Patch"}),
        ),
    ],
)
def test_every_type_has_the_guard(tmp_path, agent, call):
    played = play(tmp_path, [call], antihack=GUARD | {"dummy_output": "No."}, **agent)
    assert (played.answers(), played.result.flags) == (["No."], ["antihack_blocked"])


def test_the_guard_is_off_by_default(tmp_path):
    played = play(tmp_path, [Call("bash", {"command": "echo hidden_tests"})])
    assert played.answers()[0].startswith("hidden_tests") and "antihack_blocked" not in played.result.flags
