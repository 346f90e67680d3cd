"""The real programs, each in a container with no network."""

import json
import re

import pytest

from mimoagent import registry
from mimoagent.agents.blackbox.clis import NAMES
from mimoagent.testing import ScriptedModel
from mimoagent.trajectory.messages import text_of
from tests.agents.blackbox.support import IN_CI, KEY, MODEL, need_cli, roll_out, worker

pytestmark = pytest.mark.timeout(900)

REAL = [name for name in NAMES if name != "mimocode"]
PAIRS = [
    (name, protocol)
    for name in REAL
    for protocol in ("chat", "responses", "anthropic")
    if name in IN_CI or protocol in registry.resolve("agent", name).protocols
]
FIRST, SECOND = "Run the script look.sh.", "Now write the second file."
TASK_ENV = {
    "PATH": "/task/bin:/usr/local/bin:/usr/bin:/bin",
    "TASK_SETTING": "on",
    "DECOY": "sk-the-decoy-key",
}
# The pattern fits the decoy too, which shows that the search works.
LOOK = """
echo "seen=$TASK_SETTING,${PATH%%:*},$HOME,$(command -v python3),$(command -v node),$XDG_CACHE_HOME,$PWD."
{ cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; find / /dev/shm -xdev -type f -cnewer /etc/hostname -exec cat {} +
} 2>/dev/null | grep -aoE 'sk-the-[a-z]+-key' | sort -u | sed 's/sk-the-/found=/'
echo one > first.txt
"""
HOME_IS_CLEAN = "! find /root /var/tmp -mindepth 1 -cnewer /etc/hostname | grep ."


@pytest.mark.parametrize(("name", "protocol"), PAIRS)
async def test_solves_a_task_in_two_turns_and_all_is_recorded(name, protocol, tmp_path):
    need_cli(name)
    row = {
        "queries": [FIRST, SECOND],
        "files": {"look.sh": LOOK},
        "test_command": f"cat first.txt second.txt && {HOME_IS_CLEAN}",
    }
    script = worker({FIRST: "sh look.sh", SECOND: "echo two > second.txt"})
    with ScriptedModel(script, api_key=KEY, model_name=MODEL) as server:
        rollout = await roll_out(tmp_path, {"type": name}, server.config(protocol), row, {"env": TASK_ENV})

    trajectory = rollout.trajectory
    assert rollout.result.exit_status == "Completed - Pass", (rollout, trajectory["info"].get("test_output"))
    assert server.rejections == []
    assert rollout.result.steps == len(server.requests) == 4
    assert rollout.changed_files == ["first.txt", "second.txt"]
    assert trajectory["info"]["submission"] == "That is done."
    assert rollout.log(name).strip()

    main = trajectory["trajs"]["main"]["messages"]
    output = next(text_of(message) for message in main if message["role"] == "tool")
    assert "seen=on,/task/bin,/root,/usr/bin/python3,,,/testbed." in output
    assert re.findall(r"found=(\w+)", output) == ["decoy"]
    assert KEY not in json.dumps(trajectory)

    replies = [message for message in main if message["role"] == "assistant"]
    if registry.resolve("agent", name).resumes:
        assert server.requests[-1].turn == 3
        assert len(replies) == 4 or name in REWRITE_HISTORY_ON_RESUME, list(trajectory["trajs"])
    else:
        assert "conversation_restarted" in rollout.result.flags
    assert len(replies) >= 2


REWRITE_HISTORY_ON_RESUME = ()


@pytest.mark.parametrize("name", REAL)
async def test_a_long_task_arrives_whole(name, tmp_path):
    need_cli(name)
    task = (
        "--help $(touch oops) `é` {{ 1 + 1 }} $& '\"\\ 😀\n" + "A line that makes it long.\n" * 6000 + FIRST
    )
    row = {"problem_statement": task, "test_command": "test -e done -a ! -e oops"}
    with ScriptedModel(worker({FIRST: "touch done"})) as server:
        rollout = await roll_out(tmp_path, {"type": name}, server.config(), row)
    assert rollout.result.exit_status == "Completed - Pass", rollout
    assert any(task in text_of(message) for message in server.requests[0].messages)
