"""Writes docs/reference/ from the docstrings under config fields and the help texts of the commands."""

import inspect
import json
import os
import typing
from collections.abc import Iterable, Iterator, Mapping
from enum import EnumMeta
from pathlib import Path
from typing import Any, Literal
from unittest import mock

import typer
import yaml
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from mimoagent import registry
from mimoagent.agents.base import AgentConfig
from mimoagent.agents.blackbox.config import CliConfig
from mimoagent.agents.settings import NativeConfig
from mimoagent.agents.user import UserConfig
from mimoagent.cli import app
from mimoagent.config.descriptions import field_descriptions
from mimoagent.datasets.config import GradingConfig
from mimoagent.environments.base import EnvironmentConfig, SandboxedConfig
from mimoagent.environments.remote import RemoteConfig
from mimoagent.models.base import ModelConfig
from mimoagent.models.config import HttpModelConfig
from mimoagent.rollout.config import Config
from mimoagent.tools.base import ToolConfig

FOLDER = Path(__file__).resolve().parents[1] / "docs/reference"
NOTICE = "`scripts/reference.py` writes this page from the code. Change the code, and run it again."
LONGEST_DEFAULT = 90
Block = type[BaseModel]

# Each kind of plug-in has a heading, the key that chooses it, and the classes that hold its shared keys.
KINDS: dict[registry.Kind, tuple[str, str, dict[Block, str]]] = {
    "agent": (
        "Agents",
        "type",
        {AgentConfig: "Every agent", NativeConfig: "Native agents", CliConfig: "Coding CLIs"},
    ),
    "tool": ("Tools", "tool", {ToolConfig: "Every tool"}),
    "model": ("Models", "protocol", {ModelConfig: "Every model", HttpModelConfig: "Endpoints"}),
    "environment": (
        "Environments",
        "environment_class",
        {
            EnvironmentConfig: "Every backend",
            SandboxedConfig: "Isolated backends",
            RemoteConfig: "Remote backends",
            GradingConfig: "Set-up and grading on any backend",
        },
    ),
    "reward": ("Built-in rewards", "function", {}),
}
SHARED = {block: title for _, _, shared in KINDS.values() for block, title in shared.items()}


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> list[str]:
    """The lines of a Markdown table, or none if it has no rows."""
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in [header, *rows]]
    return [lines[0], "|---" * lines[0].count(" |") + "|", *lines[1:], ""] if lines[1:] else []


def link(title: str) -> str:
    return f"[{title[0].lower()}{title[1:]}](#{title.lower().replace(' ', '-')})"


def parts(annotation: Any) -> Iterator[Any]:
    """A type and all the types inside it."""
    yield annotation
    for argument in typing.get_args(annotation):
        yield from parts(argument)


def choices_of(annotation: Any) -> str:
    """A sentence that lists the words that a type allows, if it allows only some."""
    choices: list[Any] = []
    for part in parts(annotation):
        if typing.get_origin(part) is Literal:
            choices += [choice for choice in typing.get_args(part) if isinstance(choice, str)]
        elif isinstance(part, EnumMeta):
            choices += [choice.value for choice in part]
    return f" Choices: {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""


def default_of(field: FieldInfo, missing: str) -> str:
    if field.is_required():
        return missing
    with mock.patch.dict(os.environ, clear=True):  # Some defaults come from variables.
        value = field.get_default(call_default_factory=True, validated_data={})
    if isinstance(value, BaseModel) or value in (None, "", [], {}):
        return ""
    plain = json.loads(json.dumps(value, default=str))
    text = yaml.safe_dump(plain, default_flow_style=True, width=10_000).removesuffix("...\n").strip()
    is_long = len(text) > LONGEST_DEFAULT or "\n" in text or "{{" in text
    return "built in" if is_long else f"`{text.removesuffix('.0') if isinstance(value, float) else text}`"


def rows_of(block: Block) -> dict[str, tuple[str, str, str]]:
    described = field_descriptions(block)
    missing = "each type's own" if block in SHARED else "required"
    rows = {}
    for key, field in block.model_fields.items():
        meaning = described.get(key, "") + choices_of(field.annotation)
        rows[key] = (f"`{key}`", default_of(field, missing), meaning.strip())
    return rows


