"""What a grader gives."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Grade:
    reward: float
    """The value, which must be finite."""
    output: str = ""
    """Text to save with it, such as what the tests printed."""
    extra: dict[str, Any] = field(default_factory=dict)
    """Details to save in `reward_extra_info.json`."""
