"""A task: one validated row, and the dataset type that knows what to do with it."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict


class Row(BaseModel):
    """The fields of every row. A dataset type adds its own in a subclass; any others are kept."""

    model_config = ConfigDict(
        extra="allow", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    instance_id: str
    problem_statement: str = ""
    docker_image: str | None = None
    cwd: str | None = None
    patch: str | None = None
    language: str | None = None
    queries: list[str] | None = None
    user_message: dict[str, Any] | None = None
    rubric: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Task:
    dataset_type: str
    row: Row

    @property
    def id(self) -> str:
        return self.row.instance_id

    def digest(self) -> str:
        """Changes when the task's content does, so that resume never mixes results."""
        content = [self.dataset_type, self.row.model_dump(mode="json", exclude_defaults=True)]
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
