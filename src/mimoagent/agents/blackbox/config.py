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
    version: str | None = Field(None, pattern=r"^(latest|[0-9][\w.+-]*)$")
    model_alias: str | None = None
    """The model's name as the CLI is told it. Some choose their prompt and tools by it."""
    extra_env: _Variables = Field({}, repr=False)
    run_timeout: PositiveFloat = 18000
    stall_timeout: NonNegativeFloat = 0

    install_env: _Variables = Field({}, repr=False)
    install_timeout: PositiveFloat = 1800
    skip_install: bool = False
    payload_path: str | None = None
    payload_url: str | None = Field(None, repr=False)
    payload_sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$")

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
    output_limit: PositiveInt = 65536
