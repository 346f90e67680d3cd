"""Rollouts for a training loop: tasks come in while it runs, and groups go out as they complete."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mimoagent.rollout.config import holds_callers_objects
from mimoagent.rollout.unit import Profile
from mimoagent.runner.options import RunOptions, require_at_least
from mimoagent.runner.pool.groups import Group
from mimoagent.runner.pool.interface import Pool
from mimoagent.runner.pool.local import LocalSite
from mimoagent.runner.pool.maker import LocalMaker, Maker
from mimoagent.runner.sources import ConfigSource, load_configs

__all__ = ["Group", "RolloutPool"]


class RolloutPool(Pool):
    """Takes tasks while it runs, and gives each group as soon as it is complete.

    Use it with `async with`, from one event loop. Leaving the block cancels what still runs.
    """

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
        ray_address: str | None = None,
        num_actors: int | None = None,
        actor_num_cpus: float | None = None,
    ) -> None:
        """The options are those of `mimoagent serve`, and the limits hold over all requests.

        With `own_thread`, rollouts go on while the caller blocks. That is the default, unless the config
        holds an agent, tool, model or backend as a Python object, which may belong to the caller's loop. Turn
        it off for a reward, hook or dataset type that uses that loop's connections.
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
        self._profile = profile = Profile(label, loaded)
        new_maker: Callable[[], Maker] = functools.partial(LocalMaker, [profile], options)
        # An actor imports this package, so Ray's modules cannot be imported before it is complete.
        from mimoagent.runner.ray.cluster import Cluster
        from mimoagent.runner.ray.maker import RayMaker

        if cluster := Cluster.of(ray_address, num_actors, actor_num_cpus):
            new_maker = functools.partial(RayMaker, cluster, profile, options)
        if own_thread is None:
            own_thread = bool(cluster) or not holds_callers_objects(loaded)
        site = LocalSite(
            profile, new_maker, output=output, max_staleness=max_staleness, own_thread=own_thread
        )
        super().__init__(site)
