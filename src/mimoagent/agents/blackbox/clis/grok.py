"""`grok`"""

from collections.abc import Mapping
from typing import Any

from pydantic import Field, NonNegativeInt, PositiveInt

from mimoagent.agents.blackbox.agent import CliAgent
from mimoagent.agents.blackbox.config import WindowConfig
from mimoagent.agents.blackbox.launch import PATIENCE_MS, Launch, Turn, options
from mimoagent.agents.blackbox.payloads.packages import Npm

_BACKENDS = {"chat": "chat_completions", "responses": "responses", "anthropic": "messages"}
_TITLE_MODEL = "session-title"


class GrokConfig(WindowConfig):
    effort: str | None = None
    """Passed as `--reasoning-effort`, with `xhigh` for `max`."""
    max_turns: PositiveInt | None = None
    """Passed as `--max-turns`."""
    max_retries: NonNegativeInt = 2
    """How often the CLI retries a model call."""
    disallowed_tools: str = ""
    """Tools that the model does not get, with commas between them."""
    skills_ignore: list[str] = Field([])
    """The CLI's setting `skills.ignore`."""


class Grok(CliAgent):
    honours = ()
    Config = GrokConfig
    config: GrokConfig
    package = Npm(name="grok", version="1.0.41", package="@xai-official/grok-linux-{arch}", entry="bin/grok")

    def is_side_call(self, headers: Mapping[str, str], body: Mapping[str, Any]) -> bool:
        return headers.get("x-grok-req-id", "").startswith("xai-turn-summary-")

    def launch(self, turn: Turn) -> Launch:
        config = self.config
        arguments = {
            "--prompt-file": turn.task_file,
            "--model": "main",
            "--yolo": True,
            "--output-format": "streaming-json",
            "--reasoning-effort": "xhigh" if config.effort == "max" else config.effort,
            "--max-turns": config.max_turns,
            "--disallowed-tools": config.disallowed_tools,
            "--continue": turn.resume,
        }
        model = {
            "model": turn.model,
            "base_url": turn.v1,
            "api_backend": _BACKENDS[turn.protocol],
            "api_key": turn.token,
            "context_window": config.context_limit,
            "max_completion_tokens": config.output_limit,
            "max_retries": config.max_retries,
            "supports_reasoning_effort": bool(config.effort),
            "inference_idle_timeout_secs": PATIENCE_MS // 1000,
        }
        # No switch stops it asking for a title, so that call goes to a closed port.
        nowhere = {
            "model": _TITLE_MODEL,
            "base_url": "http://127.0.0.1:1/v1",
            "api_key": "none",
            "max_retries": 0,
        }
        settings = {
            "features": {"telemetry": False, "remote_fetch": False},
            "models": {"default": "main", "session_summary": _TITLE_MODEL},
            "model": {"main": model, _TITLE_MODEL: nowhere},
            "skills": {"ignore": config.skills_ignore},
        }
        env = {
            "GROK_HOME": f"{turn.state}/grok",
            "XDG_DATA_HOME": f"{turn.state}/data",
            # Its clean-up would touch ~/.local/share, whatever XDG_DATA_HOME says.
            "GROK_WORKTREE_AUTO_GC": "0",
            "GROK_TURN_SUMMARY": "0",
            "GROK_DISABLE_AUTOUPDATER": "1",
        }
        return Launch(options(arguments), env, {"grok/config.toml": settings})
