"""The keys under `environment:` that steer set-up and grading, whatever the backend."""

from typing import Annotated, Literal

from pydantic import Field

from mimoagent.config.block import Block

LeakPrevention = Literal["strip", "hide", "none"]
_HostName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_]([A-Za-z0-9_.-]*[A-Za-z0-9])?$")]


class GradingConfig(Block):
    pass_threshold: float = 1.0
    git_leak_prevention: LeakPrevention | None = None
    """None is the dataset type's own choice."""
    anti_hack_cleanup: bool = False
    answer_leak_blocklist: list[_HostName] = Field(default_factory=list)
    protect_tests: bool = True
    committed_only: bool = False
    task_env_allowlist: list[str] = Field(default_factory=list)
    """Host variables that a task's own `${VAR}` may read."""
