"""The profile `fenced-agent`, for models and servers that have no tool calling.

Its requests have no tools. Commands are read from a reply's text, and their results come back as user turns.
"""

import json
import re
from collections.abc import Sequence

from pydantic import field_validator

from mimoagent import registry
from mimoagent.agents import prompts, textual_calls
from mimoagent.agents.default import BashOnlyConfig
from mimoagent.agents.native import NativeAgent
from mimoagent.agents.templates import Template
from mimoagent.models.base import Reply
from mimoagent.tools.base import ToolEntry
from mimoagent.tools.toolbox import Answer
from mimoagent.trajectory.messages import ToolSchema, text_of

FORMAT_TEMPLATE = """\
To run a shell command, write it in a block like this, end your reply, and wait for the result:

```bash
ls -la
```

Every `bash` block in a reply is run, in order, each in a new shell with no terminal and no input. If a \
command has a line of backticks in it, fence it with more backticks than that. A reply without such a block \
ends your work, so put none in your final answer."""

_BLOCK = re.compile(
    r"""^(?P<indent>[ \t]*)(?P<fence>`{3,}+)(?P<language>[^`\n]*)\n
    (?P<body>(?s:.*?))
    (?:(?P<end>^[ \t]*(?P=fence)`*[ \t\r]*$)|\Z)""",
    re.MULTILINE | re.VERBOSE,
)
_SHELLS = ("bash", "sh", "shell")
_STRAY_FENCE = re.compile(rf"(```|~~~)[ \t]*({'|'.join(_SHELLS)})\s", re.IGNORECASE)
"""Outside a block, it is an attempt at one. Taken as a final answer, it would end the work unnoticed."""
_BROKEN_BLOCK = (
    "a `bash` block is not closed, has another fence inside it, or its backticks are not on lines of their "
    "own, so nothing was run. Send it again, shorter or fenced with more backticks if need be."
)
_NO_TOOL_CALLS = "there are no tool calls here, so nothing was run. Write the command in a `bash` block."


class FencedConfig(BashOnlyConfig):
    system_template: Template = prompts.FENCED_SYSTEM_TEMPLATE
    format_template: Template = FORMAT_TEMPLATE
    """Explains how to write commands. It follows the system prompt, also one that a row gives."""

    @field_validator("tools")
    @classmethod
    def _one_shell(cls, entries: list[ToolEntry]) -> list[ToolEntry]:
        schemas = [registry.resolve("tool", entry.tool).Arguments.model_json_schema() for entry in entries]
        if [schema.get("required") for schema in schemas] not in ([], [["command"]]):
            raise ValueError("this type takes one tool, which needs only a `command`, such as bash-only")
        return entries


class FencedAgent(NativeAgent):
    Config = FencedConfig
    config: FencedConfig
    mcp_transports = ()

    def _tools_in_request(self) -> Sequence[ToolSchema]:
        return ()

    def _system_prompt(self) -> str | None:
        how = self._render(self.config.format_template) if self.toolbox.tools else None
        return "\n\n".join(filter(None, [super()._system_prompt(), how]))

    async def _run_calls(self, reply: Reply) -> bool:
        if reply.message.get("tool_calls") or not self.toolbox.tools:
            return await super()._run_calls(reply)
        [name] = self.toolbox.tools
        for command in (commands := commands_in(text_of(reply.message)) or []):
            await self._run_command(name, command)
        if commands:
            self._hint_at_wrapping_up(reply)
        return bool(commands)

    async def _run_command(self, name: str, command: str) -> None:
        function = {"name": name, "arguments": json.dumps({"command": command}, ensure_ascii=False)}

        def record(answer: Answer) -> None:
            turn = {"role": "user", "content": answer.message["content"] or "(no output)"}
            self._record_answer(Answer(turn, answer.note | {"nested": [function]}))

        await self.toolbox.answer([{"id": f"step-{self.steps}", "function": function}], record)

    def _mistake(self, reply: Reply) -> str | None:
        text = text_of(reply.message)
        if not self.toolbox.tools or reply.message.get("tool_calls"):
            return super()._mistake(reply)
        if commands_in(text) is None:
            return _BROKEN_BLOCK
        if reply.finish_reason == "malformed" or textual_calls.holds_call(text, self.toolbox.tools):
            return _NO_TOOL_CALLS
        return None


def commands_in(text: str) -> list[str] | None:
    """None if a command is badly fenced. Reasoning that a server has left in the text is not run."""
    # A chat template may write the opening tag itself, so the closing one counts wherever it is outside code.
    blocks = [block.span() for block in _BLOCK.finditer(text)]
    end = text.find("</think>")
    is_thinking = text.lstrip().startswith("<think>")
    if end >= 0 and (is_thinking or not any(start < end < stop for start, stop in blocks)):
        text = text[end:].removeprefix("</think>")
    elif is_thinking:
        return []
    if _STRAY_FENCE.search(_BLOCK.sub("", text)):
        return None
    commands = []
    for block in _BLOCK.finditer(text):
        language, *rest = block["language"].lower().split() or [""]
        if language in _SHELLS:
            lines = [line.removeprefix(block["indent"]) for line in re.split(r"\r?\n", block["body"])]
            if rest or not block["end"] or any(line.lstrip().startswith(block["fence"]) for line in lines):
                return None
            commands.append("\n".join(lines).removesuffix("\n"))
    return commands
