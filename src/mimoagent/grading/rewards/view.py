"""A rollout as reward functions and hooks see it."""

import asyncio
import copy
import inspect
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

from mimoagent.environments.base import Environment
from mimoagent.trajectory import views
from mimoagent.trajectory.messages import Message, Usage
from mimoagent.trajectory.recorder import Segment


@dataclass(frozen=True, kw_only=True)
class Rollout:
    """A rollout as reward functions and hooks see it. Changing what it gives changes no record."""

    instance_id: str
    """The task."""
    number: int
    """Its place in its group."""
    response: str = field(default="", repr=False)
    """The agent's last word. Empty if a limit or a crash ended the agent before it had one."""
    patch: str = field(default="", repr=False)
    """All changes to the repository since the baseline."""
    stop_reason: str | None = None
    """Why the agent stopped, as in the result."""
    reward_parts: Mapping[str, float] = field(default_factory=dict)
    """For a group reward: what the other reward functions gave."""
    _row: Any = field(repr=False)
    _flags: Callable[[], frozenset[str]] = field(repr=False)
    _record: views.Segments = field(repr=False)
    _sandbox: Callable[[], Environment] = field(repr=False)
    _loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop, repr=False)
    _thread: threading.Thread = field(default_factory=threading.current_thread, repr=False)

    @cached_property
    def row(self) -> Any:
        """The task's row, with its reference. Read a field as `row.answer` or as `row["answer"]`."""
        return copy.deepcopy(self._row)

    @cached_property
    def flags(self) -> frozenset[str]:
        """Those known before the tests run. A group reward also sees those of grading."""
        return self._flags()

    @cached_property
    def messages(self) -> list[Message]:
        """The policy's main conversation, with each message once however often it was compacted."""
        return copy.deepcopy(views.main_conversation(self._record))

    @cached_property
    def segments(self) -> dict[str, Segment]:
        """Every conversation, those of subagents and side calls too."""
        return copy.deepcopy(dict(self._record))

    @cached_property
    def usage(self) -> Usage:
        """The policy's tokens over all its calls."""
        return sum((Usage(**call["usage"]) for call in views.model_calls(self._record)), Usage())

    @cached_property
    def steps(self) -> int:
        """The number of the policy's model calls."""
        return sum(1 for _ in views.model_calls(self._record))

    @property
    def environment(self) -> Environment:
        """The sandbox as the agent left it. In a function that is not async, its methods are not either."""
        if threading.current_thread() is self._thread:
            return self._sandbox()
        return cast(Environment, _Blocking(self._sandbox(), self._loop))


class _Blocking:
    """Carries calls from a thread over to the event loop that owns the sandbox."""

    def __init__(self, environment: Environment, loop: asyncio.AbstractEventLoop) -> None:
        self._environment, self._loop = environment, loop

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._environment, name)
        if not inspect.iscoroutinefunction(found):
            return found

        def call(*args: Any, **kwargs: Any) -> Any:
            return asyncio.run_coroutine_threadsafe(found(*args, **kwargs), self._loop).result()

        return call
