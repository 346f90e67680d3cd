"""The loop does what the model meant: with cut calls, calls in order, calls as text, and odd endings."""

import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mimoagent.agents.textual_calls import holds_call
from mimoagent.testing import Call, ScriptedModel, Turn
from mimoagent.trajectory.messages import Usage, text_of
from tests.support.agents import PROTOCOLS, in_order, need_code_mode, play
from tests.support.runs import SOLVE, task

MAKE, MOVE = "sleep 0.5; echo 42 > x", "mv x answer"
JSON = '{"name": "bash", "arguments": {"command": "ls"}}'
BAR, LOW = "\uff5c", "\u2581"
CALLS = [
    f"<tool_call>\n{JSON}\n</tool_call>",
    '<tool_call>{"arguments": {"command": "echo `date`"}, "name": "bash"}</tool_call>',
    "<tool_call>\n<function=bash>\n<parameter=command>\nls\n</parameter>\n</function>\n</tool_call>",
    "<function=bash>\n<parameter=command>\ncat <<E\n```\nE\n</parameter>\n</function>",
    "<tool_call>bash\n<arg_key>command</arg_key>\n<arg_value>ls</arg_value>\n</tool_call>",
    '<function_calls>\n<invoke name="bash">\n<parameter name="command">ls</parameter>\n</invoke>',
    f"[TOOL_CALLS][{JSON}]",
    '[TOOL_CALLS]bash[ARGS]{"command": "ls"}',
    f"<|python_tag|>{JSON}",
    "<|tool_call_begin|>functions.bash:0<|tool_call_argument_begin|>{}<|tool_call_end|>",
    f"<{BAR}tool{LOW}call{LOW}begin{BAR}>bash<{BAR}tool{LOW}sep{BAR}>{{}}<{BAR}tool{LOW}call{LOW}end{BAR}>",
    '<|channel|>commentary to=functions.bash<|message|>{"command": "ls"}',
    JSON,
]
PROSE = st.text("abc .,\n", max_size=40)


def ending(played):
    return played.result.exit_status, played.result.stop_reason


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_call_cut_by_the_token_limit_is_not_run_but_the_whole_ones_before_it_are(tmp_path, protocol):
    (file := tmp_path / "file").write_text("keep")
    cut = Call("edit", {"path": str(file), "old_str": "keep"})
    script = [Turn(calls=[cut], finish_reason="length"), Turn(calls=[SOLVE, cut], finish_reason="length")]
    played = play(tmp_path, script, protocol=protocol)
    assert ["token limit" in answer for answer in played.answers()] == [True, False, True]
    assert (file.read_text(), ending(played)) == ("keep", ("Idle - Pass", "finished"))


@pytest.mark.parametrize(
    ("agent", "call"),
    [
        ({"type": "default"}, lambda command: Call("bash", {"command": command})),
        ({"type": "bashonly-agent"}, lambda command: Call("bash", {"command": command})),
        ({"type": "cc-agent"}, lambda command: Call("Bash", {"command": command})),
        (
            {"type": "mimocode-agent", "tools": ["bash"]},
            lambda command: Call("bash", {"command": command, "description": "d"}),
        ),
        ({"type": "codex-agent", "ptc": False}, lambda command: Call("exec_command", {"cmd": command})),
        (
            {"type": "codex-agent", "ptc": True},
            lambda command: Call(
                "exec", {"input": f"await tools.exec_command({json.dumps({'cmd': command})})"}
            ),
        ),
    ],
)
def test_shell_calls_run_in_order(tmp_path, agent, call):
    if agent.get("ptc"):
        need_code_mode()
    assert play(tmp_path, [Turn(calls=[call(MAKE), call(MOVE)])], **agent).result.passed


def delegate(command, kind="general-purpose"):
    return Call("agent", {"subagent_type": kind, "prompt": command})


def is_child(request):
    return "Another agent" in text_of(request.messages[0])


@pytest.mark.parametrize(
    "second", [delegate(MOVE), delegate(MOVE, "explore"), Call("bash", {"command": MOVE})]
)
def test_a_subagent_that_may_change_files_keeps_its_place(tmp_path, second):
    def script(request):
        if request.turn:
            return "Done."
        if is_child(request):
            return Call("bash", {"command": text_of(request.messages[1]).rpartition("\n")[2]})
        return Turn(calls=[delegate(MAKE), second])

    assert play(tmp_path, script, tools=["bash", "agent"]).result.passed


def test_subagents_that_only_read_run_together(tmp_path):
    both = asyncio.Barrier(2)

    async def script(request):
        if is_child(request):
            await both.wait()
        elif not request.turn:
            return Turn(calls=[delegate("a", "explore"), delegate("b", "plan")])
        return "Done."

    assert play(tmp_path, script, tools=["agent"]).result.steps == 4


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.sampled_from(CALLS), PROSE, PROSE)
def test_a_call_is_noticed_and_a_quoted_one_is_not(call, before, after):
    assert holds_call(f"{before}\n{call}", ["bash"])
    assert holds_call(f"{before}\n{call}\n{after}", ["bash"]) or call == JSON
    assert not holds_call(f"{before}\n{call}", [])
    line = call.replace("\n", " ").replace("`", "")
    for quoted in (
        f"\n~~~\n{call}\n~~~\n",
        f"\n```xml\n{line}\n```\n",
        f" `{line}`",
        f"\n> {line}\n",
        f" {line} so",
    ):
        assert not holds_call(f"{before}Like{quoted}{after}", ["bash"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"```json\n{JSON}\n```", True),
        ('[bash(command="ls")]', True),
        ('Let me look. <tool_call>{"name": "Bash"}</tool_call>', True),
        ("The parser now reads <tool_call> and </tool_call>", False),
        ('{"name": "Ada", "arguments": {}}', False),
        ('```\n<tool_call>{"name": "get_weather"}</tool_call>\n```', False),
    ],
)
def test_the_edges_of_what_is_a_call(text, expected):
    assert holds_call(text, ["bash"]) == expected


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "piece", ["`", "``a", "```a\n", "{\n", "[\n", " ", "\n", "<tool_call> ", "[a(b=", "~~~"]
)
def test_a_degenerate_reply_is_read_in_linear_time(piece):
    assert not holds_call(f"a{piece * 100_000}a", ["bash"])


