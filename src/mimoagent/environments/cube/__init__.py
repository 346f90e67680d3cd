"""The `cube` backend: a CubeSandbox microVM per sandbox. The SDK is imported only when it is needed."""

from mimoagent.environments.cube.config import CubeConfig
from mimoagent.environments.cube.environment import CubeEnvironment
from mimoagent.environments.snapshots import Snapshot

__all__ = ["CubeConfig", "CubeEnvironment", "Snapshot"]
