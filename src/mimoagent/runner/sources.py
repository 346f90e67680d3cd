"""The forms in which a caller may give configs and tasks, and what loads them."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mimoagent.datasets.loading import load_tasks
from mimoagent.datasets.skipping import Tasks
from mimoagent.datasets.task import Task
from mimoagent.errors import InputError
from mimoagent.rollout.config import Config, as_data, load_config
from mimoagent.rollout.unit import label_configs

ConfigSource = Config | str | Path | Mapping[str, Any]
TaskSource = str | Path | Sequence[str | Path] | Iterable[Task] | Iterable[Mapping[str, Any]]


def load_configs(
    sources: list[ConfigSource], overrides: Mapping[str, Any] | None, *, agent: bool
) -> dict[str, Config]:
    if not sources:
        raise InputError("no config is given")
    labels = label_configs([source if isinstance(source, str | Path) else None for source in sources])
    if overrides:
        sources = [as_data(s) if isinstance(s, Config) else s for s in sources]
    return {
        label: source if isinstance(source, Config) else load_config(source, overrides, agent=agent)
        for label, source in zip(labels, sources, strict=True)
    }


def as_tasks(source: TaskSource, *, skip_invalid: bool = False) -> Tasks:
    if isinstance(source, str | Path):
        return load_tasks(source, skip_invalid=skip_invalid)
    items: list[Any] = list(source)
    tasks = Tasks(item for item in items if isinstance(item, Task))
    if not tasks:
        return load_tasks(items, skip_invalid=skip_invalid)
    if len(tasks) < len(items):
        raise InputError("give either rows or tasks from load_tasks, not both")
    if len({task.id for task in tasks}) < len(tasks):
        raise InputError("two tasks have the same id; use num_rollouts to repeat a task")
    tasks.skipped = source.skipped if isinstance(source, Tasks) else None
    if skip_invalid and tasks.skipped is None:
        tasks.skipped = []
    return tasks
