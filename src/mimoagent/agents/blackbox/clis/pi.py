"""`pi`, and the provider entry that the CLIs built on it share."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import Field, PositiveInt

from mimoagent.agents.blackbox.agent import CliAgent
from mimoagent.agents.blackbox.config import CliConfig
from mimoagent.agents.blackbox.launch import PATIENCE_MS, Launch, Protocol, Turn, options
from mimoagent.agents.blackbox.payloads.packages import Npm

APIS: dict[Protocol, str] = {
    "chat": "openai-completions",
    "responses": "openai-responses",
    "anthropic": "anthropic-messages",
}
_SWITCHED_OFF = ("approve", "extensions", "skills", "prompt-templates", "themes")


def provider(
    turn: Turn,
    context: int,
    output: int,
    inputs: Sequence[str] = ("text", "image"),
    more: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    model = {
        "id": turn.model,
        "name": turn.model,
        "reasoning": True,
        "input": inputs,
        "contextWindow": context,
        "maxTokens": output,
        # Most Chat servers other than OpenAI's own know no `developer` role.
        "compat": {"supportsDeveloperRole": False} if turn.protocol == "chat" else None,
        **(more or {}),
    }
    return {"baseUrl": turn.sdk_url, "api": APIS[turn.protocol], "apiKey": turn.token, "models": [model]}


class PiConfig(CliConfig):
    api: Literal["openai-completions", "openai-responses", "anthropic-messages"] | None = None
    """What the CLI speaks, and so the default of `model.protocol`."""
    thinking: str | Literal[False] | None = None
    """The level of thinking, passed as `--thinking`. YAML reads a bare `off` as false, which works too."""
    adaptive_thinking: bool = False
    """Asks for adaptive thinking on the `anthropic` protocol."""
    thinking_budgets: dict[str, PositiveInt] | None = None
    """Tokens of thinking for each level."""
    context_window: PositiveInt = 262144
    """The model's context in tokens. The CLI compacts by it, so give the real size."""
    max_tokens: PositiveInt = 32768
    """The most tokens in a reply."""
    input_modalities: list[Literal["text", "image"]] = Field(["text", "image"])
    """What the model can read."""

    def named_protocol(self) -> Protocol | None:
        return next((protocol for protocol, api in APIS.items() if api == self.api), None)

    def default_protocol(self) -> str:
        return self.named_protocol() or "chat"


def thinking_level(value: str | Literal[False] | None) -> str | None:
    return "off" if value is False else value


class Pi(CliAgent):
    Config = PiConfig
    config: PiConfig
    package = Npm(
        name="pi",
        version="0.83.0",
        package="@earendil-works/pi-coding-agent",
        entry="dist/cli.js",
        runtime="node",
        ripgrep=True,
    )
    honours = ("system_prompt", "tools")
    tool_names = ("bash", "read", "write", "edit", "grep", "find", "ls")

    def chosen_protocol(self) -> Protocol | None:
        return self.config.named_protocol()

    def launch(self, turn: Turn) -> Launch:
        config, tools = self.config, self.context.briefing.tools
        arguments = {
            "--print": True,
            "--mode": "json",
            "--provider": "gateway",
            "--model": turn.model,
            "--thinking": thinking_level(config.thinking),
            "--continue": turn.resume,
            "--tools": ",".join(tools or ()),
            "--no-tools": tools is not None and not tools,
            **{f"--no-{name}": True for name in _SWITCHED_OFF},
        }
        # A level above `high` is lowered unless the model is said to have it.
        more: dict[str, Any] = {"thinkingLevelMap": {"xhigh": "xhigh", "max": "max"}}
        if config.adaptive_thinking and turn.protocol == "anthropic":
            more["compat"] = {"forceAdaptiveThinking": True}
        gateway = provider(turn, config.context_window, config.max_tokens, config.input_modalities, more)
        settings = {
            "thinkingBudgets": config.thinking_budgets,
            "httpIdleTimeoutMs": 0,
            "retry": {"provider": {"timeoutMs": PATIENCE_MS}},
        }
        files: dict[str, Any] = {
            "pi/models.json": {"providers": {"gateway": gateway}},
            "pi/settings.json": settings,
        }
        if system_prompt := self.context.briefing.system_prompt:
            files["pi/SYSTEM.md"] = system_prompt
        return Launch(
            options(arguments),
            {"PI_CODING_AGENT_DIR": f"{turn.state}/pi", "PI_OFFLINE": "1"},
            files,
            task_on_stdin=True,
        )
