"""The shapes of record that the gateway and code mode make."""

from mimoagent.trajectory.recorder import Recorder
from mimoagent.viewer.conversation import threads

USER = {"role": "user", "content": "Go."}


def calling(*ids):
    calls = [{"id": each, "function": {"name": "run", "arguments": "{}"}} for each in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def answer(call, text="ok"):
    return {"role": "tool", "tool_call_id": call, "content": text}


def kinds(thread):
    return [item["type"] for item in thread["items"]]


def test_a_result_finds_its_call_across_any_number_of_rewrites():
    recorder = Recorder()
    segment = recorder.segment()
    for number in range(1200):
        recorder.append(segment, calling(str(number)), usage={})
        segment = recorder.segment(parent=segment, reason="rewrite")
        recorder.append(segment, calling(str(number)), copied=True)
        recorder.append(segment, answer(str(number), f"result {number}"))
    [main] = threads(recorder.segments)
    assert kinds(main) == ["step", "rewrite", "carried"] * 1200
    last = main["items"][-3]
    assert (last["number"], last["calls"][0]["result"]["parts"]) == (1200, [{"text": "result 1199"}])


def test_no_message_or_segment_is_lost_when_links_are_odd():
    recorder = Recorder()
    recorder.append(recorder.segment("title", role="side"), USER)
    main = recorder.segment()
    recorder.append(main, calling("a"), usage={})
    recorder.segment("child", parent=main, reason="subagent", call_id="unknown")
    recorder.segment(parent=main, reason="retry")
    for message in (answer("a"), answer("a", "again"), answer("nobody")):
        recorder.append(main, message)
    first, second = threads(recorder.segments)
    assert (first["id"], second["id"]) == ("main", "title")
    assert kinds(first) == ["step", "thread", "thread", "message", "message"]


def test_a_scripts_calls_are_shown_with_its_result():
    recorder = Recorder()
    main = recorder.segment()
    recorder.append(main, calling("a"), usage={})
    recorder.append(
        main, answer("a"), nested=[{"name": "ls", "arguments": "{}", "output": "no", "failed": True}]
    )
    [call] = threads(recorder.segments)[0]["items"][0]["calls"][0]["result"]["nested"]
    assert (call["name"], call["result"]["parts"], call["result"]["marks"]) == (
        "ls",
        [{"text": "no"}],
        ["failed"],
    )


def test_a_fenced_commands_output_is_a_result_and_no_scripts_call():
    recorder = Recorder()
    recorder.append(recorder.segment(), USER, nested=[{"name": "bash", "arguments": "{}"}])
    [item] = threads(recorder.segments)[0]["items"]
    assert (item["role"], item["parts"], "nested" in item) == ("tool", [{"text": "Go."}], False)
