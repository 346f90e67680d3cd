"""Finds a plug-in by built-in name, entry point or dotted path, importing nothing until it is asked for."""

import difflib
import functools
import importlib
import inspect
from collections.abc import Iterable
from typing import Any, Literal

from mimoagent.errors import InputError

Kind = Literal["agent", "dataset", "environment", "hook", "model", "reward", "tool"]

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
        "fenced-agent": "mimoagent.agents.fenced.FencedAgent",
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
        "multi-swe-bench": "mimoagent.datasets.families.multi.MultiSWEBench",
        "opensource-code": "mimoagent.datasets.opensource_code.OpenSourceCode",
        "r2e-gym": "mimoagent.datasets.families.r2e.R2EGym",
        "swe-bench-live": "mimoagent.datasets.families.live.SWEBenchLive",
        "swe-bench-pro": "mimoagent.datasets.families.pro.SWEBenchPro",
        "swe-gym": "mimoagent.datasets.families.gym.SWEGym",
        "swe-rebench": "mimoagent.datasets.families.rebench.SWERebench",
        "swe-rebench-v2": "mimoagent.datasets.families.rebench.SWERebenchV2",
        "swe-smith": "mimoagent.datasets.families.smith.SWESmith",
        "swebench": "mimoagent.datasets.swebench.SWEBench",
    },
    "environment": {
        "apptainer": "mimoagent.environments.apptainer.ApptainerEnvironment",
        "bubblewrap": "mimoagent.environments.bubblewrap.BubblewrapEnvironment",
        "cube": "mimoagent.environments.cube.CubeEnvironment",
        "docker": "mimoagent.environments.docker.DockerEnvironment",
        "kubernetes": "mimoagent.environments.kubernetes.KubernetesEnvironment",
        "local": "mimoagent.environments.local.LocalEnvironment",
        "none": "mimoagent.environments.none.NoEnvironment",
        "modal": "mimoagent.environments.modal.ModalEnvironment",
    },
    "hook": {},
    "reward": {
        "exact_match": "mimoagent.grading.rewards.built_in.ExactMatch",
        "length_penalty": "mimoagent.grading.rewards.built_in.LengthPenalty",
        "math": "mimoagent.grading.rewards.built_in.Math",
        "regex": "mimoagent.grading.rewards.built_in.Regex",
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


OBJECT = "<object>"
"""Marks, in a saved config, a Python object that its name alone would not bring back."""


class Given(str):
    """The name of a class or function that was given in Python. It carries that very object along.

    Names are not unique: all classes from one factory function have the same.
    """

    plugin: Any


def resolve(kind: Kind, name: str) -> Any:
    """The plug-in of `kind` called `name`."""
    return name.plugin if isinstance(name, Given) else _find(kind, name)


def built_in_names(kind: Kind) -> list[str]:
    return list(_BUILT_IN[kind])


def is_built_in(code: Any) -> bool:
    """Whether this class or function is ours, and not a plug-in's."""
    return bool(code.__module__.startswith("mimoagent."))


def name_of(kind: Kind, plugin: Any) -> Any:
    """Lets a class or function stand wherever its name can. Any other value is returned as it is."""
    if not callable(plugin):
        return plugin
    named = plugin.func if isinstance(plugin, functools.partial) else plugin
    named = named if hasattr(named, "__qualname__") else type(named)
    has_state = named is not plugin or inspect.ismethod(plugin)
    name = Given(".".join([named.__module__, *[OBJECT] * has_state, named.__qualname__]))
    name.plugin = _checked(kind, name, plugin)
    return name


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` most looks like a slip for."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.65)
    return by_lower_case[matches[0]] if matches else None


@functools.cache
def _find(kind: Kind, name: str) -> Any:
    return _checked(kind, name, _import(_locate(kind, name)))


def _checked(kind: Kind, name: str, plugin: object) -> object:
    if kind in _BASES:
        base = _import(_BASES[kind])
        if not (isinstance(plugin, type) and issubclass(plugin, base)):
            raise InputError(f"{name} is not a subclass of mimoagent.{base.__name__}")
    elif not callable(plugin):
        raise InputError(f"{name} is not a {'class' if kind == 'hook' else 'function'}")
    return plugin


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
    choices = f"choose from {', '.join(sorted(known))}, or " if known else ""
    raise InputError(f"unknown {kind} {name!r}{hint}; {choices}give a dotted path")


def _import(path: str) -> Any:
    module, _, attribute = path.rpartition(":" if ":" in path else ".")
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"cannot import {path}: {error}") from error
