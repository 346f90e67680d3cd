"""The keys of the `docker` backend, and the `docker run` options that follow from them."""

import os
from collections.abc import Sequence

from pydantic import Field, NonNegativeFloat, PositiveFloat

from mimoagent.config.sizes import Size, size_in_bytes
from mimoagent.environments.base import SandboxedConfig
from mimoagent.environments.limits import CPU_PERIOD, Cpus, Memory, cpu_quota, memory_bytes
from mimoagent.environments.spec import SandboxSpec

PIDS_LIMIT = 8192
"""Without it, one fork bomb would break every sandbox on the machine."""


class DockerConfig(SandboxedConfig):
    environment_class: str = "docker"
    executable: str = Field(default_factory=lambda: os.environ.get("MIMOAGENT_DOCKER_EXECUTABLE") or "docker")
    """The client, such as `podman`. By default it is `$MIMOAGENT_DOCKER_EXECUTABLE`, if that is set."""
    run_args: list[str] = Field(default_factory=list)
    """More arguments for `docker run`. `--pull` and `--platform` apply to our pulls too."""
    build_args: list[str] = Field(default_factory=list)
    """More arguments for `docker build`, such as `[--network, host]`."""
    cpu_limit: Cpus | None = None
    """The most cores, as in `2` or `500m`."""
    memory_limit: Memory | None = None
    """The most memory, as in `512m` or `8Gi`, with no swap on top."""
    pull_timeout: PositiveFloat = 3600
    """Seconds for one pull."""
    outage_timeout: NonNegativeFloat = 600
    """Seconds to wait for an engine that has stopped answering, or for a registry's rate limit to lift. Then
    the run stops."""
    min_free_disk: Size = "10Gi"
    """With less free space before a pull, idle images that this process pulled are removed, the least
    recently used first. It needs an engine on this machine."""
    allow_compose_host_access: bool = False
    """Lets a task's Compose file use what can reach this machine, such as `privileged` or a host's path."""

    @property
    def min_free_bytes(self) -> int:
        return size_in_bytes(self.min_free_disk)

    @property
    def names_gpus(self) -> bool:
        """Whether `run_args` says which GPUs a sandbox gets."""
        return bool(self.run_option("--gpus")) or any(
            "gpu=" in each for each in _split(self.run_args, ["--device"])[0]
        )

    def run_option(self, name: str) -> str | None:
        """The value that `run_args` gives an option."""
        values = _split(self.run_args, [name])[0]
        return values[-1] if values else None

    def other_run_args(self, names: Sequence[str]) -> list[str]:
        """`run_args` without those options and their values."""
        return _split(self.run_args, names)[1]

    def run_options(self, spec: SandboxSpec) -> list[str]:
        """`run_args`, with the network policy and the limits in place of what would contradict them."""
        options = list(self.run_args)

        def override(names: Sequence[str], *ours: str) -> None:
            options[:] = [*_split(options, names)[1], *ours]

        if self.run_option("--ipc") is None:
            # Browsers and data loaders crash in the engine's 64 MiB. Only what is used takes memory.
            options.insert(0, "--shm-size=1g")
        # Set-up may have written the name into a file. Who shares a namespace cannot choose one.
        shares = self.run_option("--uts") or ":" in "".join(_split(options, ["--network", "--net"])[0])
        if spec.snapshot and spec.snapshot.hostname and not shares:
            options.insert(0, f"--hostname={spec.snapshot.hostname}")
        if self.block_network or spec.block_network:
            override(["--network", "--net"], "--network=none")
        if spec.gpus and not self.names_gpus:
            options.append(f"--gpus={spec.gpus}")
        if cpus := spec.cpus or self.cpu_limit:
            override(["--cpus"], f"--cpu-period={CPU_PERIOD}", f"--cpu-quota={cpu_quota(cpus)}")
        if memory := memory_bytes(spec, self.memory_limit):
            override([], f"--memory={memory}", f"--memory-swap={memory}")
        return options


def _split(arguments: Sequence[str], names: Sequence[str]) -> tuple[list[str], list[str]]:
    """The values of the options called `names`, and all other arguments."""
    values, others = [], []
    rest = iter(arguments)
    for argument in rest:
        name, equals, value = argument.partition("=")
        if name in names:
            values.append(value if equals else next(rest, ""))
        else:
            others.append(argument)
    return values, others
