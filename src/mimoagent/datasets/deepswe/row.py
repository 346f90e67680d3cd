"""The fields of a DeepSWE row."""

import json
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, PositiveFloat, PositiveInt, StringConstraints, field_validator, model_validator

from mimoagent.datasets.hidden import GIVEAWAYS
from mimoagent.datasets.task import Row
from mimoagent.worktree.patches import touched_paths
from mimoagent.worktree.paths import inner_path


class DeepSWERow(Row):
    hidden_fields: ClassVar[frozenset[str]] = GIVEAWAYS | {
        "test_sh",
        "grader_py",
        "config_json",
        "verifier_env",
    }

    docker_image: str = Field(min_length=1)
    base_commit: Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[0-9a-fA-F]{4,64}$")]
    """From `metadata.base_commit_hash` of the task's `task.toml`. It may be shortened."""
    test_sh: str = Field(min_length=1)
    """From `tests/test.sh`."""
    test_patch: str = ""
    """From `tests/test.patch`."""
    grader_py: str = ""
    """From `tests/grader.py`. With this and `config_json` the task is v1.1, and otherwise v1.0."""
    config_json: str = ""
    """From `tests/config.json`."""
    schema_version: str | None = None

    agent_timeout_sec: PositiveFloat | None = None
    """From `agent.timeout_sec`."""
    allow_internet: bool = True
    """This, `cpus`, `memory_mb`, `user` and `env` describe the agent's sandbox."""
    cpus: PositiveFloat | None = None
    memory_mb: PositiveInt | None = None
    user: str | None = None
    env: dict[str, str] | None = None

    verifier_timeout_sec: PositiveFloat | None = None
    """From `verifier.timeout_sec`. The tests get at least 3,200 seconds."""
    verifier_allow_internet: bool | None = None
    """This and the other `verifier_` fields describe the verifier's sandbox. Its network and resources
    default to the agent's."""
    verifier_cpus: PositiveFloat | None = None
    verifier_memory_mb: PositiveInt | None = None
    verifier_user: str | None = None
    verifier_env: dict[str, str] | None = None

    @property
    def has_grader(self) -> bool:
        """True for v1.1, whose verifier applies the agent's patch itself."""
        return bool(self.grader_py and self.config_json)

    @field_validator("config_json", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return json.dumps(value) if isinstance(value, dict) else value

    @field_validator("test_patch")
    @classmethod
    def _check_paths(cls, patch: str) -> str:
        for path in touched_paths(patch):
            inner_path(path)
        return patch

    @model_validator(mode="after")
    def _check_layout(self) -> Self:
        if self.schema_version == "1.1" and not self.has_grader:
            raise ValueError("schema_version 1.1 needs both grader_py and config_json")
        return self
