"""Whole rollouts of a native agent against the scripted model, and ways to look at what was said."""

import json
from dataclasses import dataclass
from pathlib import Path

from mimoagent import run_rollouts
from mimoagent.runner.result import Result
from mimoagent.testing import Request, ScriptedModel
from mimoagent.trajectory.messages import text_of
from mimoagent.trajectory.recorder import RECORD_FILE, read_record
from tests.support.runs import LOCAL, task

PROTOCOLS = ["chat", "responses", "anthropic"]


@dataclass
class Played:
    result: Result
    requests: list[Request]
    directory: Path
    model: dict

    @property
    def segments(self):
        return read_record(self.directory / RECORD_FILE)[1]

    @property
    def trajectory(self):
        return json.loads((self.directory / "traj.json").read_text())

    def said(self, role, segment="main"):
        return [text_of(message) for message in self.segments[segment].messages if message["role"] == role]

    def answers(self, segment="main"):
        return self.said("tool", segment)

    def notes(self, segment="main"):
        """Of the tool messages."""
        found = self.segments[segment]
        return [note for m, note in zip(found.messages, found.notes, strict=True) if m["role"] == "tool"]


def play(output, script, *, protocol="chat", environment=LOCAL, row=None, blocks=None, **agent):
    with ScriptedModel(script) as model:
        config = {
            "agent": agent,
            "environment": environment,
            "model": model.config(protocol),
            **(blocks or {}),
        }
        [result] = run_rollouts(config, [row or task()], output=output / "run", retries=0)
    assert model.rejections == []
    return Played(result, model.requests, output / "run" / result.directory, config["model"])


def in_order(*steps):
    """A script that goes by the order of requests, for conversations that branch or start anew."""
    remaining = iter(steps)

    def script(request):
        step = next(remaining)
        return step(request) if callable(step) else step

    return script
