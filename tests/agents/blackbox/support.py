"""Real CLIs run only in containers with no network. They come from the cache in $MIMOAGENT_TEST_CACHE."""

import json
import os
import re

import pytest

from mimoagent import registry, run_rollouts_async
from mimoagent.agents.blackbox.payloads import store
from mimoagent.testing import Call, Turn
from mimoagent.trajectory.messages import text_of
from tests.support import daemonless, engines

IN_CI = ("claude-code", "codex", "pi")
KEY = "sk-the-real-key-0123456789"
MODEL = "some-org/policy-1.5"
_SHELL_TOOLS = ("bash", "shell", "exec_command", "exec", "terminal", "run_terminal_command")


def need_cli(name):
    """Points the cache at the tests' own, and returns the CLI's payload there."""
    engines.need_image("testbed/debian")
    how = f"needs `MIMOAGENT_CACHE_DIR=$MIMOAGENT_TEST_CACHE mimoagent payload {name}`"
    if name not in IN_CI and not os.environ.get("MIMOAGENT_TEST_ALL_CLIS"):
        pytest.skip("only scripts/test_coding_clis.sh runs every CLI")
    if not os.environ.get("MIMOAGENT_TEST_CACHE"):
        engines.missing(how)
    os.environ["MIMOAGENT_CACHE_DIR"] = os.environ["MIMOAGENT_TEST_CACHE"]  # conftest.py takes it back
    if not (payload := store.built(registry.resolve("agent", name).package)):
        engines.missing(how)
    return payload


def shell_call(request, command):
    """A call of whatever the CLI calls its shell tool."""
    tools = {tool["function"]["name"]: tool["function"] for tool in request.tools if "function" in tool}
    name = next(name for name in tools if name.lower() in _SHELL_TOOLS)
    schema = tools[name]["parameters"]
    key = "cmd" if "cmd" in schema["properties"] else "command"
    blanks = {"string": "A step", "boolean": False}
    required = {name: blanks[schema["properties"][name]["type"]] for name in schema.get("required", ())}
    return Call(name, {**required, key: command})


def worker(steps):
    """A script that runs the command of the latest of the tasks in `steps`, and then says so."""

    def script(request):
        for position, message in reversed(list(enumerate(request.messages))):
            task = next((task for task in steps if task in text_of(message)), None)
            if task and message["role"] == "user":
                if not any(later["role"] == "tool" for later in request.messages[position:]):
                    return Turn("Let me see.", [shell_call(request, steps[task])], "One command will do.")
                if "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT" in text_of(message):  # mini-swe-agent
                    submit = shell_call(request, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
                    return Turn("That is done.", [submit])
                return Turn("That is done.", reasoning="It worked.")
        raise AssertionError(f"no task is in this request: {request.messages[-1]}")

    return script


class Rollout:
    """What one rollout left."""

    def __init__(self, result, output):
        self.result = result
        self.directory = output / result.directory

    @property
    def trajectory(self):
        return json.loads((self.directory / "traj.json").read_text())

    @property
    def changed_files(self):
        patch = json.loads((self.directory / "reward_extra_info.json").read_text())["model_patch"]
        return re.findall(r"^diff --git a/(\S+)", patch, re.M)

    def log(self, name):
        return (self.directory / f"agent_msgs/{name}.txt").read_text()

    def __repr__(self):
        logs = "".join(path.read_text()[-1500:] for path in self.directory.glob("agent_msgs/*.txt"))
        return f"{self.result!r} {self.result.error or logs}"


async def roll_out(output, agent, model, row=None, environment=None, **options):
    row = {"instance_id": "task", "dataset_type": "generic", "files": {"README": "A task.\n"}, **(row or {})}
    row = {"problem_statement": "Do it.", "test_command": "true", **row}
    if (backend := (environment := environment or {}).get("environment_class", "docker")) != "local":
        environment = daemonless.BLOCKS[backend](
            **{"image": "testbed/debian", "block_network": True, **environment}
        )
    config = {"use_dataset_env": True, "agent": agent, "model": model, "environment": environment}
    [result] = await run_rollouts_async(config, [row], output=output, retries=0, **options)
    return Rollout(result, output)
