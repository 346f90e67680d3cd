"""Which rollouts share their set-up, and for how long a snapshot has to stay."""

import asyncio
import functools
import logging
from collections.abc import Callable, Hashable, Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, TypeVar

from mimoagent.datasets.base import Dataset
from mimoagent.datasets.shared_set_up import Outlook, Recipe, SharedSetUp
from mimoagent.environments.base import Environment
from mimoagent.rollout.config import grading_config
from mimoagent.rollout.unit import Profile, Unit

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(slots=True)
class _Group:
    unfinished: set[str] = field(default_factory=set)
    set_ups: dict[Hashable, SharedSetUp[Any]] = field(default_factory=dict)


class SharedSetUps:
    def __init__(self) -> None:
        self._groups: dict[Hashable, _Group] = {}
        self._outlooks: dict[tuple[Profile, Hashable], Outlook] = {}
        self._shares = functools.cache(_shares)

    def expect(self, units: Iterable[Unit]) -> None:
        """A group's snapshots stay until all of these have ended. A unit may be named twice."""
        for unit in units:
            if self._shares(unit.profile) and unit.suffix:
                self._groups.setdefault(_key(unit), _Group()).unfinished.add(unit.id)

    def end(self, units: Iterable[Unit]) -> list[SharedSetUp[Any]]:
        """Gives the set-ups that are now to be closed."""
        over: list[SharedSetUp[Any]] = []
        for unit in units:
            if group := self._groups.get(key := _key(unit)):
                group.unfinished.discard(unit.id)
                if not group.unfinished:
                    over += self._groups.pop(key).set_ups.values()
        return over

    async def follow(
        self,
        unit: Unit,
        dataset: Dataset,
        starved: Callable[[], float],
        kind: Hashable,
        recipe: Recipe[T],
        held: AsyncExitStack,
    ) -> tuple[Environment, T]:
        """As `Recipe.follow`, for one kind of set-up that the rollout of `dataset` needs."""
        group = self._groups.get(_key(unit))
        if group is None or not dataset.shares_set_up:
            return await recipe.follow(held)
        if kind not in group.set_ups:
            looks_costly = dataset._leak_prevention != "none" or bool(dataset.row.get("setup_command"))
            first_guess = Outlook(looks_costly, bool(dataset.config.share_set_up), starved)
            outlook = self._outlooks.setdefault((unit.profile, kind), first_guess)
            group.set_ups[kind] = SharedSetUp(group.unfinished, outlook)
        shared: SharedSetUp[T] = group.set_ups[kind]
        return await shared.follow(recipe, held, unit.id)

    async def close(self) -> None:
        """For the groups that a run has left unfinished."""
        groups, self._groups = self._groups.values(), {}
        await asyncio.gather(*(each.close() for group in groups for each in group.set_ups.values()))


def _key(unit: Unit) -> Hashable:
    """Each request of a pool is a group of its own, since a `setup_command` may draw a new task each time."""
    return unit.profile, unit.task.id, unit.request


def _shares(profile: Profile) -> bool:
    config = profile.config
    wanted, is_able = grading_config(config).share_set_up, profile.backend.snapshot_seconds is not None
    if wanted and not is_able:
        backend = config.environment.environment_class
        log.warning("environment.share_set_up has no effect, since %s takes no snapshots", backend)
    # `validate` repeats a task to find out whether it is flaky, and its set-up may be what is.
    is_validation = profile.replay and profile.replay.kind in ("reference", "untouched")
    return is_able and wanted is not False and not is_validation
