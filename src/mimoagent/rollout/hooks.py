"""The `hooks:` of a config: the user's code, told of each phase, reply and result. It decides nothing."""

import asyncio
import copy
import inspect
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from mimoagent import registry
from mimoagent.config.block import Block, plugin_name
from mimoagent.errors import InputError
from mimoagent.grading.rewards.calling import contained
from mimoagent.grading.rewards.view import Rollout
from mimoagent.models.base import Reply
from mimoagent.store.result import Result

log = logging.getLogger(__name__)

Phase = Literal["set_up", "act", "collect", "grade"]


class Hook:
    """One instance serves a run in one process. Every method is optional, and so is this base class."""

    async def on_phase_start(self, rollout: Rollout, phase: str) -> None:
        """`phase` is `set_up`, `act`, `collect` or `grade`."""

    async def on_phase_end(self, rollout: Rollout, phase: str) -> None:
        """Also after a phase that failed."""

    async def on_reply(self, rollout: Rollout, reply: Reply) -> None:
        """After each reply of the policy or the simulated user. It uses none of the agent's time."""

    async def on_result(self, result: Result) -> None:
        """Once for each rollout, after its retries and its group's rewards."""

    async def close(self) -> None:
        """At the end of the run."""


_METHODS = [name for name in vars(Hook) if not name.startswith("_")]


class HookEntry(Block):
    refuses_unknown_keys = True
    unknown_key_hint = "a hook's own arguments go under `config:`"

    hook: Annotated[str, plugin_name("hook")]
    """An entry point of `mimoagent.hooks`, a dotted path, or in Python the class."""
    config: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the class."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        return {"hook": data} if isinstance(data, str) or callable(data) else data

    @model_validator(mode="after")
    def _check_class(self) -> Self:
        try:
            kind = registry.resolve("hook", self.hook)
            inspect.signature(kind).bind(**self.config)
        except (InputError, TypeError) as error:
            raise ValueError(f"{self.hook}: {error}") from None
        named = [name for name in dir(kind) if name.startswith("on_") or name in _METHODS]
        if isinstance(kind, type) and (not named or set(named) - set(_METHODS)):
            found = ", ".join(sorted(set(named) - set(_METHODS))) or "none of them"
            raise ValueError(f"a hook's methods are {', '.join(_METHODS)}, and {self.hook} has {found}")
        return self


class Hooks:
    def __init__(self, entries: Sequence[HookEntry] = ()) -> None:
        self._hooks = [_instance(entry) for entry in entries]
        self._reported: set[tuple[int, str]] = set()

    async def call(self, method: str, subject: Callable[[], object] | None = None, *more: object) -> None:
        """`subject` is made only if a hook is there to get it. A hook that raises costs no rollout."""
        for hook in self._hooks:
            if function := getattr(hook, method, None):
                try:
                    async with contained():
                        answer = function(subject(), *more) if subject else function()
                        if inspect.isawaitable(answer):
                            await answer
                except Exception as error:
                    level = logging.INFO if (id(hook), method) in self._reported else logging.WARNING
                    self._reported.add((id(hook), method))
                    log.log(level, "%s.%s failed: %r", type(hook).__name__, method, error, exc_info=True)

    @asynccontextmanager
    async def hearing_replies(self, view: Callable[[], Rollout]) -> AsyncIterator[Callable[[Reply], None]]:
        """Gives what tells the hooks of a reply without waiting. Leaving the block waits for them."""
        calls: list[asyncio.Task[None]] = []

        def tell(reply: Reply) -> None:
            if self._hooks:
                calls.append(asyncio.create_task(self.call("on_reply", view, copy.deepcopy(reply))))

        try:
            yield tell
        except asyncio.CancelledError:
            for call in calls:
                call.cancel()
            raise
        finally:
            if calls:
                await asyncio.wait(calls)


def _instance(entry: HookEntry) -> object:
    try:
        return registry.resolve("hook", entry.hook)(**entry.config)
    except Exception as error:
        raise InputError(f"the hook {entry.hook} cannot be made: {error!r}") from error
