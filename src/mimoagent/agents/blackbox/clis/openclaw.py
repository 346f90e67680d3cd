"""`openclaw`"""

from typing import Literal

from mimoagent.agents.blackbox.agent import CliAgent
from mimoagent.agents.blackbox.clis.pi import provider, thinking_level
from mimoagent.agents.blackbox.config import WindowConfig
from mimoagent.agents.blackbox.launch import PATIENCE_MS, Launch, Turn, options
from mimoagent.agents.blackbox.payloads.packages import Npm


class OpenclawConfig(WindowConfig):
    thinking: str | Literal[False] | None = None
    """The level of thinking."""


class Openclaw(CliAgent):
    honours = ()
    Config = OpenclawConfig
    config: OpenclawConfig
    package = Npm(
        name="openclaw", version="2026.7.1-2", package="openclaw", entry="openclaw.mjs", runtime="node"
    )

    def launch(self, turn: Turn) -> Launch:
        config = self.config
        arguments = {
            "--local": True,
            "--agent": "main",
            "--session-key": "rollout",  # A later turn with the same key resumes the conversation.
            "--message-file": turn.task_file,
            "--json": True,
            "--timeout": 0,
        }
        defaults = {
            "workspace": turn.cwd,
            "skipBootstrap": True,  # Otherwise the CLI writes seven files into the repository.
            "model": {"primary": f"gateway/{turn.model}"},
            "thinkingDefault": thinking_level(config.thinking),
        }
        gateway = provider(turn, config.context_limit, config.output_limit)
        settings = {
            "agents": {"defaults": defaults},
            # It hides BASH_ENV from its commands, and gives them a login shell's PATH.
            "tools": {"profile": "coding", "exec": {"pathPrepend": turn.path.split(":")}},
            "models": {"providers": {"gateway": gateway | {"timeoutSeconds": PATIENCE_MS // 1000}}},
        }
        return Launch(
            ["agent", *options(arguments)],
            {
                "OPENCLAW_STATE_DIR": f"{turn.state}/openclaw",
                "OPENCLAW_CONFIG_PATH": f"{turn.state}/openclaw.json",
                # They are for chat channels and hosted providers, and slow to load.
                "OPENCLAW_DISABLE_BUNDLED_PLUGINS": "1",
                "OPENCLAW_NO_RESPAWN": "1",
                # Otherwise the CLI puts our Node before the task's on PATH.
                "OPENCLAW_PATH_BOOTSTRAPPED": "1",
            },
            {"openclaw.json": settings},
        )
