"""Keeps a request from reaching past its sandbox, further than the config's `service:` block allows."""

import os
from dataclasses import replace
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from mimoagent import registry
from mimoagent.datasets.reading.entry import entry_of
from mimoagent.datasets.reading.validation import make_task
from mimoagent.datasets.task import Task
from mimoagent.environments.daemonless.config import DaemonlessConfig
from mimoagent.environments.daemonless.names import ImageName
from mimoagent.errors import InputError
from mimoagent.models.base import flattened
from mimoagent.models.config import OUTPUT_LIMITS
from mimoagent.rollout.config import Config, grading_config
from mimoagent.rollout.service_config import ServiceConfig
from mimoagent.trainers.service.wire import Submission

# Engines take much more in a request, such as a template, an adapter's path or pickled code.
_USUAL_SAMPLING = {
    *OUTPUT_LIMITS,
    *("temperature", "top_p", "top_k", "min_p", "seed", "stop", "max_sequence_length", "reasoning_effort"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty"),
}


class Admission:
    def __init__(self, allowed: ServiceConfig, *, is_isolated: bool, config: Config | None = None) -> None:
        self._config = config
        self._allowed, self._is_isolated = allowed, is_isolated
        self._plug_ins = {point.name for point in entry_points(group="mimoagent.datasets")}
        self._roots = [path.expanduser().resolve() for path in allowed.allowed_paths]
        if missing := [root for root in self._roots if not root.exists()]:
            raise InputError(f"service.allowed_paths: {missing[0]} does not exist")

    def task_of(self, submission: Submission) -> Task:
        """Raises `InputError`. It may read the task's folder, and so blocks."""
        self._check_sampling(submission.sampling)
        # This unwraps a row of verl's, so the fields that are checked are the ones that are used.
        entry = entry_of(submission.row, "row")
        fields = entry.load()
        # Making the task imports its type and reads its folder, so these two are checked before that.
        self._check_type(fields.get("dataset_type"))
        if fields.get("task_dir") == "":  # A table's empty cell would otherwise name the current directory.
            del fields["task_dir"]
        self._check_path("task_dir", fields.get("task_dir"))
        task = make_task(replace(entry, load=lambda: fields), submission.dataset, "")
        self._check_path("routing.kubeconfig", (task.row.routing or {}).get("kubeconfig") or None)
        if not self._is_isolated:
            self._check_path("cwd", task.row.cwd or None)
        self._check_image(task)
        if submission.task_digest and submission.task_digest != task.digest():
            raise InputError(
                f"the task {task.id!r} differs here from the client's. Check that both have the same folder "
                "and plug-in, or send its row"
            )
        return task

    def _check_sampling(self, sampling: dict[str, Any]) -> None:
        if not isinstance(sampling.get("extra_body") or {}, dict):
            raise InputError("sampling: extra_body must be a mapping")
        if others := sorted(flattened(sampling).keys() - {*_USUAL_SAMPLING, *self._allowed.allowed_sampling}):
            raise InputError(f"sampling: {others[0][:80]!r} is not in the config's service.allowed_sampling")

    def _check_type(self, name: object) -> None:
        is_plug_in = isinstance(name, str) and ("." in name or ":" in name or name in self._plug_ins)
        if is_plug_in and name not in self._allowed.allowed_types:
            raise InputError(f"dataset_type {name!r:.200} is not in the config's service.allowed_types")

    def _check_image(self, task: Task) -> None:
        """With no daemon, an image may be a file or folder of this machine."""
        if not (self._config and isinstance(environment := self._config.environment, DaemonlessConfig)):
            return
        dataset = registry.resolve("dataset", task.dataset_type)(task.row, grading_config(self._config))
        spec = dataset.sandbox()
        if spec.image and (name := ImageName.parse(environment.image_for(spec) or "")).is_on_host:
            self._check_path("an image that is a file", name.place)

    def _check_path(self, field: str, path: object) -> None:
        """The answer is the same whether or not the path exists."""
        if path is None:
            return
        try:
            real = Path(os.path.realpath(path)) if isinstance(path, str) and path.startswith("/") else None
        except ValueError:  # It holds a character that no path can.
            real = None
        if not (real and any(map(real.is_relative_to, self._roots))):
            raise InputError(f"{field} must be an absolute path within the config's service.allowed_paths")
