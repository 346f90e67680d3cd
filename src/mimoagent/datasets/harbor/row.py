"""A Harbor row names a folder; all else is read from there, and checked before anything starts."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, model_validator

from mimoagent.datasets.folders.files import MANIFEST, read_instruction
from mimoagent.datasets.folders.manifest import Manifest, load_manifest, refuse
from mimoagent.datasets.harbor import compose, tree
from mimoagent.datasets.task import Row
from mimoagent.errors import InputError

log = logging.getLogger(__name__)

PRE_ARTIFACTS = "pre_artifacts.sh"
_PARTS = (MANIFEST, "environment", "tests", "solution", PRE_ARTIFACTS)
_RECIPES = ("Dockerfile", compose.FILE)
_ENVIRONMENT_RECIPES = frozenset(f"environment/{name}" for name in _RECIPES)
_LANDMARKS = ("environment", *_ENVIRONMENT_RECIPES, "tests/test.sh", "solution/solve.sh", PRE_ARTIFACTS)
_STEERING = re.compile(rb"conftest|pytest\.ini|tool[.:]pytest|\[pytest\]|(site|user)customize|site-packages")


class HarborRow(Row):
    hidden_fields: ClassVar[frozenset[str]] = frozenset({"task_dir", "manifest", "pre_artifacts"})
    task_dir: Path = Field(exclude=True)
    manifest: Manifest = Field(exclude=True, repr=False)
    present: frozenset[str] = Field(exclude=True)
    """Which of the files with a meaning the task has."""
    builds_tests: bool = Field(exclude=True)
    """Whether the verifier's image comes from a Dockerfile or a Compose file in `tests/`."""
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

    @property
    def has_bundled_tests(self) -> bool:
        """Whether the verifier has an image of its own, which holds `/tests` already."""
        return self.builds_tests or _has_verifier_image(self.manifest)


def _read(folder: Path) -> dict[str, Any]:
    manifest = load_manifest(folder)
    refuse(folder, [*manifest.unsupported(), *_unsupported(folder, manifest)])
    # A build sees its whole context, whatever .harborignore says.
    builds_tests = _builds_tests(folder, manifest)
    nodes = [
        node
        for part in _PARTS
        for node in tree.walk(folder, part, filtered=part != "tests" or not builds_tests)
    ]
    present = frozenset(_LANDMARKS) & {node.name.as_posix() for node in nodes}
    if not (manifest.environment.docker_image or present & _ENVIRONMENT_RECIPES):
        raise InputError(f"{folder}: needs environment.docker_image in {MANIFEST}, or environment/Dockerfile")
    if not ("tests/test.sh" in present or builds_tests or _has_verifier_image(manifest)):
        raise InputError(f"{folder}: has no tests/test.sh, or {tree.IGNORE_FILE} leaves it out")
    statement = read_instruction(folder)
    verifier = manifest.verifier
    crosses = (
        manifest.artifacts or verifier.collect or PRE_ARTIFACTS in present or "/logs/artifacts" in statement
    )
    if verifier.separate and not crosses:
        log.warning("%s: has a separate verifier but no artifacts, so the agent's work may go unseen", folder)
    return {
        "task_dir": folder.resolve(),
        "manifest": manifest,
        "present": present,
        "builds_tests": builds_tests,
        "is_about_the_runner": _is_about_the_runner(statement, folder, nodes),
        "pre_artifacts": tree.runnable((folder / PRE_ARTIFACTS).read_bytes())
        if PRE_ARTIFACTS in present
        else b"",
        "files_digest": tree.digest(folder, nodes),
        "problem_statement": statement,
        "docker_image": manifest.environment.docker_image,
        "cwd": manifest.environment.workdir,
    }


def _unsupported(folder: Path, manifest: Manifest) -> Iterator[str]:
    if (folder / "trajectory.json").exists():
        yield "a prior conversation (trajectory.json)"
    if not manifest.verifier.separate and manifest.agent_network != manifest.verifier_network:
        yield (
            f"a network_mode that changes within one sandbox ({manifest.agent_network} for the agent, "
            f"{manifest.verifier_network} for the verifier)"
        )


def _is_about_the_runner(statement: str, folder: Path, nodes: list[tree.Node]) -> bool:
    solution = [
        node.name for node in nodes if node.name.parts[0] == "solution" and (folder / node.name).is_file()
    ]
    small = [folder / name for name in solution if (folder / name).stat().st_size < 1 << 20]
    texts = [statement.encode(), *map(bytes, solution), *map(Path.read_bytes, small)]
    return any(map(_STEERING.search, texts))


def _has_verifier_image(manifest: Manifest) -> bool:
    return bool(manifest.verifier.environment and manifest.verifier.environment.docker_image)


def _builds_tests(folder: Path, manifest: Manifest) -> bool:
    has_recipe = any((folder / "tests" / name).is_file() for name in _RECIPES)
    return manifest.verifier.separate and has_recipe and not _has_verifier_image(manifest)
