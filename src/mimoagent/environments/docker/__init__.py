"""The `docker` backend: a container per sandbox, driven through the `docker` client."""

from mimoagent.environments.docker.config import DockerConfig
from mimoagent.environments.docker.environment import DockerEnvironment

__all__ = ["DockerConfig", "DockerEnvironment"]