@pytest.mark.parametrize("turn", [Turn(CALLS[0]), Turn(reasoning=CALLS[0])])
def test_a_call_left_in_the_text_is_corrected_and_flagged(tmp_path, turn):
    played = play(tmp_path, in_order(*[turn] * 3, SOLVE, turn, "Done."))
    assert sum("as plain text" in text for text in played.said("user")) == 4
    assert ending(played) == ("Idle - Pass", "finished")
    assert "tool_call_in_text" in played.result.flags


def test_an_answer_that_quotes_a_call_is_an_answer(tmp_path):
    played = play(tmp_path, [f"It now parses:\n```\n{CALLS[0]}\n```"])
    assert (played.result.steps, played.result.stop_reason, list(played.result.flags)) == (1, "finished", [])


@pytest.mark.parametrize(
    ("turn", "stop_reason"),
    [
        (Turn(CALLS[0]), "malformed_calls"),
        (Turn("{broken", finish_reason="malformed"), "malformed_calls"),
        (Turn(calls=[SOLVE], finish_reason="length"), "output_limit"),
    ],
)
def test_corrections_come_to_an_end(tmp_path, turn, stop_reason):
    played = play(tmp_path, lambda request: turn)
    assert (*ending(played), played.result.steps) == ("LimitsExceeded - Fail", stop_reason, 4)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_paused_turn_goes_on_and_a_malformed_one_is_corrected(tmp_path, protocol):
    malformed, paused = Turn("{broken", finish_reason="malformed"), Turn("All ", finish_reason="paused")
    played = play(tmp_path, in_order(malformed, SOLVE, paused, "done."), protocol=protocol)
    main = played.segments["main"]
    assert [m["role"][0] for m in main.messages] == list("suauataa")
    assert main.notes[3]["malformed"] and "could not be parsed" in main.messages[3]["content"]
    assert (ending(played), played.trajectory["info"]["submission"]) == (
        ("Idle - Pass", "finished"),
        "All done.",
    )


def test_a_turn_that_is_paused_for_ever_ends(tmp_path):
    played = play(tmp_path, lambda request: Turn("So ", finish_reason="paused"), step_limit=30)
    assert (played.result.stop_reason, len(played.requests)) == ("unknown_ending", 21)


FILLS = Turn("Half", finish_reason="model_context_window_exceeded", usage=Usage(1000, 7))


def test_a_reply_that_fills_the_window_is_recorded_beside_the_conversation(tmp_path):
    played = play(tmp_path, [SOLVE, FILLS])
    [lost] = played.segments["main"].notes[-1]["discarded"]
    assert (lost["message"]["content"], lost["usage"]["output_tokens"]) == ("Half", 7)
    assert (played.said("assistant"), ending(played)) == ([""], ("LimitsExceeded - Pass", "context_overflow"))


@pytest.mark.parametrize("prefix", [[], [{"role": role, "content": "Hi."} for role in ("user", "assistant")]])
def test_the_policy_does_not_escape_its_grade_by_filling_the_window_at_once(tmp_path, prefix):
    played = play(tmp_path, lambda request: FILLS, row=task(messages=prefix))
    assert (played.result.reward, played.result.stop_reason) == (0, "output_limit")


def test_resampled_replies_are_recorded_and_use_up_tokens(tmp_path):
    with ScriptedModel(in_order(Turn(reasoning="Hm.", usage=Usage(1000, 7)), SOLVE)) as model:
        played = play(
            tmp_path, [], blocks={"model": model.config(resample_empty_replies=1)}, token_limit=1000
        )
    [empty] = played.segments["main"].notes[2]["discarded"]
    assert (empty["message"]["reasoning_content"], played.result.stop_reason) == ("Hm.", "token_limit")
    assert "reply_resampled" in played.result.flags


def test_an_unknown_ending_is_not_finished(tmp_path):
    assert ending(play(tmp_path, [SOLVE, Turn("So", finish_reason="unknown")])) == (
        "Idle - Pass",
        "unknown_ending",
    )


@pytest.mark.parametrize("first", [Call("bash", {"command": "true"}), delegate("Solve it.")])
def test_after_a_refusal_nothing_runs_and_the_rollout_ends(tmp_path, first):
    script = in_order(first, Turn("No", calls=[SOLVE], finish_reason="content_filter"))
    played = play(tmp_path, script, row=task(queries=["a", "b"]), tools=["bash", "agent"])
    assert (*ending(played), len(played.requests)) == ("LimitsExceeded - Fail", "content_filter", 2)
    assert all(segment.messages[-1]["role"] == "tool" for segment in played.segments.values())


def test_a_subagent_or_simulated_user_that_cannot_call_is_said_to_have_failed(tmp_path):
    script = in_order(delegate("Solve it."), *[CALLS[0]] * 4, "Done.")
    with ScriptedModel(lambda request: CALLS[0]) as user:
        played = play(tmp_path, script, tools=["agent"], blocks={"user_agent": {"model": user.config()}})
    assert played.answers()[0].startswith("Error: the subagent did not finish.")
    assert "user_agent_failed" in played.result.flags
