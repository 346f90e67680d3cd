"""A plug-in that returns nonsense costs its rollout, and never the run."""

import pytest
from pydantic import BaseModel

from mimoagent import Model, Reply, Tool, run_rollouts
from mimoagent.testing import Call, Turn
from mimoagent.tools.base import ToolResult
from mimoagent.trajectory.messages import Usage
from mimoagent.trajectory.recorder import RECORD_FILE, read_record
from mimoagent.trajectory.tokens import CallTokens
from tests.support.agents import play
from tests.support.runs import LOCAL, SOLVE, task

FINE = {"role": "assistant", "content": "Done."}
REPLIES = [
    None,
    FINE,
    Reply("Done."),
    Reply({"content": "Done."}),
    Reply(FINE | {"content": 4}),
    Reply(FINE | {"content": [{"type": "text"}]}),
    Reply(FINE | {"reasoning_content": ["a"]}),
    Reply(FINE | {"extra": object()}),
    Reply(FINE | {"extra": float("nan")}),
    Reply(FINE | {"tool_calls": "bash"}),
    Reply(FINE | {"tool_calls": [{"id": "1"}]}),
    Reply(FINE | {"tool_calls": [{"function": {"name": "bash", "arguments": "{}"}}]}),
    Reply(FINE | {"tool_calls": [{"id": "1", "function": {"name": "bash", "arguments": {}}}]}),
    Reply(FINE, usage={"input_tokens": 1}),
    Reply(FINE, Usage("1", 1)),
    Reply(FINE, Usage(None, 1)),
    Reply(FINE, finish_reason=None),
    Reply(FINE, waited="0"),
    Reply(FINE, waited=float("nan")),
    Reply(FINE, raw=None),
    Reply(FINE, flags="odd"),
    Reply(FINE, flags=frozenset([1])),
    Reply(FINE, tokens=[1]),
    Reply(FINE, Usage(1, 1), tokens=CallTokens(["a"], [1], [0.0])),
    Reply(FINE, Usage(1, 1), tokens=CallTokens([1], [-1], [0.0])),
]


class Faulty(Model):
    async def query(self, messages, tools=(), options=None):
        return [*REPLIES, Reply(FINE)][int(messages[-1]["content"].rpartition("\n")[2])]


def test_a_malformed_reply_ends_its_rollout_and_is_not_recorded(tmp_path):
    config = {"environment": LOCAL, "model": {"protocol": Faulty, "model_name": "m"}}
    # Sound rollouts lie in between, so that the run does not take the model for dead.
    numbers = [n for bad in range(len(REPLIES)) for n in (len(REPLIES), bad)]
    rows = [task(f"t{index:02}", problem_statement=str(n)) for index, n in enumerate(numbers)]
    results = sorted(run_rollouts(config, rows, output=tmp_path, retries=0), key=lambda r: r.instance_id)
    assert [r.exit_status for r in results] == ["Idle - Fail", "ModelQueryError"] * len(REPLIES)
    for result in results[1::2]:
        main = read_record(tmp_path / result.directory / RECORD_FILE)[1]["main"]
        assert (result.reward, main.messages[-1]["role"]) == (None, "user")


class Novel(Model):
    async def query(self, messages, tools=(), options=None):
        return Reply(FINE, finish_reason="novel")


def test_a_finish_reason_of_a_plug_in_s_own_is_flagged():
    [result] = run_rollouts({"environment": LOCAL, "model": {"protocol": Novel, "model_name": "m"}}, [task()])
    assert (result.stop_reason, list(result.flags)) == ("unknown_ending", ["unknown_finish_reason"])


RESULTS = [
    None,
    {"text": "a"},
    ToolResult(b"a"),
    ToolResult("a", media=["image.png"]),
    ToolResult("a", media=[{"type": "image_url", "image_url": {"url": b"a"}}]),
    ToolResult("a", value={1}),
]


class Odd(Tool):
    name = "odd"
    description = "Returns nonsense."

    class Arguments(BaseModel):
        case: int

    async def run(self, arguments):
        return RESULTS[arguments.case]


@pytest.mark.parametrize("case", range(len(RESULTS)))
def test_a_malformed_result_ends_the_rollout_and_leaves_no_call_open(tmp_path, case):
    played = play(tmp_path, [Turn(calls=[Call("odd", {"case": case}), SOLVE])], tools=[Odd, "bash"])
    assert (played.result.exit_status, played.result.reward) == ("InfraError", None)
    assert "the tool odd returned a malformed result" in played.result.error
    assert len(played.answers()) == 2
