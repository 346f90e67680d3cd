"""A whole config: the agent, its model, the sandbox with its grading keys, the rewards and the hooks."""

import functools
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, cast

from pydantic import (
    BaseModel,
    Field,
    SerializeAsAny,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)

from mimoagent import registry
from mimoagent.agents.base import AnyAgentConfig
from mimoagent.agents.user import UserConfig
from mimoagent.config import files
from mimoagent.config.block import Block, parse_block, plugin_block
from mimoagent.config.secrets import MIN_SECRET_LENGTH, mask_fields
from mimoagent.datasets.config import GradingConfig
from mimoagent.environments.base import Environment, EnvironmentConfig
from mimoagent.grading.rewards.config import TASK, Rewards
from mimoagent.models.base import AnyModelConfig, ModelConfig
from mimoagent.rollout.hooks import HookEntry
from mimoagent.rollout.service_config import ServiceConfig

AGENT_BLOCKS = ("agent", "model", "user_agent")
DEFAULT_BACKEND = "kubernetes"
_SETTING = re.compile(r"(?!.*(api|secret|access|auth))\w*(key|token)", re.I)
_KEY_VARIABLES = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY")
# How a model is reached or billed does not change what it says, so these may differ when a run is resumed.
_CONNECTION_KEYS = {
    "prices",
    *("api_key", "api_key_pool", "base_url", "api_base", "timeout", "max_retries"),
    *("outage_timeout", "stall_timeout", "max_tries", "retry_wait", "max_retry_wait", "max_reply_bytes"),
}


@functools.cache
def with_grading_keys(backend: type[Environment]) -> type[BaseModel]:
    """`environment:` holds the keys of two layers that do not know each other."""
    return create_model(backend.Config.__name__, __base__=(backend.Config, GradingConfig))


class Config(Block):
    """Each block is a dict with the keys of a config file. A class may stand wherever a name does."""

    use_dataset_env: bool = True
    """With false, the agent gets each row's statement in `environment.image`, with no set-up and no tests."""
    agent: AnyAgentConfig = Field(default_factory=dict, validate_default=True)
    """The agent's type, tools, prompts and limits."""
    environment: Annotated[
        SerializeAsAny[EnvironmentConfig],
        plugin_block("environment", "environment_class", DEFAULT_BACKEND, with_grading_keys),
    ] = Field(default_factory=dict, validate_default=True)
    """The backend, and how tasks are set up and graded."""
    model: AnyModelConfig | None = None
    """The policy's protocol, endpoint and sampling settings. Only grading saved work needs none."""
    user_agent: UserConfig | None = None
    """A simulated user, who writes the later turns."""
    rewards: Rewards = Field(default=[TASK], validate_default=True)
    """The functions whose weighted sum is the reward. `task` is the task's own tests and judge."""
    hooks: list[HookEntry] = Field(default_factory=list)
    """Classes of your own that are told of each phase, reply and result."""
    service: ServiceConfig = Field(default_factory=ServiceConfig)
    """What the clients of `mimoagent serve` may ask for."""

    @model_validator(mode="after")
    def _check_judge_is_used(self) -> Self:
        if grading_config(self).judge_agent and not any(entry.is_task for entry in self.rewards):
            raise ValueError(
                f"environment.judge_agent is part of the reward `{TASK}`, which `rewards` leaves out"
            )
        return self

    @field_validator("model", mode="before")
    @classmethod
    def _in_the_agents_protocol(cls, block: Any, info: ValidationInfo) -> Any:
        if isinstance(block, Mapping) and not block.get("protocol") and "agent" in info.data:
            return {**block, "protocol": info.data["agent"].default_protocol()}
        return block


def load_config(
    source: str | Path | Mapping[str, Any], overrides: Mapping[str, Any] | None = None, *, agent: bool = True
) -> Config:
    """Reads a YAML file or a dict, merges `overrides` in, expands `${VAR}` and validates the result.

    With `agent=False` the blocks that only a rollout needs are left out, so their variables need not be set.
    """
    if isinstance(source, Mapping):
        name, data = "config", dict(source)
    else:
        path = files.find_config(source)
        name, data = str(path), files.read_config(path)
    data = files.merge(data, overrides or {})
    if agent:
        data["model"] = data.get("model") or {}
    else:
        data = {key: block for key, block in data.items() if key not in AGENT_BLOCKS}
    return parse_block(Config, files.expand(data, name), name)


def as_data(config: Config) -> dict[str, Any]:
    """The keys that were set, in a form that loads again, with Python objects in place of their names."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(plain, value))
        return value.plugin if isinstance(value, registry.Given) else value

    return {key: plain(block) for key, block in config.model_dump(exclude_unset=True).items()}


def grading_config(config: Config) -> GradingConfig:
    return cast(GradingConfig, config.environment)


def backend_for(config: Config) -> type[Environment]:
    return cast(type[Environment], registry.resolve("environment", config.environment.environment_class))


def holds_callers_objects(config: Config) -> bool:
    """Whether an agent, tool, model, engine or backend in it was given as a Python object."""

    def holds(value: Any) -> bool:
        if isinstance(value, BaseModel | list):
            return any(map(holds, value if isinstance(value, list) else dict(value).values()))
        return isinstance(value, registry.Given) or callable(value)

    return holds([config.agent, config.environment, config.model, config.user_agent])


def model_keys(config: Config) -> frozenset[str]:
    """The keys of every model in `config`, and those that this process holds without using them."""
    keys = {key for model in models_in(config) for key in model.api_keys()}
    return frozenset(filter(None, keys | {os.environ.get(name, "") for name in _KEY_VARIABLES}))


def passed_variables(config: Config) -> list[str]:
    """The names of the host's variables that may reach a sandbox."""
    return [*getattr(config.environment, "forward_env", []), *grading_config(config).task_env_allowlist]


def secrets(config: Config) -> set[str]:
    found = set(model_keys(config))
    mask_fields([_as_given(config), {name: os.environ.get(name) for name in passed_variables(config)}], found)
    return found


def masked(config: Config) -> dict[str, Any]:
    """The keys that were set, in a form that may be saved."""
    data: dict[str, Any] = mask_fields(given := _as_given(config), set())
    # A reward's short `answer_key` or `stop_token` is a setting, which resume and regrade need to know.
    for saved, entry in zip(data.get("rewards", ()), given.get("rewards", ()), strict=True):
        for name, value in entry.get("config", {}).items():
            if isinstance(value, str) and len(value) < MIN_SECRET_LENGTH and _SETTING.fullmatch(name):
                saved["config"][name] = value
    return data


def behaviour(config: Config) -> dict[str, Any]:
    """The settings that can change a result, by dotted key."""
    return {
        ".".join(path): value
        for path, value in _leaves(masked(config))
        if path[0] not in ("hooks", "service")
        and not ("model" in path and _CONNECTION_KEYS.intersection(path[path.index("model") :]))
    }


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _as_given(config: Config) -> dict[str, Any]:
    data = config.model_dump(mode="json", exclude_unset=True, fallback=repr)
    if config.model:  # The model's name is always saved, since it may have come from a variable.
        data["model"]["model_name"] = config.model.model_name
    return data


def models_in(block: BaseModel) -> Iterator[ModelConfig]:
    for _, value in block:
        if isinstance(value, ModelConfig):
            yield value
        elif isinstance(value, BaseModel):
            yield from models_in(value)


def _leaves(data: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in data.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, (*path, key))
        else:
            yield (*path, key), value
