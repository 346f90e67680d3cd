"""The keys that the backends with no daemon share."""

from pathlib import Path
from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat

from mimoagent import cache
from mimoagent.config.sizes import Size
from mimoagent.environments.base import SandboxedConfig


class DaemonlessConfig(SandboxedConfig):
    network: Literal["private", "host"] = "private"
    """Unless it is blocked. `private` needs slirp4netns, and gives each sandbox its own ports and a way out.
    With `host`, sandboxes share this machine's ports and can reach its loopback and each other's servers."""
    store: str | None = None
    """The directory for unpacked images and sandboxes, on a local disk. By default it is in the cache."""
    max_store_size: Size = "100Gi"
    """After a pull, images that no sandbox uses are removed, the longest unused first, down to this size."""
    min_free_disk: Size = "10Gi"
    """They are also removed while the store's disk has less than this free."""
    always_pull: bool = False
    """Each process asks once what an image's name stands for now, even if the store has the image."""
    pull_timeout: PositiveFloat = 3600
    """Seconds for downloading an image, and for unpacking each of its layers."""
    outage_timeout: NonNegativeFloat = 600
    """Seconds to wait for a registry's rate limit to lift. Then the run stops."""

    @property
    def store_path(self) -> Path:
        return Path(self.store).expanduser().absolute() if self.store else cache.directory() / "sandboxes"
