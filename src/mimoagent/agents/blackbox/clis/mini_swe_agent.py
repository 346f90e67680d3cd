"""`mini-swe-agent`"""

import asyncio
import json

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from mimoagent.agents.blackbox.agent import CliAgent
from mimoagent.agents.blackbox.config import CliConfig
from mimoagent.agents.blackbox.launch import PATIENCE_MS, Launch, Turn, options
from mimoagent.agents.blackbox.payloads.packages import PyPI
from mimoagent.trajectory.messages import Message


class MiniSweAgentConfig(CliConfig):
    step_limit: NonNegativeInt = 100
    reasoning_effort: str | None = None
    """Sent with each request."""
    max_tokens: PositiveInt | None = None
    """The most tokens in a reply."""
    cost_limit: NonNegativeFloat = 0
    """The CLI's own limit in dollars. 0 is no limit."""
    wall_time_limit_seconds: NonNegativeInt = 0
    """The CLI's own limit of time. 0 is no limit."""
    max_consecutive_format_errors: NonNegativeInt = 3
    """How many malformed replies in a row end the CLI's work."""
    command_timeout: PositiveInt = 300
    """Seconds for one command."""
    retry_attempts: PositiveInt = 3
    """How often the CLI tries a model call."""
    provider_prefix: str = ""
    """Accepted without effect, because the prefix follows from the protocol."""

    def default_protocol(self) -> str:
        return "chat"


class MiniSweAgent(CliAgent):
    honours = ()
    Config = MiniSweAgentConfig
    config: MiniSweAgentConfig
    package = PyPI(
        name="mini-swe-agent", version="2.4.6", package="mini-swe-agent", entry="minisweagent.run.mini:app"
    )
    resumes = False

    def launch(self, turn: Turn) -> Launch:
        config = self.config
        settings = {
            "run": {"task": turn.task},
            "agent": {
                "cost_limit": config.cost_limit,
                "wall_time_limit_seconds": config.wall_time_limit_seconds,
                "max_consecutive_format_errors": config.max_consecutive_format_errors,
            },
            "environment": {"timeout": config.command_timeout},
            "model": {
                "model_kwargs": {
                    "api_base": turn.sdk_url,
                    "api_key": turn.token,
                    "timeout": PATIENCE_MS // 1000,
                    "max_tokens": config.max_tokens,
                    "reasoning_effort": config.reasoning_effort,
                    # litellm drops the effort for a model that it does not know.
                    "allowed_openai_params": ["reasoning_effort"] if config.reasoning_effort else None,
                }
            },
        }
        arguments = {
            "--model": f"{'anthropic' if turn.protocol == 'anthropic' else 'openai'}/{turn.model}",
            "--model-class": "litellm_response" if turn.protocol == "responses" else None,
            "--agent-class": "default",
            "--output": f"{turn.state}/trajectory-{self.turns}.json",
        }
        env = {
            "MSWEA_CONFIGURED": "true",
            "MSWEA_GLOBAL_CONFIG_DIR": f"{turn.state}/mini",
            "MSWEA_COST_TRACKING": "ignore_errors",
            "MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT": str(config.retry_attempts),
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        }
        configs = ["--config", "mini.yaml", "--config", f"{turn.state}/settings.yaml"]
        return Launch([*options(arguments), *configs], env, {"settings.yaml": settings})

    async def complaint(self, turn: Turn, last: Message) -> str | None:
        """It ends on a tool call, and only its own trajectory says whether that was a submission."""
        try:
            data = await self.context.environment.read_file(f"{turn.state}/trajectory-{self.turns}.json")
            status = (await asyncio.to_thread(json.loads, data))["info"]["exit_status"]
        except (OSError, ValueError, KeyError, TypeError):
            return "left no trajectory"
        name = f"agent_msgs/mini-swe-agent-traj-{self.turns}.json"
        await asyncio.to_thread(self.context.folder.write, name, data.decode(errors="replace"))
        return None if status == "Submitted" else f"ended with {status}"
