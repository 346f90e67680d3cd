"""`codex`"""

from typing import Any, Literal

from pydantic import FilePath

from mimoagent.agents.blackbox.agent import CliAgent
from mimoagent.agents.blackbox.config import CliConfig
from mimoagent.agents.blackbox.launch import PATIENCE_MS, Launch, Turn
from mimoagent.agents.blackbox.payloads.packages import Npm
from mimoagent.tools.mcp import CALL_TIMEOUT, START_TIMEOUT, McpServer


class CodexConfig(CliConfig):
    effort: str = "high"
    """The CLI's `model_reasoning_effort`."""
    unified_exec: bool = True
    """The CLI's feature of that name."""
    instruction_path: FilePath | None = None
    """A file on the host that replaces the CLI's system prompt."""
    wire_api: Literal["responses", "chat"] = "responses"
    """What the endpoint speaks, unless `model.protocol` says. The CLI itself speaks only Responses."""

    def default_protocol(self) -> str:
        return self.wire_api


class Codex(CliAgent):
    Config = CodexConfig
    config: CodexConfig
    package = Npm(
        name="codex",
        version="0.154.0",
        package="@openai/codex",
        release="{version}-linux-{arch}",
        entry="vendor/{machine}-unknown-linux-musl/bin/codex",
    )
    protocols = ("responses",)
    honours = ("system_prompt",)
    skills_folder = "codex/skills"
    mcp_transports = ("stdio", "streamable-http")

    def launch(self, turn: Turn) -> Launch:
        path = self.config.instruction_path
        instructions = self.context.briefing.system_prompt or (path.read_text("utf-8") if path else "")
        provider = {
            "name": "gateway",
            "base_url": turn.v1,
            "env_key": "GATEWAY_KEY",
            "wire_api": "responses",
            "stream_idle_timeout_ms": PATIENCE_MS,
        }
        settings = {
            "model": turn.model,
            "model_provider": "gateway",
            "model_providers": {"gateway": provider},
            "model_reasoning_effort": self.config.effort or None,
            "model_reasoning_summary": "auto",
            "model_instructions_file": f"{turn.state}/instructions.md" if instructions else None,
            "mcp_servers": {server.name: self._entry(server) for server in self.mcp_servers} or None,
            "web_search": "disabled",
            "check_for_update_on_startup": False,
            "analytics": {"enabled": False},
            "features": {"plugins": False, "unified_exec": self.config.unified_exec},
        }
        arguments = [
            "exec",
            *(["resume", "--last"] if turn.resume else []),
            "--json",
            "--skip-git-repo-check",
        ]
        return Launch(
            [*arguments, "--dangerously-bypass-approvals-and-sandbox", "-"],
            {"CODEX_HOME": f"{turn.state}/codex", "GATEWAY_KEY": turn.token},
            {
                "codex/config.toml": settings,
                "instructions.md": instructions,
            },
            task_on_stdin=True,
        )

    def _entry(self, server: McpServer) -> dict[str, Any]:
        limits = {"required": True, "startup_timeout_sec": START_TIMEOUT, "tool_timeout_sec": CALL_TIMEOUT}
        if server.command:  # It passes on only the variables that are named.
            names = sorted(self._workspace.task_env)
            return {"command": server.command, "args": server.args, "env_vars": names, **limits}
        return {"url": server.url, "http_headers": server.headers, **limits}
