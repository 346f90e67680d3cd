"""The block `service:`, which only `mimoagent serve` reads."""

from pathlib import Path

from pydantic import Field

from mimoagent.config.block import Block


class ServiceConfig(Block):
    """What a client's requests may do on the service's host. By default they may do none of it."""

    allowed_types: list[str] = Field(default_factory=list)
    """The dotted paths and entry points that a row may give as its `dataset_type`. Any other is refused
    before it is imported."""
    allowed_paths: list[Path] = Field(default_factory=list)
    """A row's `task_dir`, its `routing.kubeconfig`, its image if that is a file, and its `cwd` on `local`
    must be absolute, and lie in one of these once links are followed."""
    allowed_sampling: list[str] = Field(default_factory=list)
    """More keys that a request's `sampling` and its `extra_body` may hold. The usual sampling settings,
    `stop`, `reasoning_effort` and the limits on tokens are always allowed."""
