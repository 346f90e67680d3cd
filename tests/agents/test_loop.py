"""The loop, through the `default` and `bashonly-agent` profiles."""

import asyncio

import pytest
from pydantic import BaseModel

from mimoagent import InputError, Tool, load_config
from mimoagent.errors import InfraError
from mimoagent.testing import Call, Fault, Turn
from mimoagent.trajectory.messages import Usage
from tests.support.agents import play
from tests.support.runs import LOCAL, SOLVE, task


def bash(command, **more):
    return Call("bash", {"command": command, **more})


def tool_names(request):
    return [tool["function"]["name"] for tool in request.tools]


def test_a_reply_without_calls_ends_the_work(tmp_path):
    played = play(tmp_path, [SOLVE, "All done."])
    assert (played.result.exit_status, played.result.steps) == ("Idle - Pass", 2)
    assert played.trajectory["info"]["submission"] == "All done."
    assert tool_names(played.requests[0]) == ["bash", "read", "write", "edit"]
    assert played.answers() == ["\n\nTool metadata: {'returncode': 0}"]


def test_bashonly_has_one_tool_with_its_own_limits(tmp_path):
    played = play(tmp_path, [SOLVE], type="bashonly-agent")
    [tool] = played.requests[0].tools
    assert tool["function"]["name"] == "bash"
    assert "60 s unless you ask for more, up to 300 s" in tool["function"]["description"]
    assert played.result.passed


def test_a_task_is_a_value_and_never_a_template(tmp_path):
    row = task(problem_statement="Print {{ 7 * 7 }}.")
    played = play(
        tmp_path,
        [],
        row=row,
        system_template="{{ model_name }}{{ no.such }}",
        instance_template="<{{ task }}>",
    )
    assert played.said("system") + played.said("user") == ["scripted", "<Print {{ 7 * 7 }}.>"]


@pytest.mark.parametrize(
    ("limit", "stop_reason", "steps"),
    [({"step_limit": 3}, "step_limit", 3), ({"token_limit": 250}, "token_limit", 3)],
)
def test_work_up_to_a_limit_is_graded(tmp_path, limit, stop_reason, steps):
    result = play(tmp_path, lambda request: Turn(calls=[SOLVE], usage=Usage(90, 10)), **limit).result
    assert (result.exit_status, result.stop_reason, result.steps) == (
        "LimitsExceeded - Pass",
        stop_reason,
        steps,
    )


def test_the_time_limit_stops_a_command_and_every_call_is_still_answered(tmp_path):
    write = Call("write", {"path": str(tmp_path / "late"), "file_text": ""})
    calls = [bash("echo 42 > answer; echo quick"), bash("sleep 600", timeout=600), write]
    played = play(tmp_path, [Turn(calls=calls)], time_limit=8)
    assert (played.result.exit_status, played.result.stop_reason) == ("LimitsExceeded - Pass", "time_limit")
    assert played.answers()[0].startswith("quick")
    assert [note.get("interrupted", False) for note in played.notes()] == [False, True, True]
    assert not (tmp_path / "late").exists()


class Unplugged(Tool):
    name = "unplugged"
    description = "Loses the sandbox."

    class Arguments(BaseModel):
        pass

    async def run(self, arguments):
        raise InfraError("the node is gone", cause="sandbox_lost")


def test_a_lost_sandbox_is_no_observation_and_leaves_no_call_open(tmp_path):
    turn = Turn(calls=[Call("unplugged"), bash("sleep 600", timeout=600)])
    played = play(tmp_path, [turn], tools=["bash", Unplugged])
    assert (played.result.exit_status, played.result.reward) == ("InfraError", None)
    assert [note["interrupted"] for note in played.notes()] == [True, True]


@pytest.mark.parametrize(
    ("step", "stop_reason"),
    [
        (Turn(), "empty_reply"),
        (Turn(finish_reason="length"), "output_limit"),
        (Fault.overflow(), "context_overflow"),
    ],
)
def test_an_empty_reply_or_a_full_context_is_a_limit(tmp_path, step, stop_reason):
    result = play(tmp_path, [SOLVE, step]).result
    assert (result.exit_status, result.stop_reason) == ("LimitsExceeded - Pass", stop_reason)


