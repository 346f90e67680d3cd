import json
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument

from mimoagent.errors import InputError

_TEMPLATES = Path(__file__).parents[1] / "demo" / "project"
_SCHEMA_FILE = "config.schema.json"
_FILES = {
    "config.yaml": "the agent, its model, the sandbox and the rewards",
    "tasks.jsonl": "three tasks, one on each line",
    "rewards.py": "a reward function",
    "stand_in.py": "a stand-in for a model, which needs no key and gets one task wrong",
    _SCHEMA_FILE: "lets an editor check and complete config.yaml",
}


def init(
    directory: Annotated[Path, Argument(metavar="DIR", help="Where to write it. No file is overwritten.")],
) -> None:
    """Write a small project that runs as it is: no key, no Docker."""
    import os

    from mimoagent.cli import console

    if taken := [name for name in _FILES if os.path.lexists(directory / name)]:
        raise InputError(f"{directory} already has {', '.join(taken)}. Choose another directory.")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for name in _FILES:
            content = _schema_text().encode() if name == _SCHEMA_FILE else (_TEMPLATES / name).read_bytes()
            (directory / name).write_bytes(content)
    except OSError as error:
        raise InputError(f"{directory}: cannot be written to: {error.strerror}") from None

    console.say(f"Wrote to {directory}:")
    for name, purpose in _FILES.items():
        console.say(f"  {name:20}{purpose}")
    config, tasks, output = (
        str(directory / name) for name in ("config.yaml", "tasks.jsonl", "outputs/first")
    )
    console.say("\nRun it:")
    console.say(
        f"  {console.program()} {shlex.join(['run', '-c', config, '--dataset', tasks, '-o', output])}"
    )


def schema() -> None:
    """Print the JSON Schema of a config file, for editors.

    Save it beside a config, and start that with `# yaml-language-server: $schema=config.schema.json`.
    """
    from mimoagent.cli import console

    console.say(_schema_text().rstrip())


def _schema_text() -> str:
    from mimoagent.rollout.schema import config_schema

    return json.dumps(config_schema(), indent=2) + "\n"
