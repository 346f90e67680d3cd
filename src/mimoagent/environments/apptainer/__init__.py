"""The `apptainer` backend, for clusters that allow nothing else: an instance on a copy of the image."""

from mimoagent.environments.apptainer.environment import ApptainerConfig, ApptainerEnvironment

__all__ = ["ApptainerConfig", "ApptainerEnvironment"]
