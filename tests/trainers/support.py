"""Tasks, a config and a scripted policy that all the adapters' tests share."""

import importlib.util
import itertools
import json
import os

import pytest

from tests.models.tokens.support import CHATML, spelled, tokenizer_of, written

TASKS = [
    {"instance_id": "plain", "problem_statement": "plain", "test_command": "test -f done"},
    # Dropping the thinking at the second question starts a second sequence.
    {"instance_id": "split", "queries": ["split", "again"], "test_command": "test -f done"},
    {"instance_id": "broken", "problem_statement": "x", "setup_command": "exit 1", "test_command": "true"},
]
TASKS = [task | {"files": {"README": ""}} for task in TASKS]
RIGHT, WRONG, FAIL = "touch done", "touch oops", None
NO_RETRIES = {"retries": 0}


def need(module):
    if importlib.util.find_spec(module) is None:
        reason = f"needs {module}: see scripts/check_trainers.sh"
        (pytest.fail if os.environ.get("MIMOAGENT_TEST_REQUIRE_TRAINERS") else pytest.skip)(reason)


def tokenizer():
    return tokenizer_of("chatml")


def config(agent=None, **model):
    return {
        "agent": {
            "type": "bashonly-agent",
            "system_template": "Work.",
            "instance_template": "{{ task }}",
            **(agent or {}),
        },
        "environment": {"environment_class": "local"},
        "model": {"chat_template": CHATML, "tool_format": "hermes", "keep_thinking": False, **model},
    }


def saved(folder):
    """The config, the tasks and the tokenizer as files, for a trainer that takes paths."""
    tokenizer().save_pretrained(folder / "model")
    (folder / "agent.yaml").write_text(json.dumps(config()))
    (folder / "tasks.jsonl").write_text("".join(json.dumps(task) + "\n" for task in TASKS))
    return {"agent_config": str(folder / "agent.yaml"), "tasks": str(folder / "tasks.jsonl")}


def block(command):
    """Spelled as no tokenizer would, so that ids which were decoded and encoded again would show."""
    return written("chatml", commands=[command], reasoning="hm", encode=spelled)


def answer():
    return written("chatml", "Done.")


def logprobs_of(ids):
    return [-token / 1024 for token in ids]


class Policy:
    """Each rollout runs the next of `commands`, and then says that it is done. `FAIL` raises instead."""

    def __init__(self, *commands):
        self._commands = itertools.cycle(commands)

    def __call__(self, prompt):
        if "<tool_call>" in tokenizer().decode(list(prompt)):
            return answer()
        if (command := next(self._commands)) is FAIL:
            raise ConnectionError("the engine is gone")
        return block(command)


def trained(ids, mask):
    return [token for token, is_trained in zip(ids, mask, strict=True) if is_trained]
