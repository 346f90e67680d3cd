"""The profile `cc-agent`."""

from collections.abc import Mapping
from typing import Any, ClassVar

from mimoagent.agents import prompts
from mimoagent.agents.native import NativeAgent
from mimoagent.agents.settings import NativeConfig
from mimoagent.agents.templates import Template
from mimoagent.tools.base import ToolEntry, catalogue


class CCConfig(NativeConfig):
    catalogue_name = "cc"
    built_in_subagents: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "explore": prompts.explorer("Bash", "Read", "Grep", "Glob"),
        "plan": prompts.planner("Bash", "Read", "Grep", "Glob"),
        "general-purpose": prompts.worker("Bash", "Read", "Write", "Edit"),
    }

    system_template: Template = prompts.system_template(
        "Where there is a tool for reading, editing or searching files, prefer it to the shell. Make calls "
        "that do not depend on each other in the same reply."
    )
    instance_template: Template = prompts.INSTANCE_TEMPLATE
    tools: list[ToolEntry] = catalogue("Bash", "Read", "Write", "Edit", "Agent")
    show_context_usage: bool = True


class CCAgent(NativeAgent):
    Config = CCConfig
