"""What a grader gives."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Grade:
    reward: float
    output: str = ""
    """What the tests printed."""
    extra: dict[str, Any] = field(default_factory=dict)
    """Goes into reward_extra_info.json."""
