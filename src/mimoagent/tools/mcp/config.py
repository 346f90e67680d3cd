"""An entry of `agent.mcp_servers`, or of a task's."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from mimoagent.config.block import Block

START_TIMEOUT = 60
CALL_TIMEOUT = 600
SERVER_FAILED = "mcp_server_failed"

_Word = Annotated[str, Field(pattern=r"^[^\x00]*$")]


class McpServer(Block):
    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    """Its tools are called `mcp__NAME__TOOL`."""
    transport: Literal["stdio", "streamable-http", "sse"] = "streamable-http"
    """It is `stdio` if there is a `command`. `http` is another name for `streamable-http`."""
    command: _Word | None = None
    """A program of the sandbox's, started in its working directory with the task's variables."""
    args: list[_Word] = Field(default_factory=list)
    """The arguments of `command`."""
    url: str | None = None
    """An address as the sandbox sees it, such as that of a Compose service."""
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    """Sent with each request to `url`. They pass through the sandbox, so the agent can read them."""

    @model_validator(mode="before")
    @classmethod
    def _name_transport(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        if data.get("transport") == "http":
            return {**data, "transport": "streamable-http"}
        return {"transport": "stdio", **data} if data.get("command") else data

    @model_validator(mode="after")
    def _check_way(self) -> Self:
        if self.transport == "stdio":
            if not self.command or self.url or self.headers:
                raise ValueError("stdio takes a `command`, and neither `url` nor `headers`")
        elif not self.url or self.command or self.args:
            raise ValueError(f"{self.transport} takes a `url`, and neither `command` nor `args`")
        elif urlsplit(self.url).scheme not in ("http", "https") or not all(self.address):
            raise ValueError("`url` must begin with http:// or https:// and a host")
        return self

    @property
    def address(self) -> tuple[str, int]:
        """The host and the port of `url`."""
        parts = urlsplit(self.url or "")
        return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
