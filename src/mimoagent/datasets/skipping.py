"""The tasks that `--skip-invalid` leaves out."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from mimoagent.datasets.task import Task

ADVICE = "--skip-invalid (skip_invalid=True in Python) leaves out the tasks that cannot run."
_CAUSE_CHARS = 120


@dataclass(frozen=True, slots=True)
class Skipped:
    instance_id: str
    cause: str
    """The message without what is particular to the task, so that tasks can be counted by it."""
    message: str

    @classmethod
    def because(cls, message: str, instance_id: str, place: str = "") -> Self:
        cause = message.removeprefix(f"{place}: ").removeprefix(f"{instance_id}: ")
        cause = cause.replace(f"task {instance_id!r} ", "").replace(f" task {instance_id!r}", "")
        first_clause = re.split(r"\n|; |\. (?=[A-Z])", cause, maxsplit=1)[0]
        return cls(instance_id, first_clause[:_CAUSE_CHARS], message)


class Tasks(list[Task]):
    """What `load_tasks` returns. A run that is given it whole reports the tasks that were left out."""

    skipped: list[Skipped] | None = None
    """None without `skip_invalid`."""


def by_cause(skipped: Iterable[Skipped]) -> dict[str, int]:
    return dict(Counter(each.cause for each in skipped).most_common())
