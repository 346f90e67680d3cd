"""The `modal` backend: a Modal Sandbox per sandbox. The SDK is imported only when the service is needed."""

from mimoagent.environments.modal.config import ModalConfig
from mimoagent.environments.modal.environment import ModalEnvironment

__all__ = ["ModalConfig", "ModalEnvironment"]
