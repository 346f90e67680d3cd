"""The flags that several commands share. A group's fields have the names of the library's arguments."""

import gc
import json
from dataclasses import dataclass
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
ResultsFile = Annotated[str, Option(metavar="NAME", help="The run's file of results.")]
ModelName = Annotated[str | None, Option("-m", "--model", help="Sets model.model_name.")]


@dataclass
class Selection:
    split: Annotated[str, Option(help="The split of a Hugging Face dataset.")] = "dev"
    subset: Annotated[str | None, Option(help="The subset of a Hugging Face dataset.")] = None
    revision: Annotated[str | None, Option(help="The branch, tag or commit of a dataset on the hub.")] = None
    shuffle: Annotated[bool, Option("--shuffle", help="Shuffle the tasks, the same way every time.")] = False
    filter: Annotated[str, Option(metavar="REGEX", help="Keep the ids that start with a match.")] = ""
    ids: Annotated[
        Path | None, Option(metavar="FILE", help="Keep the ids that this file lists, one per line.")
    ] = None
    slice: Annotated[
        str, Option(metavar="A:B:C", help="Then keep this Python slice; a bare 5 is the first five.")
    ] = ""
    skip_invalid: Annotated[
        bool,
        Option("--skip-invalid", help="Leave out the tasks that cannot run, and list them in skipped.jsonl."),
    ] = False

    def tasks_of(self, datasets: list[str] | None) -> "list[Task]":
        from mimoagent.datasets.loading import load_tasks

        if not datasets and not Path("dataset").exists():
            raise InputError("give the tasks with --dataset; its default, ./dataset, does not exist")
        gc.disable()  # Rows stay until the end, so collecting would walk them all and free nothing.
        try:
            return load_tasks(datasets or "dataset", **vars(self))
        finally:
            gc.freeze()
            gc.enable()


@dataclass
class Scheduling:
    workers: Annotated[int, Option("-w", "--workers", min=1, help="How many agents work at once.")] = 1
    max_starting: Annotated[
        int | None,
        Option(min=1, help="Sandboxes that start and set up at once: the workers, on Docker up to 8."),
    ] = None
    max_grading: Annotated[
        int | None, Option(min=1, help="Rollouts graded at once: the workers, and no more tests than cores.")
    ] = None
    max_sandboxes: Annotated[
        int | None,
        Option(min=1, help="Sandboxes alive at once: twice the workers, or 1 for a single worker."),
    ] = None
    retries: Annotated[int, Option(min=0, help="Fresh sandboxes to try after an infrastructure failure.")] = 2


@dataclass
class Resuming:
    results_file: ResultsFile = "results.jsonl"
    redo_existing: Annotated[bool, Option("--redo-existing", help="Replace results instead of resuming.")] = (
        False
    )
    redo: Annotated[
        list[str] | None,
        Option(
            metavar="PATTERN",
            help="Replace the results whose whole id, status (or a part, such as Fail), stop reason or flag "
            "matches this regular expression. `outdated` finishes a rerun that was stopped. Repeatable.",
        ),
    ] = None
    keep_changed: Annotated[
        bool, Option("--keep-changed", help="Resume although the config or a row has changed.")
    ] = False


@dataclass
class OnRay:
    ray_address: Annotated[
        str | None,
        Option(metavar="auto|local|HOST", help="Run on Ray. The workers and limits are then each actor's."),
    ] = None
    num_actors: Annotated[int | None, Option(min=1, help="Ray actors: 8.")] = None
    actor_num_cpus: Annotated[float | None, Option(min=0, help="CPUs that Ray reserves for each: 1.")] = None


@dataclass
class Changes:
    environment_class: Annotated[str | None, Option(help="Sets environment.environment_class.")] = None
    override_config: Annotated[
        str, Option(metavar="JSON", help="Merged into every config; lists are replaced.")
    ] = ""

    def overrides(self, model: str | None = None) -> dict[str, Any]:
        from mimoagent.config.files import merge

        try:
            given = json.loads(self.override_config or "{}")
        except (ValueError, RecursionError) as error:
            raise InputError(f"--override-config is not valid JSON, such as {_OVERRIDE}: {error}") from None
        if not isinstance(given, dict):
            raise InputError(f"--override-config must be a JSON object, such as {_OVERRIDE}")
        flags: dict[str, Any] = {}
        if model:
            flags["model"] = {"model_name": model}
        if self.environment_class:
            flags["environment"] = {"environment_class": self.environment_class}
        return merge(flags, given)
