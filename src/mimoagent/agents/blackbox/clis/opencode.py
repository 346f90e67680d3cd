"""`opencode`, and its forks `kilocode` and `mimocode`."""

from typing import Any, ClassVar, Literal, Self

from pydantic import PositiveInt, model_validator

from mimoagent.agents.blackbox.agent import CliAgent
from mimoagent.agents.blackbox.config import CliConfig
from mimoagent.agents.blackbox.launch import Launch, Protocol, Turn, options, render
from mimoagent.agents.blackbox.payloads.packages import GitHubRelease, Npm, Package
from mimoagent.tools.mcp import CALL_TIMEOUT, McpServer

_SDKS = {"chat": "@ai-sdk/openai-compatible", "responses": "@ai-sdk/openai", "anthropic": "@ai-sdk/anthropic"}
_SWITCHED_OFF = ("MODELS_FETCH", "AUTOUPDATE", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "SHARE", "CLAUDE_CODE")


class OpencodeConfig(CliConfig):
    context_limit: PositiveInt = 200_000
    """The model's context in tokens. The CLI compacts by it, so give the real size."""
    output_limit: PositiveInt = 32000
    """The most tokens in a reply."""
    thinking_budget: PositiveInt | None = None
    """Tokens of thinking. It makes the CLI speak Messages, the only protocol with a budget."""
    thinking_effort: str | None = None
    """The reasoning effort, in place of a budget."""
    todo_tool: bool = False
    """Whether the model gets the tool `todowrite`."""
    project_config: bool = False
    """Whether the CLI reads settings from the task's repository."""
    session_title: str = "mimo-rollout"
    """The session's title. Without one, the CLI would spend a model call on making it."""
    variant: str | None = None
    """Passed as `--variant`."""
    max_turns: PositiveInt | None = None
    """The most steps of the CLI's main agent in one user turn."""

    @model_validator(mode="after")
    def _check_thinking(self) -> Self:
        if self.thinking_budget and self.thinking_effort:
            raise ValueError("give thinking_budget or thinking_effort, not both")
        return self


class Opencode(CliAgent):
    honours = ()
    mcp_transports = ("stdio", "streamable-http", "sse")
    Config = OpencodeConfig
    config: OpencodeConfig
    package: ClassVar[Package] = Npm(
        name="opencode",
        version="1.18.18",
        package="opencode-linux-{arch}",
        entry="bin/opencode",
        ripgrep=True,
    )
    skills_folder: ClassVar[str | None] = "config/opencode/skills"
    prefix = "OPENCODE"
    main_agent = "build"
    approve_all = "--dangerously-skip-permissions"
    plugin_package = "@opencode-ai/plugin"
    more_env: ClassVar[dict[str, str]] = {}
    more_settings: ClassVar[dict[str, Any]] = {}

    def launch(self, turn: Turn) -> Launch:
        config = self.config
        arguments = {
            "--format": "json",
            self.approve_all: True,
            "--model": f"gateway/{turn.model}",
            "--variant": config.variant,
            "--title": config.session_title,  # Without a title, the CLI asks the model for one.
            "--continue": turn.resume,
        }
        own = {
            "CONFIG_CONTENT": render("config.json", self._settings(turn)),
            "EXPERIMENTAL_OUTPUT_TOKEN_MAX": str(config.output_limit),
            "DISABLE_PROJECT_CONFIG": None if config.project_config else "1",
            **{f"DISABLE_{name}": "1" for name in _SWITCHED_OFF},
            **self.more_env,
        }
        env = {f"{self.prefix}_{name}": value for name, value in own.items()}
        env |= {
            f"XDG_{kind.upper()}_HOME": f"{turn.state}/{kind}"
            for kind in ("config", "data", "cache", "state")
        }
        # With these it takes its plug-in library for installed, and does not fetch it.
        folder = f"config/{self.prefix.lower()}"
        files = {
            f"{folder}/node_modules/.keep": "",
            f"{folder}/package-lock.json": {"packages": {"": {"dependencies": {self.plugin_package: "*"}}}},
        }
        return Launch(["run", *options(arguments)], env, files, task_on_stdin=True)

    def _settings(self, turn: Turn) -> dict[str, Any]:
        config = self.config
        model = {
            "limit": {"context": config.context_limit, "output": config.output_limit},
            "modalities": {"input": ["text", "image"], "output": ["text"]},
            "options": self._thinking(turn.protocol),
        }
        provider = {
            "npm": _SDKS[turn.protocol],
            "options": {"baseURL": turn.v1, "apiKey": turn.token, "timeout": False},
            "models": {turn.model: model},
        }
        return {
            "model": f"gateway/{turn.model}",
            "small_model": f"gateway/{turn.model}",
            "provider": {"gateway": provider},
            "permission": {
                "*": "allow",
                "question": "deny",
                "todowrite": None if config.todo_tool else "deny",
            },
            "agent": {name: {"steps": config.max_turns} for name in (self.main_agent, "plan")},
            # The CLI would copy the repository at every step, for an undo that nobody uses here.
            "snapshot": False,
            "mcp": {server.name: _entry(server) for server in self.mcp_servers} or None,
            **self.more_settings,
        }

    def _thinking(self, protocol: Protocol) -> dict[str, Any]:
        budget, effort = self.config.thinking_budget, self.config.thinking_effort
        if budget:
            return {"thinking": {"type": "enabled", "budgetTokens": budget}}
        if effort and protocol == "anthropic":
            return {"thinking": {"type": "adaptive"}, "effort": effort}
        return {"reasoningEffort": effort}

    def chosen_protocol(self) -> Protocol | None:
        # Only this protocol has a budget for thinking.
        return "anthropic" if self.config.thinking_budget else None


