"""Tries each thing that a run depends on, and says how to mend what fails."""

import shutil
from collections.abc import AsyncIterator, Awaitable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mimoagent.agents.base import AgentConfig
from mimoagent.agents.fenced import FencedConfig
from mimoagent.agents.settings import NativeConfig
from mimoagent.config.secrets import Masker
from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import MimoagentError
from mimoagent.models.base import ModelConfig
from mimoagent.rollout.config import Config, backend_for, models_in, secrets
from mimoagent.rollout.resources import LOW_DISK, Resources
from mimoagent.runner.model_check import converse, converse_without_tools, impatient

_NO_DISK = 100 << 20

State = Literal["ok", "warning", "failed"]


@dataclass(frozen=True, slots=True)
class Finding:
    subject: str
    state: State
    detail: str


async def examine(config: Config, output: Path) -> AsyncIterator[Finding]:
    mask = Masker(secrets(config))
    resources = Resources()
    try:
        yield await _attempt("backend", _backend(config, resources), mask)
        yield await _attempt("disk", _disk(config, output), mask)
        for model in models_in(config):
            calls_tools = model is not config.model or _calls_tools(config.agent)
            yield await _attempt(
                f"model {model.model_name}", _model(model, resources, calls_tools=calls_tools), mask
            )
    finally:
        await resources.close()


def _calls_tools(agent: AgentConfig) -> bool:
    return not (isinstance(agent, FencedConfig) or (isinstance(agent, NativeConfig) and not agent.tools))


async def _attempt(subject: str, check: Awaitable[tuple[State, str]], mask: Masker) -> Finding:
    try:
        state, detail = await check
    except MimoagentError as error:
        state, detail = "failed", str(error)
    return Finding(subject, state, mask(detail))


async def _backend(config: Config, resources: Resources) -> tuple[State, str]:
    backend, name = backend_for(config), config.environment.environment_class
    if not backend.runs_commands:
        return "ok", f"environment_class is {name}, so no sandbox is needed"
    await backend.check_engine(config.environment)
    if backend.isolated and not config.environment.image:
        return "ok", f"{name} answers; set environment.image to have a sandbox started too"
    async with resources.sandbox_factory(config)(SandboxSpec()) as environment:
        result = await environment.execute("command -v git")
    if not result.ok:
        return "warning", f"{name} ran a command, but found no git: patches will be empty. Install git."
    return "ok", f"{name} started a sandbox and ran a command"


async def _disk(config: Config, output: Path) -> tuple[State, str]:
    existing = next(path for path in (output.resolve(), *output.resolve().parents) if path.exists())
    free = {"outputs": shutil.disk_usage(existing).free}
    if (for_sandboxes := await backend_for(config).free_disk(config.environment)) is not None:
        free["sandboxes"] = for_sandboxes
    detail = ", ".join(f"{size / (1 << 30):.1f} GiB free for {use}" for use, size in free.items())
    if min(free.values()) >= LOW_DISK:
        return "ok", detail
    state: State = "failed" if min(free.values()) < _NO_DISK else "warning"
    return state, f"{detail}. Free some space: a task's image often takes several GiB."


async def _model(config: ModelConfig, resources: Resources, *, calls_tools: bool) -> tuple[State, str]:
    report = await (converse if calls_tools else converse_without_tools)(resources.model(impatient(config)))
    return "warning" if report.warnings else "ok", " ".join([f"{report.summary}.", *report.warnings])
