"""Which MCP servers an agent gets, and whether it can use them."""

from mimoagent.agents.base import Agent, AgentConfig, Briefing
from mimoagent.errors import InputError
from mimoagent.tools.mcp import McpServer, require_sdk


def mcp_servers_of(config: AgentConfig, briefing: Briefing) -> list[McpServer]:
    # A plug-in's config may have a key of this name, with a meaning of its own.
    is_ours = config.mcp_servers and type(config).model_fields["mcp_servers"].annotation == list[McpServer]
    return [*briefing.mcp_servers, *(config.mcp_servers if is_ours else ())]


def check_mcp_servers(
    agent: type[Agent], config: AgentConfig, briefing: Briefing, *, has_sandbox: bool
) -> None:
    """Raises `InputError`."""
    servers = mcp_servers_of(config, briefing)
    for server in servers:
        if server.transport not in agent.mcp_transports:
            raise InputError(
                f"the agent {config.type} cannot use the MCP server {server.name} ({server.transport}). "
                "Choose a native agent such as `default`, or claude-code."
            )
        if not has_sandbox:
            raise InputError(f"environment_class is none, but the MCP server {server.name} needs a sandbox")
        if sum(other.name == server.name for other in servers) > 1:
            raise InputError(f"two of the MCP servers of the task and the config are called {server.name}")
        require_sdk()
