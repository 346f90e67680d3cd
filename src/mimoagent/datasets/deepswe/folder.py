"""Turns a DeepSWE task folder into a row. The converter and a folder read directly both come here."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mimoagent.config.text import read_text
from mimoagent.datasets.folders.files import MANIFEST, inside, read_instruction, table
from mimoagent.datasets.folders.manifest import Manifest, load_manifest, refuse
from mimoagent.errors import InputError


def is_deepswe(folder: Path, manifest: Mapping[str, Any]) -> bool:
    return "base_commit_hash" in table(manifest, "metadata") and (folder / "tests/test.patch").exists()


def deepswe_id(folder: Path, manifest: Mapping[str, Any]) -> Any:
    return table(manifest, "metadata").get("task_id") or folder.resolve().name


def deepswe_row(folder: Path) -> dict[str, Any]:
    manifest = load_manifest(folder)
    refuse(folder, [*manifest.unsupported(), *_only_for_harbor(manifest), *_beyond_a_row(manifest)])
    metadata = manifest.metadata
    if not manifest.environment.docker_image:
        raise InputError(f"{folder / MANIFEST}: a DeepSWE task needs environment.docker_image")
    grader, config = (_optional_text(folder, f"tests/{name}") for name in ("grader.py", "config.json"))
    verifier = manifest.verifier
    return {
        "dataset_type": "deepswe",
        "schema_version": "1.1" if grader or config else "1.0",
        "instance_id": deepswe_id(folder, {"metadata": metadata}),
        "base_commit": metadata.get("base_commit_hash", ""),
        **{key: str(metadata.get(key, "")) for key in ("ext_id", "language", "repository_url", "category")},
        "docker_image": manifest.environment.docker_image,
        "verifier_timeout_sec": verifier.timeout_sec if "timeout_sec" in verifier.model_fields_set else None,
        "problem_statement": read_instruction(folder),
        "test_sh": read_text(inside(folder, "tests/test.sh")),
        "test_patch": _patch(folder, "tests/test.patch"),
        "grader_py": grader,
        "config_json": config,
        "patch": _patch(folder, "solution/solution.patch"),
        **_conditions(manifest),
    }


def _conditions(manifest: Manifest) -> dict[str, Any]:
    """What the task says of time, resources, network, users and variables."""
    agent, verifier = manifest.environment, manifest.verifier_sandbox
    # As in DeepSWE's own runner, a verifier that says nothing has the network of `[environment]`.
    verifier_network = manifest.verifier.network_mode or verifier.stated_network or agent.stated_network
    return {
        "agent_timeout_sec": manifest.agent.timeout_sec,
        "allow_internet": manifest.agent_network == "public",
        "cpus": agent.cpus,
        "memory_mb": agent.memory_mb,
        "user": manifest.agent.user,
        "env": agent.env or None,
        "verifier_allow_internet": verifier_network != "no-network",
        "verifier_cpus": verifier.cpus,
        "verifier_memory_mb": verifier.memory_mb,
        "verifier_user": manifest.verifier.user,
        "verifier_env": {**verifier.env, **manifest.verifier.env} or None,
    }


def _only_for_harbor(manifest: Manifest) -> Iterator[str]:
    if manifest.steps:
        yield "several steps ([[steps]])"
    yield from (f"the compose service {service!r} ({key})" for service, key in manifest.sidecars())
    for name, sandbox in [
        ("environment", manifest.environment),
        ("verifier.environment", manifest.verifier.environment),
    ]:
        yield from (
            f"{name}.{key}" for key in ("gpus", "mcp_servers", "skills_dir") if getattr(sandbox, key, None)
        )


def _beyond_a_row(manifest: Manifest) -> list[str]:
    agent, verifier = manifest.environment, manifest.verifier_sandbox
    uses = {
        "a healthcheck": agent.healthcheck or verifier.healthcheck,
        "a workdir other than /app": {agent.workdir, verifier.workdir} - {None, "/app", "/app/"},
        "a verifier image of its own": verifier.docker_image not in (None, agent.docker_image),
    }
    return [f"{feature} in a DeepSWE task" for feature, used in uses.items() if used]


def _optional_text(folder: Path, name: str) -> str:
    path = inside(folder, name)
    return read_text(path) if path.exists() else ""


def _patch(folder: Path, name: str) -> str:
    """Keeps the line endings of the files that a patch changes, but not those that an editor gave it."""
    path = inside(folder, name)
    exact = read_text(path, keep_endings=True) if path.exists() else ""
    return read_text(path) if re.match(r"[^\n]*\r", exact) else exact
