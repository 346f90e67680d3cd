"""Rollouts for a training loop: tasks come in while it runs, and groups go out as they complete."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mimoagent.rollout.config import holds_callers_objects
from mimoagent.rollout.unit import Profile
from mimoagent.runner.api import ConfigSource, load_configs
from mimoagent.runner.options import RunOptions, require_at_least
from mimoagent.runner.pool.groups import Group
from mimoagent.runner.pool.interface import Pool
from mimoagent.runner.pool.site import LocalSite

__all__ = ["Group", "RolloutPool"]


class RolloutPool(Pool):
    def __init__(
        self,
        config: ConfigSource,
        *,
        overrides: Mapping[str, Any] | None = None,
        workers: int = 1,
        max_starting: int | None = None,
        max_grading: int | None = None,
        max_sandboxes: int | None = None,
        retries: int = 2,
        output: str | Path | None = None,
        max_staleness: int | None = None,
        own_thread: bool | None = None,
    ) -> None:
        """With `own_thread`, rollouts go on while the caller blocks.

        That is the default, unless the config holds Python objects, which may belong to the caller's loop.
        """
        options = RunOptions(
            output=output,
            workers=workers,
            max_starting=max_starting,
            max_grading=max_grading,
            max_sandboxes=max_sandboxes,
            retries=retries,
        )
        require_at_least(0, max_staleness=max_staleness)
        [(label, loaded)] = load_configs([config], overrides, agent=True).items()
        own_thread = not holds_callers_objects(loaded) if own_thread is None else own_thread
        super().__init__(LocalSite(Profile(label, loaded), options, max_staleness, own_thread=own_thread))
