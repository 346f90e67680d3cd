"""A sandbox that is the service `main` of a Compose project."""

from mimoagent.environments.docker.compose.access import check
from mimoagent.environments.docker.compose.project import Project
from mimoagent.environments.docker.compose.removal import PROJECT_NAME, owners, remove
from mimoagent.environments.docker.compose.sidecar import Sidecar

__all__ = ["PROJECT_NAME", "Project", "Sidecar", "check", "owners", "remove"]
