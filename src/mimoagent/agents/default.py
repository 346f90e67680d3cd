"""The profiles `default` and `bashonly-agent`."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import NonNegativeInt

from mimoagent.agents import prompts
from mimoagent.agents.native import NativeAgent
from mimoagent.agents.settings import NativeConfig
from mimoagent.agents.templates import Template
from mimoagent.tools.base import ToolEntry, catalogue


class DefaultConfig(NativeConfig):
    built_in_subagents: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "explore": prompts.explorer("bash", "read"),
        "plan": prompts.planner("bash", "read"),
        "general-purpose": prompts.worker("bash", "read", "write", "edit"),
    }

    system_template: Template = prompts.system_template()
    instance_template: Template = prompts.INSTANCE_TEMPLATE
    tools: list[ToolEntry] = catalogue("bash", "read", "write", "edit")


class DefaultAgent(NativeAgent):
    Config = DefaultConfig


class BashOnlyConfig(DefaultConfig):
    step_limit: NonNegativeInt = 500
    tools: list[ToolEntry] = catalogue("bash-only")


class BashOnlyAgent(NativeAgent):
    Config = BashOnlyConfig
