"""Adapters for training frameworks. Each module imports its own framework, and this one imports none."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mimoagent.runner.sources import TaskSource

__all__ = ["prompts"]


def prompts(tasks: "TaskSource") -> Any:
    """A `datasets.Dataset` for TRL, verl or slime. Its rows only name the tasks, which the adapter loads."""
    from datasets import Dataset

    from mimoagent.trainers.rollouts import prompt_rows

    return Dataset.from_list(prompt_rows(tasks))