def section(title: str, block: Block, *, chooser: str = "") -> Iterator[str]:
    """The keys of `block`, less those that it inherits unchanged from a class with a section of its own."""
    bases = [base for base in SHARED if issubclass(block, base) and (base is not block or chooser)]
    inherited = {key: row for base in bases for key, row in rows_of(base).items()}
    rows = [row for key, row in rows_of(block).items() if key != chooser and row != inherited.get(key)]
    yield from (f"### {title}", "")
    if bases:
        yield from (f"It also has the keys of: {', '.join(link(SHARED[base]) for base in bases)}.", "")
    yield from table(("Key", "Default", "Meaning"), rows)


def nested_sections(block: Block, path: str, seen: set[Block]) -> Iterator[str]:
    """A section for each block inside `block` that has none yet."""
    for key, field in block.model_fields.items():
        for inner in parts(field.annotation):
            if inspect.isclass(inner) and issubclass(inner, BaseModel) and inner not in seen:
                seen.add(inner)
                yield from section(f"`{path}{key}`", inner)
                yield from nested_sections(inner, f"{path}{key}.", seen)


def plugin_configs(kind: registry.Kind) -> dict[str, Block]:
    plugins = {name: registry.resolve(kind, name) for name in registry.built_in_names(kind)}
    return {name: getattr(plugin, "Config", plugin) for name, plugin in plugins.items()}


def keys_page() -> Iterator[str]:
    yield from ("# Config keys", "", NOTICE, "")
    yield from ("[Configuration](../configuration.md) says how files, variables and overrides are read.", "")
    yield from ("## The file", "", *table(("Key", "Default", "Meaning"), rows_of(Config).values()))
    seen = {*SHARED, UserConfig}
    yield from nested_sections(Config, "", seen)
    for kind, (heading, chooser, shared) in KINDS.items():
        yield from (f"## {heading}", "")
        configs = plugin_configs(kind)
        for block, title in shared.items():
            yield from section(title, block)
        for name, block in configs.items():
            if kind != "tool" or block is not ToolConfig:
                yield from section(f"`{chooser}: {name}`", block, chooser=chooser)
        for block in [*shared, *configs.values()]:
            yield from nested_sections(block, f"{kind}.", seen)
    yield from ("## The simulated user", "", *section("`user_agent`", UserConfig))


def flag_row(flag: Any) -> tuple[str, str, str]:
    is_option = flag.param_type_name == "option"
    names = [*flag.opts, *flag.secondary_opts] if is_option else [flag.metavar or flag.name.upper()]
    if is_option and flag.metavar:
        names[-1] += f" {flag.metavar}"
    is_unset = flag.default in (None, "", ()) or isinstance(flag.default, bool)
    default = "required" if flag.required else "" if is_unset else f"`{flag.default}`"
    meaning = (flag.help or "") + choices_of(flag.type_descriptor.annotation)
    return ", ".join(f"`{name}`" for name in names), default, meaning.strip()


def commands_page() -> Iterator[str]:
    commands: Mapping[str, Any] = typer.main.get_command(app).commands
    yield from ("# Commands", "", NOTICE, "", "`mimoagent -c ...` is short for `mimoagent run -c ...`.", "")
    of_run = [flag_row(flag) for flag in commands["run"].params]
    for name, command in commands.items():
        yield from (f"## `mimoagent {name}`", "")
        for paragraph in inspect.cleandoc(command.help).split("\n\n"):
            yield from (" ".join(paragraph.split()), "")
        rows = {flag.opts[-1]: flag_row(flag) for flag in command.params if not flag.hidden}
        shared = [flag for flag, row in rows.items() if row in of_run and name != "run"]
        yield from table(("Flag", "Default", "Meaning"), (rows[flag] for flag in rows if flag not in shared))
        if shared:
            yield from (f"As for [`run`](#mimoagent-run): {', '.join(f'`{flag}`' for flag in shared)}.", "")


def pages() -> dict[Path, str]:
    return {FOLDER / "keys.md": "\n".join(keys_page()), FOLDER / "commands.md": "\n".join(commands_page())}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
