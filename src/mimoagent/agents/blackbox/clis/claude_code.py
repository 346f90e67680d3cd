"""`claude-code`"""

from typing import Any

from pydantic import Field, PositiveInt

from mimoagent.agents.base import Briefing
from mimoagent.agents.blackbox.agent import CliAgent
from mimoagent.agents.blackbox.config import CliConfig
from mimoagent.agents.blackbox.launch import PATIENCE_MS, Launch, Turn, options
from mimoagent.agents.blackbox.payloads.packages import Npm
from mimoagent.errors import InputError
from mimoagent.tools.mcp import START_TIMEOUT, McpServer

_MODEL_VARIABLES = (
    "ANTHROPIC_MODEL",
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
)


class ClaudeCodeConfig(CliConfig):
    max_turns: PositiveInt | None = None
    """Passed as `--max-turns`."""
    effort: str = "high"
    """Passed as `--effort`."""
    append_system_prompt: str = ""
    """Text to add to the CLI's system prompt."""
    claudemd: str = ""
    """The text of the user's `CLAUDE.md`. A row's field of the same name wins."""
    cli_args: dict[str, str | bool | None] = Field({})
    """More flags, named without their dashes."""
    disallowed_tools: list[str] = Field(["WebSearch"])
    """Tools that the model does not get."""
    debug: bool = False
    """Adds the CLI's debug log to its saved output."""


class ClaudeCode(CliAgent):
    Config = ClaudeCodeConfig
    config: ClaudeCodeConfig
    package = Npm(
        name="claude-code",
        version="2.1.269",
        package="@anthropic-ai/claude-code-linux-{arch}",
        entry="claude",
    )
    protocols = ("anthropic",)
    honours = ("system_prompt", "tools")
    mcp_transports = ("stdio", "streamable-http", "sse")
    skills_folder = "claude/skills"
    tool_names = ("Bash", "Read", "Write", "Edit", "Grep", "Glob", "Agent", "NotebookEdit", "WebFetch")

    @classmethod
    def check_task(cls, config: Any, briefing: Briefing, *, has_sandbox: bool) -> None:
        super().check_task(config, briefing, has_sandbox=has_sandbox)
        if barred := set(briefing.tools or ()).intersection(config.disallowed_tools):
            raise InputError(f"the row's `tools` has {min(barred)!r}, which is in agent.disallowed_tools")

    def launch(self, turn: Turn) -> Launch:
        config, system_prompt = self.config, self.context.briefing.system_prompt
        routing = {"ANTHROPIC_BASE_URL": turn.url, "ANTHROPIC_API_KEY": turn.token}
        arguments = {
            "--print": True,
            "--continue": turn.resume,
            "--model": turn.model,
            "--dangerously-skip-permissions": True,
            "--output-format": "stream-json",
            "--verbose": True,
            "--settings": f"{turn.state}/routing.json",  # These win over a repository's own settings.
            "--mcp-config": f"{turn.state}/mcp.json" if self.mcp_servers else None,
            "--effort": config.effort,
            "--max-turns": config.max_turns,
            "--disallowed-tools": ",".join(config.disallowed_tools),
            "--system-prompt-file": system_prompt and f"{turn.state}/row-system.md",
            "--append-system-prompt-file": config.append_system_prompt and f"{turn.state}/system.md",
            "--debug-to-stderr": config.debug,
        }
        arguments |= {
            f"--{name}": True if value is None else value for name, value in config.cli_args.items()
        }
        if (tools := self.context.briefing.tools) is not None:
            arguments[f"--tools={','.join(tools)}"] = True  # This form also takes an empty list.
        env = {
            **routing,
            **dict.fromkeys(_MODEL_VARIABLES, turn.model),
            "CLAUDE_CONFIG_DIR": f"{turn.state}/claude",
            "IS_SANDBOX": "1",  # Without this, the CLI refuses to run as root.
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            # With these two, each request begins with the one before it.
            "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",
            "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": "1",
            "API_TIMEOUT_MS": str(PATIENCE_MS),
            "CLAUDE_STREAM_IDLE_TIMEOUT_MS": str(PATIENCE_MS),
            "MCP_TIMEOUT": str(START_TIMEOUT * 1000) if self.mcp_servers else None,
        }
        files = {
            "mcp.json": {"mcpServers": {server.name: _entry(server) for server in self.mcp_servers}},
            "routing.json": {"env": {**routing, "ANTHROPIC_AUTH_TOKEN": ""}},
            "row-system.md": system_prompt or "",
            "system.md": config.append_system_prompt,
        }
        if memory := self.context.row.get("claudemd") or config.claudemd:
            files["claude/CLAUDE.md"] = str(memory)
        return Launch(options(arguments), env, files, task_on_stdin=True)


def _entry(server: McpServer) -> dict[str, Any]:
    if server.command:
        return {"type": "stdio", "command": server.command, "args": server.args}
    return {
        "type": server.transport.removeprefix("streamable-"),
        "url": server.url,
        "headers": server.headers,
    }
