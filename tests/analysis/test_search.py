import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mimoagent.analysis.runs import open_runs
from mimoagent.analysis.search import Search
from mimoagent.config.secrets import Masker
from mimoagent.store.saved import SavedRollout, SavedRun
from mimoagent.trajectory.recorder import Recorder
from mimoagent.trajectory.storage import Folder
from tests.analysis.support import result, write_original_run, write_run
from tests.support.runs import cli

PYTEST = "\x1b[31m=== \x1b[31m\x1b[1m1 failed\x1b[0m, \x1b[32m1 passed\x1b[0m\x1b[31m in 0.1s\x1b[0m\n"
TOOLS = [{"type": "function", "function": {"name": "bash", "description": "Runs a zebra."}}]


def step(recorder, segment, command, output, tool="bash", **note):
    function = {"name": tool, "arguments": json.dumps({"command": command})}
    call = {"id": f"c{len(segment.messages)}", "type": "function", "function": function}
    reply = {"role": "assistant", "content": None, "reasoning_content": "Pondering.", "tool_calls": [call]}
    recorder.append(segment, reply, usage={})
    recorder.append(segment, {"role": "tool", "tool_call_id": call["id"], "content": output}, **note)


def recorded(run, steps, saved=None):
    saved = saved or result("t")
    recorder = Recorder(Folder(run / saved.directory, Masker()))
    main = recorder.segment(tools=TOOLS)
    recorder.append(main, {"role": "user", "content": [{"type": "text", "text": "Mend the needle."}]})
    for each in steps:
        step(recorder, main, *each)
    return recorder, SavedRollout(SavedRun(run, "run"), saved)


def places(rollout, pattern, **options):
    return [(m.step, m.role, m.part, m.tool) for m in Search(pattern, **options).in_rollout(rollout)]


def test_output_is_searched_as_a_terminal_shows_it(tmp_path):
    _, rollout = recorded(tmp_path, [("ls", "10%\b\b\b99% done"), ("pytest", PYTEST)])
    [match] = Search("1 FAILED, 1 passed").in_rollout(rollout)
    assert (match.segment, match.index, match.step, match.tool) == ("main", 4, 2, "bash")
    assert match.excerpt == "=== 1 failed, 1 passed in 0.1s"
    assert match.excerpt[slice(*match.span)] == "1 failed, 1 passed"
    assert places(rollout, "99% done")
    for unseen in ("31m", "10%", "zebra", "tool_call_id", "command"):
        assert places(rollout, unseen) == []


@pytest.mark.parametrize(
    "text", ['say "hi"', "C:\\new\\table", "a\tb", "two\nlines", "Ошибка", "错误", "é😀/"]
)
def test_text_that_json_escapes(tmp_path, text):
    _, rollout = recorded(tmp_path, [(f"echo {text} \ud800", f"<{text}>")])
    assert places(rollout, text.upper()) == [(1, "assistant", "call", "bash"), (1, "tool", "content", "bash")]


def test_narrowing(tmp_path):
    _, rollout = recorded(tmp_path, [("grep needle", "needle\nNeedle needle\nhay"), ("x", "needle", "read")])
    assert len(places(rollout, "needle")) == 5
    assert places(rollout, "needle", roles=["user"]) == [(0, "user", "content", None)]
    assert places(rollout, "needle", tools=["Read"]) == [(2, "tool", "content", "read")]
    assert len(places(rollout, "Needle", match_case=True)) == 1
    assert len(places(rollout, "^ne+dle$", regex=True)) == 2
    assert places(rollout, "ponder")[0] == (1, "assistant", "reasoning", None)


