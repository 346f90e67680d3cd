"""The `bubblewrap` backend: an image's layers under namespaces of their own, with no daemon and no root."""

from mimoagent.environments.bubblewrap.config import BubblewrapConfig
from mimoagent.environments.bubblewrap.environment import BubblewrapEnvironment

__all__ = ["BubblewrapConfig", "BubblewrapEnvironment"]
