import json

import pytest

from mimoagent import registry
from mimoagent.testing import Call, Fault, Turn
from mimoagent.trajectory.messages import Usage, text_of
from tests.support.agents import PNG_PART, PROTOCOLS, in_order, play
from tests.support.runs import task

CC = {"type": "cc-agent", "tools": ["Bash", "Compact", "Agent"], "instance_template": "Task: {{ task }}"}
CODEX = {"type": "codex-agent", "ptc": False, "compaction_enabled": True, "instance_template": "{{ task }}"}
SOLVE = Call("Bash", {"command": "echo 42 > answer"})
COMPACT = Call("Compact")


def command(tokens=10, text="true"):
    return Turn(calls=[Call("exec_command", {"cmd": text})], usage=Usage(tokens, 0))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_request_can_be_rebuilt_from_the_record(tmp_path, protocol):
    script = in_order(
        Turn("First.", [Call("Bash", {"command": "echo é"}), COMPACT], reasoning="Hm."),
        "<summary>One.</summary>",
        Turn(calls=[Call("Agent", {"description": "d", "prompt": "p", "subagent_type": "general-purpose"})]),
        Turn(calls=[SOLVE], reasoning="Easy."),
        "Solved.",
        COMPACT,
        Turn("<summary>Two.</summary>", reasoning="Briefly."),
        "Done.",
    )
    played = play(tmp_path, script, protocol=protocol, **CC)
    kind = registry.resolve("model", protocol)
    model, segments = kind(kind.Config(**played.model)), played.segments
    assert list(segments) == [
        "main",
        "main.summary",
        "main#2",
        "general-purpose_1",
        "main.summary#2",
        "main#3",
    ]
    rebuilt = [
        json.dumps(
            json.loads(model.request_body(segment.messages[:index], segment.tools, note.get("options")))
        )
        for segment in segments.values()
        for index, note in enumerate(segment.notes)
        if "usage" in note
    ]
    assert sorted(rebuilt) == sorted(json.dumps(request.body) for request in played.requests)
    assert (len(rebuilt), played.result.steps, played.result.passed) == (8, 8, True)
    extra = json.loads((played.directory / "reward_extra_info.json").read_text())
    assert len(extra["tool_call_errors"]) == 4


def test_the_history_after_the_model_compacts(tmp_path):
    script = in_order(
        SOLVE, Call("Compact", {"instructions": "Keep {{ x }}."}), "Hm. <summary>S</summary>", "Done."
    )
    played = play(tmp_path, script, compaction_summary_prompt="In French.", **CC)
    summary_call, following = played.requests[2:]
    assert (
        summary_call.tools == played.requests[1].tools
        and summary_call.messages[:4] == played.requests[1].messages
    )
    assert text_of(summary_call.messages[-1]).endswith("Also: Keep {{ x }}.\n\nIn French.")
    system, boundary, issue, summary = map(text_of, following.messages)
    assert system == played.said("system")[0] and boundary.startswith("[compact boundary]")
    assert issue == "[original user issue]\n<original_user_issue>\nTask: Solve t.\n</original_user_issue>"
    assert summary == "[compact summary]\n<compact_summary>\nS\n</compact_summary>"
    side = played.segments["main.summary"]
    assert side.role == "side" and ["usage" in note for note in side.notes] == [False] * 7 + [True]
    assert played.segments["main#2"].parent == {
        "segment": "main",
        "at": 6,
        "reason": "compaction",
        "trigger": "model",
    }


@pytest.mark.parametrize("failure", [Turn("<summary>Half", finish_reason="length"), Fault.overflow()])
def test_a_failed_summary_keeps_the_history(tmp_path, failure):
    played = play(tmp_path, in_order(COMPACT, failure, SOLVE, "Done."), **CC)
    assert "main#2" not in played.segments and "compaction failed" in played.said("user")[-1]
    assert played.result.exit_status == "Idle - Pass"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_multimodal_first_turn_is_untemplated_and_outlasts_compaction(tmp_path, protocol):
    message = {"role": "user", "content": [{"type": "text", "text": "See {{ this }}."}, PNG_PART]}
    row = task(user_message=message, queries=["replaced", "And then."])
    played = play(tmp_path, in_order("Seen.", COMPACT, "S", "Done."), protocol=protocol, row=row, **CC)
    assert played.segments["main"].messages[1] == message
    data = PNG_PART["image_url"]["url"].partition(",")[2]
    assert all(data in json.dumps(request.body) for request in played.requests)
    assert "<latest_user_message>\nAnd then.\n" in played.said("user", "main#2")[2]