def test_calls_that_change_nothing_run_together_and_are_answered_in_order(tmp_path):
    ready = asyncio.Event()

    class Meet(Tool):
        name = "meet"
        description = "Waits for the second call."

        class Arguments(BaseModel):
            place: str

        async def run(self, arguments):
            if arguments.place == "second":
                ready.set()
            await ready.wait()
            return arguments.place

    calls = [Call("meet", {"place": place}) for place in ("first", "second")]
    assert play(tmp_path, [Turn(calls=calls)], tools=[Meet]).answers() == ["first", "second"]


def test_parallel_calls_never_lose_a_write(tmp_path):
    file, link = tmp_path / "file", tmp_path / "link"
    file.write_text("".join(f"<{n}>\n" for n in range(12)))
    link.symlink_to(file)
    calls = [
        Call("edit", {"path": str([file, link][n % 2]), "old_str": f"<{n}>", "new_str": f"[{n}]"})
        for n in range(12)
    ]
    calls.insert(6, bash(f"echo appended >> {file}"))
    play(tmp_path, [Turn(calls=calls)])
    assert file.read_text() == "".join(f"[{n}]\n" for n in range(12)) + "appended\n"


def test_a_malformed_call_gets_an_error_that_the_model_can_act_on(tmp_path):
    cases = [
        (Call("python", {}), "The tools are: bash, read, write, edit."),
        (Call("bash", '{"command": '), "not valid JSON"),
        (Call("bash", "[1]"), "must be a JSON object"),
        (Call("bash", ""), "command: Field required"),
        (Call("bash", {"command": ["ls"]}), "command: Input should be a valid string"),
        (Call("read", {"path": "/x", "view_range": [1]}), "view_range"),
    ]
    missing = Call("read", {"path": "/no/such/file"})
    played = play(tmp_path, [Turn(calls=[call for call, _ in cases]), missing, SOLVE])
    for answer, (_, expected) in zip(played.answers(), cases, strict=False):
        assert answer.startswith("Error: ") and expected in answer
    assert played.answers()[len(cases)] == "Error: /no/such/file does not exist."
    assert [note.get("malformed", False) for note in played.notes()] == [True] * len(cases) + [False, False]
    assert played.result.passed


def test_long_output_is_cut_once_and_keeps_its_ends_and_exit_code(tmp_path):
    command = "echo START; head -c 3000000 /dev/zero | tr '\\0' x; echo END; exit 3"
    [answer] = play(tmp_path, [bash(command)], max_observation_length=1000).answers()
    assert answer.startswith("[TRUNCATION WARNING]") and "\nSTART\n" in answer
    assert answer.endswith("xEND\n\n\nTool metadata: {'returncode': 3}")
    assert answer.lower().count("omitted") == 1 and "OMITTED: 29990" in answer
    assert len(answer) < 1300


def test_a_timeout_returns_the_output_so_far(tmp_path):
    tools = [{"tool": "bash", "config": {"timeout": 3, "max_timeout": 3}}]
    [answer] = play(tmp_path, [bash("echo begun; sleep 600", timeout=-1)], tools=tools).answers()
    assert answer.startswith("begun\n[The command was stopped after 3 s")


def test_a_rows_queries_are_successive_turns(tmp_path):
    row = task(queries=["First {{ x }}.", "Second."])
    played = play(tmp_path, ["One.", SOLVE, "Two."], row=row, instance_template="Task: {{ task }}")
    assert played.said("user") == ["Task: First {{ x }}.", "Second."]
    assert (played.result.exit_status, played.trajectory["info"]["submission"]) == ("Idle - Pass", "Two.")


def test_the_step_limit_spans_turns(tmp_path):
    played = play(tmp_path, [], row=task(queries=["a", "b", "c"]), step_limit=2)
    assert (played.result.stop_reason, len(played.requests)) == ("step_limit", 2)


@pytest.mark.parametrize(
    ("agent", "complaint"),
    [
        ({"tools": ["bash", "bash-only"]}, "more than one tool is called 'bash'"),
        ({"tools": ["bsah"]}, "did you mean 'bash'"),
        ({"tools": [{"tool": "bash", "config": {"timeout": -1}}]}, "agent.tools.0.config.timeout"),
        ({"system_template": "{% if %}"}, "agent.system_template: line 1"),
    ],
)
def test_a_wrong_key_is_refused_before_anything_starts(agent, complaint):
    with pytest.raises(InputError, match=complaint):
        load_config({"agent": agent, "environment": LOCAL, "model": {"model_name": "m"}})
