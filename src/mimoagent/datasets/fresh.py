"""Further sandboxes of a task, for its verifier, which a group sets up only once where it can."""

import dataclasses
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from mimoagent.datasets.base import Dataset, NewSandbox
from mimoagent.datasets.shared_set_up import Recipe
from mimoagent.environments.base import Environment
from mimoagent.environments.snapshots import Snapshot
from mimoagent.environments.spec import SandboxSpec
from mimoagent.grading.verifier import separate_verifier

T = TypeVar("T")
Notes = dict[str, Any]


@dataclass(frozen=True, slots=True)
class GroupSandboxes:
    """A `NewSandbox` that can also share a set-up with the other rollouts of its group."""

    new: NewSandbox
    follow: Callable[[Hashable, Recipe[Any], AsyncExitStack], Awaitable[tuple[Environment, Any]]]
    """As `Recipe.follow`, for the kind of set-up that its first argument names."""

    def __call__(self, spec: SandboxSpec) -> Environment:
        return self.new(spec)


@asynccontextmanager
async def fresh_verifier(
    new_sandbox: NewSandbox,
    spec: SandboxSpec,
    kind: Hashable,
    set_up: Callable[[Environment], Awaitable[T]],
    take_over: Callable[[T], Awaitable[None]] | None = None,
) -> AsyncIterator[tuple[Environment, T]]:
    """A `separate_verifier` after `set_up`, which may use nothing of the agent's, and what that gave.

    Only set-ups of one `kind` share a snapshot, so no agent starts from one that holds a verifier's tests.
    """

    def start(snapshot: Snapshot | None) -> AbstractAsyncContextManager[Environment]:
        return separate_verifier(new_sandbox(dataclasses.replace(spec, snapshot=snapshot)))

    recipe = Recipe(start, set_up, take_over)
    async with AsyncExitStack() as held:
        if isinstance(new_sandbox, GroupSandboxes):
            yield await new_sandbox.follow(kind, recipe, held)
        else:
            yield await recipe.follow(held)


@asynccontextmanager
async def freshly_set_up(dataset: Dataset, new_sandbox: NewSandbox) -> AsyncIterator[Environment]:
    """A `separate_verifier` in which this new instance is set up."""
    steps = partial(set_up, dataset), partial(take_over, dataset)
    async with fresh_verifier(new_sandbox, dataset.sandbox(), type(dataset), *steps) as (sandbox, _):
        yield sandbox


async def set_up(dataset: Dataset, environment: Environment) -> Notes:
    before = set(dataset.flags)
    await dataset.setup(environment)
    return notes_of(dataset) | {"flags": dataset.flags - before}


def notes_of(dataset: Dataset) -> Notes:
    """The state of an instance that has just been set up."""
    return {name: value for name, value in vars(dataset).items() if name not in dataset._untouched_by_set_up}


async def take_over(dataset: Dataset, notes: Notes) -> None:
    """Makes `dataset` what it would be after setting up the sandbox that the notes refer to."""
    if repository := notes["repository"]:
        await repository.refresh_index()
        await repository.note_time()
    dataset.flags |= notes.pop("flags")
    vars(dataset).update(notes)