def test_automatic_compaction_is_never_on_successive_steps(tmp_path):
    script = in_order(command(900), command(1000), "S1", command(2000), command(2000), "S2", "Done.")
    played = play(tmp_path, script, compaction_trigger_tokens=1000, **CODEX)
    assert [request.body.get("tool_choice") == "none" for request in played.requests] == [
        False,
        False,
        True,
        False,
        False,
        True,
        False,
    ]
    issue, summary = played.said("user", "main#3")
    assert issue == "Solve t." and summary.endswith("\n\nS2")


def test_codex_keeps_the_newest_user_turns_that_fit(tmp_path):
    row = task(queries=["a" * 400, "b" * 40, "c" * 40])
    script = in_order("One.", "Two.", command(95_000), "S", "Done.")
    played = play(tmp_path, script, row=row, compaction_user_message_tokens=50, **CODEX)
    assert played.said("user", "main#2")[:-1] == ["b" * 40, "c" * 40]


def test_nothing_is_automatic_unless_enabled(tmp_path):
    played = play(tmp_path, [command(10**6), command(10**6)], type="codex-agent", ptc=False)
    assert list(played.segments) == ["main"] and "context_usage" not in "".join(played.answers())


def test_an_overflow_is_rescued_by_summarising_less(tmp_path):
    steps = [command(text=f"echo round{n}") for n in range(4)]
    script = in_order(*steps, Fault.overflow(), Fault.overflow(), "S", Fault.overflow())
    played = play(tmp_path, script, **CODEX)
    assert played.answers("main.summary#2") == ["round2\n", "round3\n"]
    assert played.segments["main#2"].parent["trigger"] == "overflow"
    assert (played.result.stop_reason, len(played.requests)) == ("context_overflow", 8)


def test_results_tell_how_full_the_context_is_from_the_warn_share_on(tmp_path):
    script = [Turn(calls=[SOLVE], usage=Usage(tokens, 0)) for tokens in (700, 800)]
    played = play(tmp_path, script, compaction_threshold_tokens=1000, show_tool_metadata=False, **CC)
    assert played.answers() == ["", "\n\n<context_usage>800 of 1000 tokens used (80%)</context_usage>"]


def test_the_wrap_up_hint_follows_each_step_from_its_share_on(tmp_path):
    script = [Turn(calls=[Call("bash", {"command": "true"})], usage=Usage(n, 10)) for n in (889, 890, 950)]
    played = play(
        tmp_path, script, wrap_up_hint=True, wrap_up_hint_context_window=1000, wrap_up_hint_template="End."
    )
    assert [request.messages[-1]["role"] for request in played.requests] == ["user", "tool", "user", "user"]
    assert played.said("user")[1:] == ["End.", "End."]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_server_that_ignores_tool_choice_is_asked_for_the_summary_without_tools(tmp_path, protocol):
    script = in_order(Turn(calls=[COMPACT], reasoning="Hm."), SOLVE, "S", SOLVE, "Done.")
    played = play(tmp_path, script, protocol=protocol, **CC)
    assert [bool(request.tools) for request in played.requests] == [True, True, False, True, True]
    assert played.requests[1].body["tool_choice"] in ("none", {"type": "none"})
    assert "<compact_summary>\nS\n" in played.said("user", "main#2")[-1]


@pytest.mark.parametrize(
    "refusal",
    [
        Fault.status(400, "tool_choice must be auto"),
        Fault.status(404, "No endpoints found that support the provided 'tool_choice' value."),
    ],
)
def test_so_is_a_server_that_refuses_tool_choice(tmp_path, refusal):
    played = play(tmp_path, in_order(COMPACT, refusal, "S", SOLVE, "Done."), **CC)
    assert [bool(request.tools) for request in played.requests] == [True, True, False, True, True]
    assert played.result.reward == 1


def test_a_window_that_fills_during_a_reply_is_compacted(tmp_path):
    script = in_order(command(), Turn("Half", finish_reason="model_context_window_exceeded"), "S", "Done.")
    played = play(tmp_path, script, protocol="anthropic", **CODEX)
    assert (played.segments["main#2"].parent["trigger"], played.result.stop_reason) == (
        "overflow",
        "finished",
    )
