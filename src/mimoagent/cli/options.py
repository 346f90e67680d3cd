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
    list[str] | None,
    Option(
        metavar="SOURCE", help="JSONL, JSON, parquet, a folder of tasks, or a Hugging Face name. Repeatable."
    ),
]
Subset = Annotated[str | None, Option(help="The subset of a Hugging Face dataset.")]
Revision = Annotated[str | None, Option(help="The branch, tag or commit of a dataset on the hub.")]
Split = Annotated[str, Option(help="The split of a Hugging Face dataset.")]
Shuffle = Annotated[bool, Option("--shuffle", help="Shuffle the tasks, the same way every time.")]
Filter = Annotated[str, Option(metavar="REGEX", help="Keep the ids that start with a match.")]
Ids = Annotated[Path | None, Option(metavar="FILE", help="Keep the ids that this file lists, one per line.")]
Slice = Annotated[
    str, Option(metavar="A:B:C", help="Then keep this Python slice; a bare 5 is the first five.")
]
SkipInvalid = Annotated[
    bool,
    Option("--skip-invalid", help="Leave out the tasks that cannot run, and list them in skipped.jsonl."),
]
Workers = Annotated[int, Option("-w", "--workers", min=1, help="How many agents work at once.")]
MaxStarting = Annotated[
    int | None, Option(min=1, help="Sandboxes that start and set up at once: the workers, on Docker up to 8.")
]
MaxGrading = Annotated[
    int | None, Option(min=1, help="Rollouts graded at once: the workers, and no more tests than cores.")
]
MaxSandboxes = Annotated[
    int | None, Option(min=1, help="Sandboxes alive at once: twice the workers, or 1 for a single worker.")
]
Retries = Annotated[int, Option(min=0, help="Fresh sandboxes to try after an infrastructure failure.")]
ResultsFile = Annotated[str, Option(metavar="NAME", help="The run's file of results.")]
RedoExisting = Annotated[bool, Option("--redo-existing", help="Replace results instead of resuming.")]
KeepChanged = Annotated[
    bool, Option("--keep-changed", help="Resume although the config or a row has changed.")
]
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


def select_tasks(datasets: list[str] | None, **selection: Any) -> "list[Task]":
    from mimoagent.datasets.loading import load_tasks

    if not datasets and not Path("dataset").exists():
        raise InputError("give the tasks with --dataset; its default, ./dataset, does not exist")
    return load_tasks(datasets or "dataset", **selection)
