"""`hermes`"""

from pydantic import PositiveInt

from mimoagent.agents.blackbox.agent import CliAgent
from mimoagent.agents.blackbox.config import CliConfig
from mimoagent.agents.blackbox.launch import PATIENCE_MS, TASK, Launch, Turn, options
from mimoagent.agents.blackbox.payloads.packages import PyPI


class HermesConfig(CliConfig):
    effort: str | None = None
    """The reasoning effort."""
    context_limit: PositiveInt = 200_000
    """The model's context in tokens. The CLI compacts by it, so give the real size."""
    max_tokens: PositiveInt | None = None
    """The most tokens in a reply."""
    max_turns: PositiveInt | None = None
    """Passed as `--max-turns`."""
    clarify_timeout: PositiveInt = 5
    """Seconds that the `clarify` tool waits for an answer."""
    toolsets: str = "terminal,file,todo,code_execution,delegation,debugging,memory,context_engine,clarify"
    """The sets of tools that the model gets, with commas between them."""


class Hermes(CliAgent):
    honours = ()
    Config = HermesConfig
    config: HermesConfig
    package = PyPI(
        name="hermes",
        version="0.19.0",
        package="hermes-agent[anthropic]",
        entry="hermes_cli.main:main",
        ripgrep=True,
    )
    protocols = ("chat", "anthropic")

    def launch(self, turn: Turn) -> Launch:
        config = self.config
        arguments = {
            "--quiet": True,
            "--yolo": True,
            "--toolsets": config.toolsets,
            "--max-turns": config.max_turns,
            "--continue": turn.resume,
        }
        mode = "chat_completions" if turn.protocol == "chat" else "anthropic_messages"
        settings = {
            "model": {
                "default": turn.model,
                "provider": "gateway",
                "context_length": config.context_limit,
                "max_tokens": config.max_tokens,
            },
            "providers": {"gateway": {"base_url": turn.sdk_url, "api_mode": mode, "api_key": turn.token}},
            "agent": {"reasoning_effort": config.effort},
            "clarify": {"timeout": config.clarify_timeout},
            "auxiliary": {"title_generation": {"enabled": False}},
            "security": {"allow_lazy_installs": False, "tirith_enabled": False},
            "model_catalog": {"enabled": False},
        }
        env = {
            "HERMES_HOME": f"{turn.state}/hermes",
            "HERMES_DISABLE_LAZY_INSTALLS": "1",
            "HERMES_API_TIMEOUT": str(PATIENCE_MS // 1000),
            "HERMES_STREAM_STALE_TIMEOUT": str(PATIENCE_MS // 1000),
        }
        return Launch(["chat", f"--query={TASK}", *options(arguments)], env, {"hermes/config.yaml": settings})
