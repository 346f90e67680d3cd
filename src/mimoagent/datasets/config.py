"""The keys under `environment:` that steer set-up and grading, whatever the backend."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from mimoagent.config.block import Block
from mimoagent.grading.rubric.config import JudgeConfig

LeakPrevention = Literal["strip", "hide", "none"]
_HostName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_]([A-Za-z0-9_.-]*[A-Za-z0-9])?$")]


class GradingConfig(Block):
    pass_threshold: float = 1.0
    wreck_reward: float = 0.0
    """For a rollout that leaves nothing to grade. Lower it where an honest failure scores below 0."""
    git_leak_prevention: LeakPrevention | None = None
    """None is the dataset type's own choice."""
    anti_hack_cleanup: bool = False
    answer_leak_blocklist: list[_HostName] = Field(default_factory=list)
    protect_tests: bool = True
    committed_only: bool = False
    task_env_allowlist: list[str] = Field(default_factory=list)
    """Host variables that a task's own `${VAR}` may read."""
    reward_mode: Literal["auto", "programmatic", "rubric", "both"] = "auto"
    judge_agent: JudgeConfig | None = None
    no_binary: bool = False
    """For `arvo`: the agent gets no copy of the program."""
    max_submits: NonNegativeInt = 0
    """For `arvo`. 0 is no limit."""

    @model_validator(mode="after")
    def _check_judge(self) -> Self:
        if self.reward_mode in ("rubric", "both") and self.judge_agent is None:
            raise ValueError(f"reward_mode is {self.reward_mode}, which needs a judge_agent block")
        return self
