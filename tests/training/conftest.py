import json
import re
import shlex

import pytest

from mimoagent import run_rollouts
from mimoagent.testing import Call, ScriptedModel, Turn
from mimoagent.trajectory.messages import text_of
from tests.gateway.support import PIXEL
from tests.support.runs import LOCAL, task


def bash(command):
    return Call("Bash", {"command": command})


def policy(request):
    said = "\n".join(text_of(message) for message in request.messages[1:])
    if not request.tools or request.body.get("tool_choice") == "none":
        return "The helper has counted."
    if "The helper has counted." in said:
        return "Solved." if request.turn else bash("echo 42 > answer")
    if "Solve picture." in said:
        if request.turn == 1:
            return Call("Read", {"file_path": re.search(r"/\S+\.png", said)[0]})
        return "Seen." if request.turn else bash(f"echo {PIXEL} | base64 -d > a.png; echo $PWD/a.png")
    if "Solve busy." not in said:
        return "One."
    helper = Call("Agent", {"description": "Count", "prompt": "Count the files."}, id="call_helper")
    first = Turn("Two at once: é.", [bash("ls"), helper], "A plan.")
    return [first, Call("Bash", '{"command": '), Call("Compact")][request.turn]


def judge(request):
    [path] = set(re.findall(r"\S+/verdicts\.json", request.messages[1]["content"]))
    verdicts = shlex.quote(json.dumps({"verdicts": [{"id": 0, "verdict": 1}]}))
    return "Judged." if request.turn else Call("bash", {"command": f"echo {verdicts} > {path}"})


@pytest.fixture(scope="session")
def busy_run(tmp_path_factory):
    """`busy` has a subagent, a malformed call, a compaction and a judge; `picture` an image. Both a user."""
    output = tmp_path_factory.mktemp("busy") / "run"
    tools = ["Bash", {"tool": "Read", "config": {"enable_media": True}}, "Agent", "Compact"]
    rows = [task("busy", rubric={"rubrics": ["Is tidy."]}), task("picture")]
    with ScriptedModel(policy) as model, ScriptedModel(judge) as judging, ScriptedModel() as user:
        config = {
            "agent": {"type": "cc-agent", "tools": [t if "tool" in t else {"tool": t} for t in tools]},
            "model": model.config(token_capture="vllm"),
            "environment": {**LOCAL, "judge_agent": {"model": judging.config()}},
            "user_agent": {"model": user.config(), "workspace_dir": str(output.parent / "user")},
        }
        results = run_rollouts(config, rows, output=output)
    assert [result.reward for result in results] == [1, 0], results
    return output
