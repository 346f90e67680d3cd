"""The keys that all coding CLIs share."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, StringConstraints, model_validator

from mimoagent.agents.base import AgentConfig

_Variables = dict[
    Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")],
    Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")],
]


class CliConfig(AgentConfig):
    cwd: str | None = None
    """Where the CLI starts. By default that is the task's working directory."""
    version: str | None = Field(None, pattern=r"^(latest|[0-9][\w.+-]*)$")
    """A version in place of the pinned one. A CLI from npm also takes `latest`."""
    model_alias: str | None = None
    """The model's name as the CLI is told it, by default `model.model_name`. `claude-code` and `codex` choose
    their prompt and tools by it."""
    extra_env: _Variables = Field({}, repr=False)
    """Variables for the CLI and its commands. They win over those that we set."""
    run_timeout: PositiveFloat = 18000
    """Seconds for one user turn, counted as `time_limit` is."""
    stall_timeout: NonNegativeFloat = 0
    """Seconds that may pass with no output and no model call. 0 is no limit."""

    install_env: _Variables = Field({}, repr=False)
    """Variables for the package managers, such as proxies and mirrors. `<TYPE>_PAYLOAD` and
    `<TYPE>_PAYLOAD_URL` here stand for `payload_path` and `payload_url`."""
    install_timeout: PositiveFloat = 1800
    """Seconds for installing the CLI."""
    skip_install: bool = False
    """Says that the image already has the payload, unpacked at `/opt/mimo-<type>`."""
    payload_path: str | None = None
    """A payload to use in place of installing, as an archive or unpacked."""
    payload_url: str | None = Field(None, repr=False)
    """The address of a payload's archive, to use in place of installing."""
    payload_sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$")
    """The archive's checksum. Without it, a URL is fetched once and never again."""

    @model_validator(mode="after")
    def _check_one_payload(self) -> Self:
        if self.payload_path and self.payload_url:
            raise ValueError("give payload_path or payload_url, not both")
        return self

    def default_protocol(self) -> str:
        """The original connects a CLI straight to the endpoint, so its configs name no protocol."""
        return "anthropic"


class WindowConfig(CliConfig):
    """For a CLI that has to be told the model's sizes, in tokens."""

    context_limit: PositiveInt = 1_000_000
    """The model's context in tokens. The CLI compacts by it, so give the real size."""
    output_limit: PositiveInt = 65536
    """The most tokens in a reply."""
