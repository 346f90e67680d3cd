"""Sidecars and MCP servers may fail by the agent's doing or by themselves. A control tells which."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from mimoagent.agents.mcp import mcp_servers_of
from mimoagent.environments.base import SIDECAR_FAILED, Environment
from mimoagent.errors import InconclusiveError, InfraError
from mimoagent.rollout.attempt import Attempt
from mimoagent.rollout.outcome import Doubt
from mimoagent.rollout.replay import Untouched
from mimoagent.tools import mcp

SERVER_LOST = "mcp_server_lost"
_LONGEST_WAIT = 300


@dataclass(frozen=True)
class Wait(Untouched):
    """A service may fail by itself only after a while, so this control takes as long as the agent did."""

    seconds: float
    tries_servers: bool

    async def apply(self, attempt: Attempt, environment: Environment) -> None:
        if attempt.settles and attempt.dataset.task_step == attempt.settles.step:
            await asyncio.sleep(self.seconds)
            async with mcp.connected(_servers(attempt) if self.tries_servers else [], environment):
                pass


def control_for(attempt: Attempt, doubt: Doubt) -> Wait | None:
    """None if the doubt is not about a service."""
    if doubt.cause not in (SIDECAR_FAILED, SERVER_LOST, mcp.SERVER_FAILED):
        return None
    return Wait(min(attempt.seconds.get("agent", 0), _LONGEST_WAIT), doubt.cause != SIDECAR_FAILED)


async def require_sidecars(environment: Environment) -> None:
    """Before the agent's first step, where a failure cannot be its doing."""
    try:
        await environment.check_sidecars()
    except InconclusiveError as error:
        raise InfraError(f"before the agent began, {error}", cause=error.cause) from None


async def rule_out_outside_stop(environment: Environment) -> None:
    """Raises `InfraError` if a sidecar was stopped from outside, which no control would show."""
    with suppress(InconclusiveError):
        await environment.check_sidecars()


async def flag_lost_servers(attempt: Attempt, environment: Environment) -> None:
    """A server with a `command` is left out: it ran before, and only the agent has changed its sandbox."""
    for server in _servers(attempt):
        if server.url and not await mcp.require_sdk()(server, environment).answers():
            attempt.flags.add(SERVER_LOST)


def _servers(attempt: Attempt) -> list[mcp.McpServer]:
    return mcp_servers_of(attempt.config.agent, attempt.unit.briefing())
