"""The keys of the `bubblewrap` backend."""

from typing import Literal

from pydantic import PositiveInt

from mimoagent.environments.daemonless.config import DaemonlessConfig
from mimoagent.environments.limits import Cpus, Memory


class BubblewrapConfig(DaemonlessConfig):
    environment_class: str = "bubblewrap"
    network: Literal["private", "host"] = "private"
    """Unless it is blocked. `private` needs slirp4netns, and gives each sandbox its own ports and a way out.
    With `host`, sandboxes share this machine's ports and can reach its loopback and each other's servers."""
    cpu_limit: Cpus | None = None
    """Processors for each sandbox, such as 2 or `500m`, unless the task names its own. It needs a cgroup."""
    memory_limit: Memory | None = None
    """Memory for each sandbox, such as `8Gi`, unless the task names its own. It needs a cgroup."""
    pids_limit: PositiveInt = 8192
    """The most processes and threads in a sandbox. It needs a cgroup."""
