"""The config keys, from the docstring under each field."""

import inspect
from collections.abc import Iterator

from pydantic import BaseModel

from mimoagent import registry
from mimoagent.agents.base import AgentConfig
from mimoagent.agents.blackbox.config import CliConfig
from mimoagent.agents.settings import NativeConfig
from mimoagent.agents.user import UserConfig
from mimoagent.config.descriptions import field_descriptions
from mimoagent.datasets.config import GradingConfig
from mimoagent.environments.base import EnvironmentConfig, SandboxedConfig
from mimoagent.environments.remote import RemoteConfig
from mimoagent.models.base import ModelConfig
from mimoagent.models.config import HttpModelConfig
from mimoagent.rollout.config import Config
from mimoagent.tools.base import ToolConfig
from reference_pages.markdown import choices_of, default_of, opening, parts, table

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


def link(title: str) -> str:
    return f"[{title[0].lower()}{title[1:]}](#{title.lower().replace(' ', '-')})"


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


def lines() -> Iterator[str]:
    yield from opening(
        "Config keys",
        "[Configuration](../configuration.md) says how files and variables are read.",
    )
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
