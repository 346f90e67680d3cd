"""The `kubernetes` backend: a pod per sandbox."""

from mimoagent.environments.kubernetes.config import KubernetesConfig
from mimoagent.environments.kubernetes.environment import KubernetesEnvironment

__all__ = ["KubernetesConfig", "KubernetesEnvironment"]
