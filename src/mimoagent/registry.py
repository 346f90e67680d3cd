"""Finds a class by built-in name, entry point or dotted path, importing nothing until it is asked for."""

import difflib
import importlib
from collections.abc import Iterable
from typing import Any, Literal

from mimoagent.errors import InputError

Kind = Literal["agent", "dataset", "environment", "model", "tool"]

_BASES: dict[Kind, str] = {
    "agent": "mimoagent.agents.base.Agent",
    "dataset": "mimoagent.datasets.base.Dataset",
    "environment": "mimoagent.environments.base.Environment",
    "model": "mimoagent.models.base.Model",
    "tool": "mimoagent.tools.base.Tool",
}

_BUILT_IN: dict[Kind, dict[str, str]] = {
    "agent": {
        "default": "mimoagent.agents.default.DefaultAgent",
        "bashonly-agent": "mimoagent.agents.default.BashOnlyAgent",
        "cc-agent": "mimoagent.agents.cc.CCAgent",
        "codex-agent": "mimoagent.agents.codex.CodexAgent",
        "mimocode-agent": "mimoagent.agents.mimocode.MimoCodeAgent",
        "claude-code": "mimoagent.agents.blackbox.clis.claude_code.ClaudeCode",
        "codex": "mimoagent.agents.blackbox.clis.codex.Codex",
        "dsh": "mimoagent.agents.blackbox.clis.dsh.Dsh",
        "grok": "mimoagent.agents.blackbox.clis.grok.Grok",
        "hermes": "mimoagent.agents.blackbox.clis.hermes.Hermes",
        "kilocode": "mimoagent.agents.blackbox.clis.opencode.Kilocode",
        "kimi-cli": "mimoagent.agents.blackbox.clis.kimi.KimiCli",
        "kimi-code": "mimoagent.agents.blackbox.clis.kimi.KimiCode",
        "mimocode": "mimoagent.agents.blackbox.clis.opencode.Mimocode",
        "mini-swe-agent": "mimoagent.agents.blackbox.clis.mini_swe_agent.MiniSweAgent",
        "omp": "mimoagent.agents.blackbox.clis.omp.Omp",
        "openclaw": "mimoagent.agents.blackbox.clis.openclaw.Openclaw",
        "opencode": "mimoagent.agents.blackbox.clis.opencode.Opencode",
        "pi": "mimoagent.agents.blackbox.clis.pi.Pi",
    },
    "dataset": {
        "arvo": "mimoagent.datasets.arvo.Arvo",
        "deepswe": "mimoagent.datasets.deepswe.DeepSWE",
        "generic": "mimoagent.datasets.generic.Generic",
        "harbor": "mimoagent.datasets.harbor.Harbor",
        "opensource-code": "mimoagent.datasets.opensource_code.OpenSourceCode",
        "swebench": "mimoagent.datasets.swebench.SWEBench",
    },
    "environment": {
        "cube": "mimoagent.environments.cube.CubeEnvironment",
        "docker": "mimoagent.environments.docker.DockerEnvironment",
        "kubernetes": "mimoagent.environments.kubernetes.KubernetesEnvironment",
        "local": "mimoagent.environments.local.LocalEnvironment",
        "none": "mimoagent.environments.none.NoEnvironment",
        "modal": "mimoagent.environments.modal.ModalEnvironment",
    },
    "model": {
        "anthropic": "mimoagent.models.anthropic.AnthropicModel",
        "chat": "mimoagent.models.chat.ChatModel",
        "responses": "mimoagent.models.responses.ResponsesModel",
        "tokens": "mimoagent.models.tokens.TokenModel",
    },
    "tool": {
        "bash": "mimoagent.tools.default.Bash",
        "bash-only": "mimoagent.tools.default.BashOnly",
        "edit": "mimoagent.tools.default.Edit",
        "read": "mimoagent.tools.default.Read",
        "write": "mimoagent.tools.default.Write",
        "agent": "mimoagent.tools.default.Agent",
        "apply_patch": "mimoagent.tools.codex.ApplyPatch",
        "exec_command": "mimoagent.tools.codex.ExecCommand",
        "update_plan": "mimoagent.tools.codex.UpdatePlan",
        "view_image": "mimoagent.tools.codex.ViewImage",
        "cc/agent": "mimoagent.tools.cc.Agent",
        "cc/bash": "mimoagent.tools.cc.Bash",
        "cc/compact": "mimoagent.tools.cc.Compact",
        "cc/edit": "mimoagent.tools.cc.Edit",
        "cc/glob": "mimoagent.tools.cc.Glob",
        "cc/grep": "mimoagent.tools.cc.Grep",
        "cc/read": "mimoagent.tools.cc.Read",
        "cc/write": "mimoagent.tools.cc.Write",
        "mimocode/bash": "mimoagent.tools.mimocode.workspace.Bash",
        "mimocode/edit": "mimoagent.tools.mimocode.workspace.Edit",
        "mimocode/glob": "mimoagent.tools.mimocode.workspace.Glob",
        "mimocode/grep": "mimoagent.tools.mimocode.workspace.Grep",
        "mimocode/read": "mimoagent.tools.mimocode.workspace.Read",
        "mimocode/write": "mimoagent.tools.mimocode.workspace.Write",
        "mimocode/actor": "mimoagent.tools.mimocode.planning.Actor",
        "mimocode/compact": "mimoagent.tools.mimocode.planning.Compact",
        "mimocode/task": "mimoagent.tools.mimocode.planning.Task",
    },
}

_resolved: dict[tuple[Kind, str], type[Any]] = {}


def resolve(kind: Kind, name: str) -> type[Any]:
    """The class of `kind` called `name`."""
    if (kind, name) not in _resolved:
        _remember(kind, name, _import(_locate(kind, name)))
    return _resolved[kind, name]


def name_of(kind: Kind, plugin: Any) -> Any:
    """Lets a class stand wherever its name can, even one that cannot be imported by that name."""
    if not isinstance(plugin, type):
        return plugin
    name = f"{plugin.__module__}.{plugin.__qualname__}"
    _remember(kind, name, plugin)
    return name


def not_importable() -> list[tuple[Kind, type[Any]]]:
    """The classes given to `name_of` that another process could not find by their names."""
    return [
        (kind, plugin)
        for (kind, name), plugin in _resolved.items()
        if name.startswith("__main__.") or "<locals>" in name
    ]


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` most looks like a slip for."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.65)
    return by_lower_case[matches[0]] if matches else None


def _remember(kind: Kind, name: str, plugin: object) -> None:
    base = _import(_BASES[kind])
    if not (isinstance(plugin, type) and issubclass(plugin, base)):
        raise InputError(f"{name} is not a subclass of mimoagent.{base.__name__}")
    _resolved[kind, name] = plugin


def _locate(kind: Kind, name: str) -> str:
    if name in _BUILT_IN[kind]:
        return _BUILT_IN[kind][name]
    from importlib.metadata import entry_points

    known = _BUILT_IN[kind] | {point.name: point.value for point in entry_points(group=f"mimoagent.{kind}s")}
    if name in known:
        return known[name]
    if "." in name or ":" in name:
        return name
    guess = nearest(name, known)
    hint = f" (did you mean {guess!r}?)" if guess else ""
    raise InputError(
        f"unknown {kind} {name!r}{hint}; choose from {', '.join(sorted(known))}, or give a dotted class path"
    )


def _import(path: str) -> Any:
    module, _, attribute = path.rpartition(":" if ":" in path else ".")
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"cannot import {path}: {error}") from error
