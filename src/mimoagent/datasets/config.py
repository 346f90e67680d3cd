"""The keys under `environment:` that steer set-up and grading, whatever the backend."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from mimoagent.config.block import Block
from mimoagent.grading.rubric.config import JudgeConfig

LeakPrevention = Literal["strip", "hide", "none"]
_HostName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_]([A-Za-z0-9_.-]*[A-Za-z0-9])?$")]


class GradingConfig(Block):
    pass_threshold: float = 1.0
    """A rollout has passed when its part `task`, or else its reward, reaches this."""
    wreck_reward: float = 0.0
    """The reward of a rollout that leaves nothing to grade. Lower it where an honest failure scores below
    0."""
    git_leak_prevention: LeakPrevention | None = None
    """`strip` removes all of the git history but `HEAD` and its ancestors, `hide` also takes `.git` away
    while the agent works, and `none` does neither. By default the dataset type chooses."""
    anti_hack_cleanup: bool = False
    """Deletes what an image's build may have left of the answer: logs, caches and files that git ignores.
    Check that the reference still passes."""
    answer_leak_blocklist: list[_HostName] = Field(default_factory=list)
    """Host names that `/etc/hosts` maps to no address. Set-up fails if it cannot do that."""
    share_set_up: bool | None = None
    """Whether a group's rollouts start from a snapshot of one set-up. By default they do where it saves time.
    Set it to false if a `setup_command` has to run for each rollout."""
    protect_tests: bool = True
    """Undoes the agent's changes to files that steer the test runner, and refuses a pass that the runner's
    report denies. With false, grading follows the benchmark's own rules."""
    committed_only: bool = False
    """For `deepswe`: saves and grades only what is committed at `HEAD`, as the benchmark does."""
    task_env_allowlist: list[str] = Field(default_factory=list)
    """Host variables that a task's own `${VAR}` may read."""
    reward_mode: Literal["auto", "programmatic", "rubric", "both"] = "auto"
    """`programmatic` grades by the verifier, `rubric` by the judge, and `both` by both. `auto` uses whichever
    the task and the config provide."""
    judge_agent: JudgeConfig | None = None
    """The judge of rows that have a rubric."""
    family_checkouts: dict[Literal["swe-rebench-v2", "swe-bench-pro"], str] = Field(default_factory=dict)
    """By dataset type, a clone of the owner's repository, for the parsers and scripts that no package has."""
    no_binary: bool = False
    """For `arvo`: empties `/home/agent/binary`, except for `run.sh`."""
    max_submits: NonNegativeInt = 0
    """For `arvo`: further submissions are refused and do not count. 0 is no limit."""

    @model_validator(mode="after")
    def _check_judge(self) -> Self:
        if self.reward_mode in ("rubric", "both") and self.judge_agent is None:
            raise ValueError(f"reward_mode is {self.reward_mode}, which needs a judge_agent block")
        return self
