"""A request to a pool, checked."""

import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self, TypedDict

from mimoagent.datasets.task import Task
from mimoagent.errors import InputError
from mimoagent.rollout.unit import Profile, Unit
from mimoagent.runner.options import require_at_least

TaskOrRow = Task | Mapping[str, Any]


class OrderOptions(TypedDict, total=False):
    num_rollouts: int
    sampling: Mapping[str, Any] | None
    metadata: Mapping[str, Any] | None
    deadline: float | None
    min_graded: int


@dataclass(frozen=True, slots=True)
class Order:
    request: int
    task: TaskOrRow
    """A row is read by the site, since only that may have its folder or its plug-in."""
    num_rollouts: int
    sampling: dict[str, Any] = field(repr=False)
    metadata: dict[str, Any]
    deadline: float | None
    min_graded: int

    @classmethod
    def of(
        cls,
        request: int,
        task: TaskOrRow,
        *,
        num_rollouts: int = 1,
        sampling: Mapping[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
        deadline: float | None = None,
        min_graded: int = 0,
    ) -> Self:
        if not isinstance(task, Task | Mapping):
            raise InputError(f"a task is one row or one `Task`, not a {type(task).__name__}")
        for name, value in (("sampling", sampling), ("metadata", metadata)):
            if not isinstance(value, Mapping | None):
                raise InputError(f"{name} must be a mapping, not a {type(value).__name__}")
        if num_rollouts is None or min_graded is None:
            raise InputError("num_rollouts and min_graded must be whole numbers, not None")
        require_at_least(1, num_rollouts=num_rollouts)
        require_at_least(0, min_graded=min_graded)
        if min_graded > num_rollouts:
            raise InputError(f"min_graded is {min_graded}, but num_rollouts is only {num_rollouts}")
        if deadline is not None and not (isinstance(deadline, Real) and deadline > 0):
            raise InputError(f"deadline must be a number of seconds above 0, not {deadline!r}")
        try:
            saved = json.loads(json.dumps(dict(metadata or {}), allow_nan=False))
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"metadata must be JSON: {error}") from None
        # Trainers reuse their dicts, but copying a bound method would copy the whole trainer.
        own = {key: item if callable(item) else copy.deepcopy(item) for key, item in (sampling or {}).items()}
        return cls(
            request, task, int(num_rollouts), own, saved, deadline and float(deadline), int(min_graded)
        )

    def units(self, task: Task, profile: Profile, *, is_saved: bool) -> list[Unit]:
        """A saved run may hold many groups of one task, so there the request is part of a rollout's name."""
        stem = f"/request_{self.request}_rollout_" if is_saved else "/rollout_"
        return [
            Unit(task, profile, k, f"{stem}{k}", self.sampling, self.request, self.metadata)
            for k in range(self.num_rollouts)
        ]
