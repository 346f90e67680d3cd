"""The `local` backend: commands run on the host, with no isolation."""

from mimoagent.environments.local.environment import LocalConfig, LocalEnvironment

__all__ = ["LocalConfig", "LocalEnvironment"]
