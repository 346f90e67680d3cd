"""The keys that the backends share."""

from collections.abc import Mapping

from pydantic import Field, PositiveFloat, field_validator

from mimoagent.config.block import Block
from mimoagent.config.sizes import Size
from mimoagent.environments.commands import VARIABLE_NAME
from mimoagent.environments.spec import SandboxSpec


def check_variables(env: Mapping[str, str]) -> None:
    for name, value in env.items():
        if not VARIABLE_NAME.fullmatch(name):
            raise ValueError(f"{name!r} is not a name that a shell can give a variable")
        if "\0" in value:
            raise ValueError(f"the variable {name} holds a NUL byte")


class EnvironmentConfig(Block):
    environment_class: str = "kubernetes"
    """A backend, an entry point of `mimoagent.environments`, or the dotted path of a class."""
    timeout: PositiveFloat = 30
    """Seconds for a command that names no timeout."""
    cwd: str | None = None
    """The working directory, which is created if it is missing. By default it is `/` in a container on this
    machine, `/testbed` on a remote backend, and a temporary directory on `local`."""
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    """Variables of every command."""
    image: str | None = None
    """The image of tasks that name none. `local` ignores it."""
    image_prefix: str | None = None
    """A registry or mirror. It is joined to each image with `/`, unless the image starts with it."""
    max_snapshot_size: Size = "2Gi"
    """A sandbox that has changed more of its image than this is not saved."""

    @field_validator("env")
    @classmethod
    def _check_env(cls, env: dict[str, str]) -> dict[str, str]:
        check_variables(env)
        return env

    def image_for(self, spec: SandboxSpec) -> str | None:
        """The task's image or else the config's, under `image_prefix`."""
        image, prefix = spec.image or self.image, (self.image_prefix or "").rstrip("/")
        return f"{prefix}/{image}" if image and prefix and not image.startswith(f"{prefix}/") else image


class SandboxedConfig(EnvironmentConfig):
    """The keys of every backend that keeps commands away from the host."""

    forward_env: list[str] = Field(default_factory=list)
    """Host variables to pass on if they are set. `env` wins over them, and one that holds a model's key is
    never passed on."""
    block_network: bool = False
    """Gives the sandbox no network. Pulls and builds still have one."""

    @field_validator("forward_env")
    @classmethod
    def _check_forward_env(cls, names: list[str]) -> list[str]:
        check_variables(dict.fromkeys(names, ""))
        return names