def _entry(server: McpServer) -> dict[str, Any]:
    patience = {"timeout": CALL_TIMEOUT * 1000}
    if server.command:
        return {"type": "local", "command": [server.command, *server.args], **patience}
    return {"type": "remote", "url": server.url, "headers": server.headers, "oauth": False, **patience}


class Kilocode(Opencode):
    package = Npm(
        name="kilocode",
        version="7.7.9",
        package="@kilocode/cli-linux-{arch}{baseline}",
        entry="bin/kilo",
        ripgrep=True,
    )
    skills_folder = None
    prefix = "KILO"
    main_agent = "code"
    approve_all = "--auto"
    plugin_package = "@kilocode/plugin"
    more_env: ClassVar = {
        "TELEMETRY_LEVEL": "off",
        "DISABLE_SESSION_INGEST": "1",
        "DISABLE_PRESENCE": "1",
        "DISABLE_CODEBASE_INDEXING": "1",
        "NO_DAEMON": "1",
    }
    more_settings: ClassVar = {"disabled_providers": ["kilo", "apertis"]}


class MimocodeConfig(OpencodeConfig):
    protocol: Literal["anthropic", "completions", "responses"] | None = None
    """What the CLI speaks, and so the default of `model.protocol`."""
    todo_tool: bool = True

    def named_protocol(self) -> Protocol | None:
        return "chat" if self.protocol == "completions" else self.protocol

    def default_protocol(self) -> str:
        return self.named_protocol() or super().default_protocol()


class Mimocode(Opencode):
    Config = MimocodeConfig
    config: MimocodeConfig
    package = GitHubRelease(
        name="mimocode",
        version="0.1.12",
        repository="XiaomiMiMo/MiMo-Code",
        asset="mimocode-linux-{arch}.tar.gz",
        binary="mimo",
        ripgrep=True,
    )
    skills_folder = None
    prefix = "MIMOCODE"
    # It waits for its catalogue of models, unless the address fails at once.
    more_env: ClassVar = {"MODELS_URL": "http://127.0.0.1:1", "CODEX_MODE": "false"}

    def chosen_protocol(self) -> Protocol | None:
        return self.config.named_protocol() or super().chosen_protocol()
