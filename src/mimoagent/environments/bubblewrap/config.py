"""The keys of the `bubblewrap` backend."""

from pydantic import PositiveInt

from mimoagent.environments.daemonless.config import DaemonlessConfig
from mimoagent.environments.limits import Cpus, Memory


class BubblewrapConfig(DaemonlessConfig):
    environment_class: str = "bubblewrap"
    cpu_limit: Cpus | None = None
    """Processors for each sandbox, such as 2 or `500m`, unless the task names its own. It needs a cgroup."""
    memory_limit: Memory | None = None
    """Memory for each sandbox, such as `8Gi`, unless the task names its own. It needs a cgroup."""
    pids_limit: PositiveInt = 8192
    """The most processes and threads in a sandbox. It needs a cgroup."""
