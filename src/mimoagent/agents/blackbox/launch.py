"""What an adapter is told about a turn, and what it answers: how to start its CLI."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import tomli_w

Protocol = Literal["chat", "responses", "anthropic"]

TASK = "<mimoagent-task>"
"""Stands for the task in an argument of a Node or Python CLI that takes it in no other way.

It is filled in inside the process, so the task's length does not matter and `ps` does not show it.
"""
PATIENCE_MS = 24 * 3600 * 1000
"""For a CLI's own timeouts on model calls. Ours come first, and know whose fault a delay is."""


@dataclass(frozen=True, slots=True)
class Turn:
    task: str
    resume: bool
    model: str
    protocol: Protocol
    """What the CLI speaks to the gateway."""
    url: str
    """The gateway, without /v1."""
    token: str
    cwd: str
    path: str
    """The task's PATH."""
    state: str
    """The CLI's own directory, outside the graded tree."""

    @property
    def v1(self) -> str:
        return f"{self.url}/v1"

    @property
    def sdk_url(self) -> str:
        """The base URL as the protocol's official SDK wants it."""
        return self.url if self.protocol == "anthropic" else self.v1

    @property
    def task_file(self) -> str:
        return f"{self.state}/task.md"


@dataclass(frozen=True, slots=True)
class Launch:
    """How to start the CLI for one turn. A value of None is left out, wherever it stands."""

    arguments: Sequence[str]
    env: Mapping[str, str | int | None] = field(default_factory=dict)
    files: Mapping[str, Any] = field(default_factory=dict)
    """By path under `turn.state`: text, or data to write as the suffix says."""
    task_on_stdin: bool = False


def options(values: Mapping[str, Any]) -> list[str]:
    """Arguments: a name alone for True, nothing for None, False or empty text, else a name and its value."""
    arguments = []
    for name, value in values.items():
        if value is not None and value is not False and value != "":
            arguments += [name] if value is True else [name, str(value)]
    return arguments


def render(name: str, content: Any) -> str:
    if isinstance(content, str):
        return content
    content = _without_none(content)
    # JSON is YAML too.
    return tomli_w.dumps(content) if name.endswith(".toml") else json.dumps(content, ensure_ascii=False)


def _without_none(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_none(item) for key, item in value.items() if item is not None}
    return [*map(_without_none, value)] if isinstance(value, list | tuple) else value
