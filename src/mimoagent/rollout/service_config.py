"""The block `service:`, which only `mimoagent serve` reads."""

from pathlib import Path

from pydantic import Field

from mimoagent.config.block import Block


class ServiceConfig(Block):
    """What a client's requests may do on the service's host. By default they may do none of it."""

    allowed_types: list[str] = Field(default_factory=list)
    """The dotted paths and entry points that a row may give as its `dataset_type`."""
    allowed_paths: list[Path] = Field(default_factory=list)
    """A row's `task_dir`, its `routing.kubeconfig`, and its `cwd` on `local` must lie in one of these."""
    allowed_sampling: list[str] = Field(default_factory=list)
    """The keys that `sampling` may hold beside the usual ones."""
