"""Whole rollouts of a native agent against the scripted model, and ways to look at what was said."""

import base64
import json
import platform
from dataclasses import dataclass
from pathlib import Path

from mimoagent import run_rollouts
from mimoagent.errors import InfraError
from mimoagent.store.result import Result
from mimoagent.testing import Request, ScriptedModel
from mimoagent.tools.code_mode.host import find_program
from mimoagent.tools.ripgrep import static_binary
from mimoagent.trajectory.messages import text_of
from mimoagent.trajectory.recorder import RECORD_FILE, read_record
from tests.support.engines import missing
from tests.support.runs import LOCAL, task

PROTOCOLS = ["chat", "responses", "anthropic"]
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
PNG_PART = {
    "type": "image_url",
    "image_url": {"url": f"data:image/png;base64,{base64.b64encode(PNG).decode()}"},
}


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


def need_ripgrep():
    try:
        static_binary(platform.machine())
    except InfraError as error:
        missing(str(error))


def need_code_mode():
    try:
        find_program(None)
    except InfraError as error:
        missing(str(error))
