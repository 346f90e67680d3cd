"""The flags that several commands share."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from mimoagent.errors import InputError

if TYPE_CHECKING:
    from mimoagent.datasets.task import Task

_OVERRIDE = '{"agent": {"step_limit": 50}}'

ConfigFile = Annotated[str, Option("-c", "--config", metavar="FILE", help="A YAML config.")]
Dataset = Annotated[
    str, Option(metavar="SOURCE", help="JSONL, JSON, parquet, a folder of tasks, or a Hugging Face name.")
]
Split = Annotated[str, Option(help="The split of a Hugging Face dataset.")]
Shuffle = Annotated[bool, Option("--shuffle", help="Shuffle the tasks, the same way every time.")]
Filter = Annotated[str, Option(metavar="REGEX", help="Keep the ids that start with a match.")]
Ids = Annotated[Path | None, Option(metavar="FILE", help="Keep the ids that this file lists, one per line.")]
Slice = Annotated[
    str, Option(metavar="A:B:C", help="Then keep this Python slice; a bare 5 is the first five.")
]
Workers = Annotated[int, Option("-w", "--workers", min=1, help="How many agents work at once.")]
MaxStarting = Annotated[
    int | None, Option(min=1, help="Sandboxes that start and set up at once: the workers, on Docker up to 8.")
]
MaxGrading = Annotated[int | None, Option(min=1, help="Rollouts that are graded at once: the workers.")]
MaxSandboxes = Annotated[
    int | None, Option(min=1, help="Sandboxes alive at once: twice the workers, or 1 for a single worker.")
]
Retries = Annotated[int, Option(min=0, help="Fresh sandboxes to try after an infrastructure failure.")]
ModelName = Annotated[str | None, Option("-m", "--model", help="Sets model.model_name.")]
EnvironmentClass = Annotated[str | None, Option(help="Sets environment.environment_class.")]
OverrideConfig = Annotated[str, Option(metavar="JSON", help="Merged into every config; lists are replaced.")]


def overrides(model: str | None, environment_class: str | None, override_config: str) -> dict[str, Any]:
    from mimoagent.config.files import merge

    try:
        given = json.loads(override_config or "{}")
    except (ValueError, RecursionError) as error:
        raise InputError(f"--override-config is not valid JSON, such as {_OVERRIDE}: {error}") from None
    if not isinstance(given, dict):
        raise InputError(f"--override-config must be a JSON object, such as {_OVERRIDE}")
    flags: dict[str, Any] = {}
    if model:
        flags["model"] = {"model_name": model}
    if environment_class:
        flags["environment"] = {"environment_class": environment_class}
    return merge(flags, given)


def select_tasks(
    dataset: str, split: str, shuffle: bool, filter: str, ids: Path | None, slice: str
) -> "list[Task]":
    from mimoagent.config.text import read_text
    from mimoagent.datasets.loading import load_tasks

    if dataset == "dataset" and not Path(dataset).exists():
        raise InputError("give the tasks with --dataset; its default, ./dataset, does not exist")
    listed = None if ids is None else {line.strip() for line in read_text(ids).split("\n")} - {""}
    return load_tasks(dataset, split=split, shuffle=shuffle, filter=filter, slice=slice, ids=listed)
