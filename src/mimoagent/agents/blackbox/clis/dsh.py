"""`dsh`"""

from typing import Any

from pydantic import Field

from mimoagent.agents.blackbox.agent import CliAgent
from mimoagent.agents.blackbox.clis.pi import APIS
from mimoagent.agents.blackbox.config import WindowConfig
from mimoagent.agents.blackbox.launch import PATIENCE_MS, TASK, Launch, Turn
from mimoagent.agents.blackbox.payloads.packages import Npm

# The newest releases of these crash it as it starts.
_PINS = (
    "cordis@4.0.1",
    "cordis-plugin-group@1.0.1",
    "cordis-plugin-hmr@1.0.16",
    "cordis-plugin-include@1.0.6",
    "cordis-plugin-loader@1.0.2",
    "cordis-plugin-timer@1.1.3",
)
# These peer dependencies are listed because npm would take far too long to resolve them.
_PEERS = (
    "anonymous-user-id",
    "atomic-write",
    "bash-local",
    "code-runtime",
    "compaction",
    "fs",
    "invariants",
    "output-retention",
    "sandbox",
    "scope",
    "session-telemetry",
    "session-title-llm",
    "shell",
    "spill",
    "subagent-in-process-driver",
    "timeout",
    "workflow",
)


class DshConfig(WindowConfig):
    effort: str | None = None
    """The reasoning effort."""
    extra_rows: list[dict[str, Any]] = Field([])
    """More rows for the CLI's patch file."""


class Dsh(CliAgent):
    honours = ()
    Config = DshConfig
    config: DshConfig
    package = Npm(
        name="dsh",
        version="0.1.0-rc.8",
        package="@deepseek-ai/dsh",
        entry="lib/bin.js",
        also=tuple(
            f"@deepseek-ai/{name}" for name in (*_PINS, *(f"dsh-{peer}@{{version}}" for peer in _PEERS))
        ),
        runtime="node",
    )
    resumes = False

    def launch(self, turn: Turn) -> Launch:
        config = self.config
        model = {
            "id": turn.model,
            "contextWindow": config.context_limit,
            "maxTokens": config.output_limit,
            "input": ["text", "image"],
            "reasoningEfforts": {config.effort: config.effort} if config.effort else None,
        }
        gateway = {
            "api": APIS[turn.protocol],
            "baseURL": turn.sdk_url,
            "apiKeyEnv": "GATEWAY_KEY",
            "models": [model],
            "reasoning": config.effort,
            "compat": {"supportsDeveloperRole": False} if turn.protocol == "chat" else None,
            "streamIdleTimeoutMs": PATIENCE_MS,
        }
        rows = [
            {"id": "llm-pi-ai", "config": {"providers": {"gateway": gateway}}},
            {"id": "agent-default-model", "config": {"provider": "gateway", "model": turn.model}},
            {"id": "session-title-llm", "disabled": True},
            *config.extra_rows,
        ]
        env = {
            "DSH_HOME": f"{turn.state}/dsh",
            "DSH_PERMISSION_MODE": "danger-full-access",
            "DSH_TELEMETRY_DISABLED": "1",
            "GATEWAY_KEY": turn.token,
        }
        # Two parsers read the arguments, and each takes one `--`.
        arguments = ["--profile", "headless", "--patch", f"{turn.state}/patch.json", "--", "--", TASK]
        return Launch(arguments, env, {"patch.json": rows})
