"""`kimi-code`, and its forerunner `kimi-cli`."""

from typing import Any, Literal

from pydantic import PositiveInt

from mimoagent.agents.blackbox.agent import CliAgent
from mimoagent.agents.blackbox.config import CliConfig, WindowConfig
from mimoagent.agents.blackbox.launch import TASK, Launch, Turn, options
from mimoagent.agents.blackbox.payloads.packages import Npm, PyPI


def _settings(turn: Turn, context: int, chat_type: str, **model: Any) -> dict[str, Any]:
    kind = {"chat": chat_type, "responses": "openai_responses", "anthropic": "anthropic"}[turn.protocol]
    model |= {"provider": "gateway", "model": turn.model, "max_context_size": context}
    return {
        "default_model": "main",
        "providers": {"gateway": {"type": kind, "base_url": turn.sdk_url, "api_key": turn.token}},
        "models": {"main": {**model, "capabilities": ["thinking", "image_in"]}},
    }


class KimiCodeConfig(WindowConfig):
    thinking: bool = True
    """Whether the model is asked to think."""
    effort: str | None = None
    """The reasoning effort."""
    thinking_keep: str | Literal[False] = "off"
    """The CLI's setting `thinking.keep`."""
    tools: list[str] | None = None
    """The tools that the model gets. By default it gets all of the CLI's."""


class KimiCode(CliAgent):
    honours = ()
    Config = KimiCodeConfig
    config: KimiCodeConfig
    package = Npm(
        name="kimi-code",
        version="2.1.0",
        package="@moonshot-ai/kimi-code",
        entry="dist/main.mjs",
        unused=("node-pty/prebuilds/win32-*",),
        runtime="node",
        ripgrep=True,
    )

    def launch(self, turn: Turn) -> Launch:
        config = self.config
        efforts = [config.effort] if config.effort else None
        settings = _settings(
            turn, config.context_limit, "openai", max_output_size=config.output_limit, support_efforts=efforts
        )
        keep = config.thinking_keep or "off"
        settings["thinking"] = {"enabled": config.thinking, "effort": config.effort, "keep": keep}
        settings["tools"] = {"enabled": config.tools}
        env = {
            "KIMI_CODE_HOME": f"{turn.state}/kimi",
            "KIMI_CODE_CACHE_DIR": f"{turn.state}/cache",
            "KIMI_DISABLE_TELEMETRY": "1",
            "KIMI_CODE_NO_AUTO_UPDATE": "1",
            # Polling needs no file watchers, of which all containers on a machine share one limit.
            "CHOKIDAR_USEPOLLING": "1",
        }
        arguments = [
            f"--prompt={TASK}",
            *options({"--output-format": "stream-json", "--continue": turn.resume}),
        ]
        return Launch(arguments, env, {"kimi/config.toml": settings})


class KimiCliConfig(CliConfig):
    context_limit: PositiveInt = 1_000_000
    """The model's context in tokens. The CLI compacts by it, so give the real size."""
    thinking: bool = True
    """Whether the model is asked to think."""
    max_steps_per_turn: PositiveInt | None = None
    """Passed as `--max-steps-per-turn`."""


class KimiCli(CliAgent):
    honours = ()
    Config = KimiCliConfig
    config: KimiCliConfig
    package = PyPI(
        name="kimi-cli",
        version="1.49.0",
        package="kimi-cli",
        entry="kimi_cli.__main__:main",
        also=("anthropic<1",),  # The CLI crashes with later versions.
        without=("ripgrepy",),
        ripgrep=True,
    )

    def launch(self, turn: Turn) -> Launch:
        settings = _settings(turn, self.config.context_limit, "openai_legacy")
        settings |= {"default_yolo": True, "default_thinking": self.config.thinking}
        arguments = {
            "--print": True,
            "--output-format": "stream-json",
            "--config-file": f"{turn.state}/config.toml",
            "--max-steps-per-turn": self.config.max_steps_per_turn,
            "--continue": turn.resume,
        }
        env = {
            "KIMI_SHARE_DIR": f"{turn.state}/kimi",
            "KIMI_DISABLE_TELEMETRY": "1",
            "KIMI_CLI_NO_AUTO_UPDATE": "1",
        }
        return Launch(options(arguments), env, {"config.toml": settings}, task_on_stdin=True)
