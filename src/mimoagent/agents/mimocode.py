"""The profile `mimocode-agent`."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import NonNegativeInt, PositiveInt

from mimoagent.agents import prompts
from mimoagent.agents.native import NativeAgent
from mimoagent.agents.settings import NativeConfig
from mimoagent.agents.templates import Template
from mimoagent.tools.base import ToolEntry, catalogue


class MimoCodeConfig(NativeConfig):
    catalogue_name = "mimocode"
    built_in_subagents: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "explore": prompts.explorer("bash", "read", "grep", "glob", "task"),
        "general": prompts.worker("bash", "read", "write", "edit", "task"),
    }

    system_template: Template = prompts.system_template(
        "Where there is a tool for reading, editing or searching files, prefer it to the shell. Read a file "
        "before you edit or overwrite it. Make calls that do not depend on each other in the same reply."
    )
    instance_template: Template = prompts.INSTANCE_TEMPLATE
    tools: list[ToolEntry] = catalogue("bash", "read", "write", "edit", "grep", "glob", "task")
    show_tool_metadata: bool = False
    max_observation_length: NonNegativeInt = 0
    compaction_context_window: PositiveInt = 1_000_000
    show_context_usage: bool = True
    actor_max_concurrency: PositiveInt = 1


class MimoCodeAgent(NativeAgent):
    Config = MimoCodeConfig
