"""A Harbor row names a folder; all else is read from there, and checked before anything starts."""

import logging
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, SkipValidation, model_validator

from mimoagent.agents.base import Briefing
from mimoagent.datasets.folders.files import MANIFEST
from mimoagent.datasets.folders.manifest import Manifest, load_manifest, refuse
from mimoagent.datasets.harbor import compose, tree
from mimoagent.datasets.harbor.steps import RECIPES, Step, read_steps
from mimoagent.datasets.task import Row
from mimoagent.errors import InputError

log = logging.getLogger(__name__)

PRE_ARTIFACTS = "pre_artifacts.sh"
_PARTS = (MANIFEST, "environment", "tests", "solution", PRE_ARTIFACTS)
_PARTS_OF_A_STEP = ("instruction.md", "workdir", "tests", "solution")
_ENVIRONMENT_RECIPES = frozenset(f"environment/{name}" for name in RECIPES)
_LANDMARK = re.compile(
    "|".join(map(re.escape, ["environment", *_ENVIRONMENT_RECIPES, PRE_ARTIFACTS]))
    + r"|(steps/[^/]+/)?(tests/test|solution/solve|workdir/setup)\.sh"
)
_STEERING = re.compile(rb"conftest|pytest\.ini|tool[.:]pytest|\[pytest\]|(site|user)customize|site-packages")


class HarborRow(Row):
    hidden_fields: ClassVar[frozenset[str]] = frozenset(
        {"task_dir", "manifest", "task_steps", "pre_artifacts"}
    )
    task_dir: Path = Field(exclude=True)
    manifest: Manifest = Field(exclude=True, repr=False)
    present: frozenset[str] = Field(exclude=True)
    """Which of the files with a meaning the task has."""
    task_steps: SkipValidation[tuple[Step, ...]] = Field(exclude=True, repr=False)
    is_about_the_runner: bool = Field(exclude=True)
    """Whether the statement or the solution names a file that steers the test runner, as honest work may."""
    pre_artifacts: bytes = Field(exclude=True, repr=False)
    files_digest: str
    """Stands in for those above, so that a folder may be moved but not changed between two runs."""

    @model_validator(mode="before")
    @classmethod
    def _read_folder(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        if not isinstance(data.get("task_dir"), str | os.PathLike):
            raise ValueError("task_dir must name the task's folder")
        if inline := [key for key in ("compose", "docker_compose") if data.get(key)]:
            raise ValueError(f"{inline[0]} cannot come in a row; put it in environment/{compose.FILE}")
        try:
            found = _read(Path(data["task_dir"]))
        except OSError as error:
            raise InputError(f"{error.filename}: cannot be read: {error.strerror}") from None
        overrides = {
            key: data[key]
            for key in ("problem_statement", "docker_image", "cwd")
            if isinstance(data.get(key), str) and data[key]
        }
        return {**data, **found, **overrides}

    def own_fields(self) -> dict[str, Any]:
        return {**self.manifest.metadata, **(self.model_extra or {})}

    @property
    def has_loose_files(self) -> bool:
        """Without a Dockerfile or a Compose file, `environment/` holds files for the working directory."""
        return "environment" in self.present and not self.present & _ENVIRONMENT_RECIPES

    def briefing(self, withheld: Collection[str] = ()) -> Briefing:
        return replace(super().briefing(withheld), mcp_servers=self.manifest.environment.mcp_servers)

    def test_script(self, step: Step) -> str | None:
        """None where only the verifier's image holds it."""
        return _test_script(step, self.present)


def _read(folder: Path) -> dict[str, Any]:
    manifest = load_manifest(folder)
    places = ["trajectory.json", *(f"steps/{step.name}/trajectory.json" for step in manifest.steps[:1])]
    prior = [f"a prior conversation ({place})" for place in places if (folder / place).exists()]
    refuse(folder, [*manifest.unsupported(), *prior])
    steps = read_steps(folder, manifest)
    refuse(folder, _network_changes(steps))
    parts = [*_PARTS, *(f"steps/{step.name}/{part}" for step in manifest.steps for part in _PARTS_OF_A_STEP)]
    # A build sees its whole context, whatever .harborignore says.
    built = {step.bundle for step in steps if not step.verifier_image}
    nodes = [node for part in parts for node in tree.walk(folder, part, filtered=part not in built)]
    present = frozenset(filter(_LANDMARK.fullmatch, (node.name.as_posix() for node in nodes)))
    if not (manifest.environment.docker_image or present & _ENVIRONMENT_RECIPES):
        raise InputError(f"{folder}: needs environment.docker_image in {MANIFEST}, or environment/Dockerfile")
    for step in steps:
        _check_step(folder, step, present)
    return {
        "task_dir": folder.resolve(),
        "manifest": manifest,
        "task_steps": steps,
        "present": present,
        "is_about_the_runner": _is_about_the_runner(steps, folder, nodes),
        "pre_artifacts": tree.runnable((folder / PRE_ARTIFACTS).read_bytes())
        if PRE_ARTIFACTS in present
        else b"",
        "files_digest": tree.digest(folder, nodes),
        "problem_statement": steps[0].instruction,
        "docker_image": manifest.environment.docker_image,
        "cwd": manifest.environment.workdir,
    }


def _test_script(step: Step, present: frozenset[str]) -> str | None:
    scripts = [f"{part}/test.sh" for part in ([step.bundle] if step.bundle else reversed(step.tests))]
    return next((script for script in scripts if script in present), None)


def _check_step(folder: Path, step: Step, present: frozenset[str]) -> None:
    where = f"{folder}: the step {step.name}" if step.name else f"{folder}:"
    if not (step.bundle or _test_script(step, present)):
        raise InputError(f"{where} has no tests/test.sh, or {tree.IGNORE_FILE} leaves it out")
    manifest = step.manifest
    crosses = manifest.artifacts or manifest.verifier.collect or PRE_ARTIFACTS in present
    if manifest.verifier.separate and not (crosses or "/logs/artifacts" in step.instruction):
        log.warning("%s has a separate verifier but no artifacts, so the agent's work may go unseen", where)


def _network_changes(steps: Sequence[Step]) -> list[str]:
    first_with: dict[str, str] = {}
    for step in steps:
        of_step = f" of {step.name}" if step.name else ""
        first_with.setdefault(step.manifest.agent_network, f"the agent{of_step}")
        if not step.manifest.verifier.separate:
            first_with.setdefault(step.manifest.verifier_network, f"the verifier{of_step}")
    modes = ", ".join(f"{mode} for {who}" for mode, who in first_with.items())
    return [f"a network_mode that changes within one sandbox ({modes})"] if len(first_with) > 1 else []


def _is_about_the_runner(steps: Sequence[Step], folder: Path, nodes: list[tree.Node]) -> bool:
    parts = {step.solution for step in steps}
    below = [node.name for node in nodes if any(map(node.name.is_relative_to, parts))]
    solution = [name for name in below if (folder / name).is_file()]
    small = [folder / name for name in solution if (folder / name).stat().st_size < 1 << 20]
    texts = [
        *(step.instruction.encode() for step in steps),
        *map(bytes, solution),
        *map(Path.read_bytes, small),
    ]
    return any(map(_STEERING.search, texts))
