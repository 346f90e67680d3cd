"""The profiles `default` and `bashonly-agent`."""

from pydantic import NonNegativeInt

from mimoagent.agents.native import NativeAgent, NativeConfig
from mimoagent.agents.templates import Template
from mimoagent.tools.base import ToolEntry, catalogue

SYSTEM_TEMPLATE = """\
You are a software engineer working alone in a sandbox, through the tools you are given.

Read the relevant code before you change it. Make the smallest change that fully solves the task, in the \
style of the code around it, and run something that shows it works. Nobody can answer questions, so decide \
for yourself.

A reply without a tool call ends your work. Send one only when you are done, and say briefly what you did."""

INSTANCE_TEMPLATE = """\
The working directory is {{ cwd }}.

{{ task }}"""


class DefaultConfig(NativeConfig):
    system_template: Template = SYSTEM_TEMPLATE
    instance_template: Template = INSTANCE_TEMPLATE
    tools: list[ToolEntry] = catalogue("bash", "read", "write", "edit")


class DefaultAgent(NativeAgent):
    Config = DefaultConfig


class BashOnlyConfig(DefaultConfig):
    step_limit: NonNegativeInt = 500
    tools: list[ToolEntry] = catalogue("bash-only")


class BashOnlyAgent(NativeAgent):
    Config = BashOnlyConfig
