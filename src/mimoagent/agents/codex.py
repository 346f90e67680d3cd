"""The profile `codex-agent`."""

from collections.abc import Sequence

from pydantic import NonNegativeInt

from mimoagent.agents import prompts
from mimoagent.agents.native import NativeAgent
from mimoagent.agents.settings import NativeConfig
from mimoagent.agents.templates import Template
from mimoagent.tools.base import Tool, ToolEntry, catalogue
from mimoagent.tools.code_mode.session import CodeModeConfig, Session
from mimoagent.tools.code_mode.tools import Exec, Wait
from mimoagent.tools.toolbox import Toolbox


class CodexConfig(CodeModeConfig, NativeConfig):
    history_style = "user_turns"

    system_template: Template = prompts.system_template(
        "{% if 'apply_patch' in tool_names %}Change files with `apply_patch`, not with the shell.{% endif %}"
        "{% if ptc %} You reach your tools by writing JavaScript for `exec`. One script can make many calls "
        "and print just what you need.{% endif %}"
    )
    instance_template: Template = prompts.INSTANCE_TEMPLATE
    tools: list[ToolEntry] = catalogue("exec_command", "apply_patch")
    show_tool_metadata: bool = False
    max_observation_length: NonNegativeInt = 48_000
    ptc: bool = True
    """Turns on code mode, in which the model calls its tools from JavaScript."""


class CodexAgent(NativeAgent):
    Config = CodexConfig
    config: CodexConfig
    _session: Session | None = None

    def offered(self, tools: Sequence[Tool]) -> Sequence[Tool]:
        config, context = self.config, self.tool_context
        if not (config.ptc and tools):
            return tools
        self._session = Session(
            config, Toolbox(tools, workers=config.code_mode_delegate_workers, guard=self.guard)
        )
        return [
            Exec(config.code_mode_exec, context, self._session),
            Wait(config.code_mode_wait, context, self._session),
        ]

    async def stop(self) -> None:
        await super().stop()
        # Those of scripts that the model never waited for have no answer to be recorded with.
        if self._session and (calls := self._session.take_calls()):
            self.context.recorder.amend(self.segment, nested_late=calls)