def test_steps_go_on_after_a_compaction_and_copies_do_not_count(tmp_path):
    recorder, rollout = recorded(tmp_path, [("ls", "")])
    main = recorder.segments["main"]
    step(recorder, recorder.segment("explore", parent=main), "ls", "needle")
    later = recorder.segment(parent=main)
    recorder.append(later, main.messages[0], copied=True)
    step(recorder, later, "ls", "")
    recorder.amend(later, nested_late=[{"name": "read", "arguments": "{}", "output": "needle"}])
    with (rollout.path / "record.jsonl").open("a") as record:
        record.write('{"type":"message","needle')
    found = Search("needle").in_rollout(rollout)
    assert [(m.segment, m.index, m.step) for m in found] == [
        ("main", 0, 0),
        ("explore", 1, 1),
        ("main#2", 2, 2),
    ]


_PARTS = [*'aB1mK[ n"\\/\n\r\b\tÉéЖжΣσς中', "\x1b[31m", "\x1b[K", "\r\n", "abcd"]  # noqa: RUF001
_TEXTS = st.lists(st.sampled_from(_PARTS), min_size=1, max_size=12).map("".join)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(_TEXTS, st.integers(0, 6), st.integers(1, 6), st.booleans())
def test_the_sieve_misses_nothing(tmp_path_factory, text, start, length, swap):
    recorder, rollout = recorded(tmp_path_factory.mktemp("run"), [(text, text)])
    shown = "".join(c for c in text.replace("\x1b[31m", "") if c not in "\r\b")[start : start + length] or "a"
    search = Search(shown.swapcase() if swap else shown)
    assert search.in_rollout(rollout) == search.in_segments(recorder.segments)


def test_a_run_of_the_original(tmp_path):
    [run] = open_runs([write_original_run(tmp_path)])
    run.refresh()
    rollout = SavedRollout(run.saved, next(iter(run.results.values())))
    assert places(rollout, "fixed") == [(2, "assistant", "content", None)]


def test_the_command(tmp_path):
    saved = [result("t10", reward=0.0, flags=["odd"]), result("t9")]
    for each in saved:
        recorded(tmp_path, [("pytest", PYTEST)], each)
    write_run(tmp_path, saved)
    line = "/rollout_0 step 1 (tool bash): === 1 failed, 1 passed in 0.1s"
    assert cli("search", tmp_path, "failed, 1").stdout.splitlines() == [f"t9{line}", f"t10{line}"]
    narrowed = ["--outcome", "fail", "--flag", "odd", "--role", "tool", "--tool", "bash", "--json"]
    found = json.loads(cli("search", tmp_path, "failed", *narrowed).stdout)
    assert (found["instance_id"], found["step"], found["outcome"]) == ("t10", 1, "fail")
    assert "0 lines in 0 of 2 rollouts" in cli("search", tmp_path, "zebra", expect=1).stderr

    (tmp_path / "t9/rollout_0/record.jsonl").write_text("failed\n")
    with (tmp_path / "results.jsonl").open("a") as file:
        file.write("torn\n")
    damaged = cli("search", tmp_path, "failed", expect=2)
    assert "is damaged" in damaged.stderr
    assert "1 unreadable line left out" in damaged.stderr
    assert damaged.stdout == f"t10{line}\n"


def test_a_large_run_is_searched_in_order(tmp_path):
    saved = [result(f"t{number}") for number in range(250)]
    for each in saved:
        recorded(tmp_path, [], each)
    printed = cli("search", write_run(tmp_path, saved), "needle").stdout
    assert [line.split()[0] for line in printed.splitlines()] == [each.unit_id for each in saved]


def test_the_output_of_a_fenced_command_is_a_tools(tmp_path):
    recorder, rollout = recorded(tmp_path, [])
    call = {"name": "bash", "arguments": '{"command": "ls"}'}
    recorder.append(recorder.segments["main"], {"role": "user", "content": "hay"}, nested=[call])
    assert places(rollout, "hay", roles=["tool"], tools=["bash"]) == [(0, "tool", "content", "bash")]


def test_a_run_in_the_first_format():
    [run] = open_runs([Path(__file__).parents[1] / "formats/1/run"])
    run.refresh()
    search, rollout = Search("e"), SavedRollout(run.saved, next(iter(run.results.values())))
    found = search.in_rollout(rollout)
    assert found and set(found) == set(search.in_segments(rollout.trajectory().segments))
