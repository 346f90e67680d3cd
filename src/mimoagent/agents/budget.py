"""A rollout's limits on steps, tokens and time. All of its agents draw on one budget."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from mimoagent.errors import LimitExceededError
from mimoagent.models.base import Reply


class Budget:
    """A limit of 0 is no limit."""

    def __init__(self, steps: int = 0, tokens: int = 0, seconds: float = 0) -> None:
        self.steps = 0
        self.tokens = 0
        self._max_steps, self._max_tokens, self._max_seconds = steps, tokens, seconds
        self._deadline = time.monotonic() + seconds
        self._timer: asyncio.Timeout | None = None
        self._calls_in_flight = 0
        self._pauses = 0

    @asynccontextmanager
    async def enforced(self) -> AsyncIterator[None]:
        """Starts the clock, and cancels whatever the agent is doing when the time is up."""
        self._deadline = time.monotonic() + self._max_seconds
        try:
            async with asyncio.timeout(self._max_seconds or None) as self._timer:
                yield
        except TimeoutError:
            if self._timer and self._timer.expired():
                raise self._out_of_time() from None
            raise
        finally:
            self._timer = None

    @contextmanager
    def model_call(self) -> Iterator[None]:
        """Refuses the call if a limit is reached.

        The time limit does not cut a call short: only its end tells whether the model was slow, which is
        the agent's time, or the endpoint was failing, which is not.
        """
        if 0 < self._max_steps <= self.steps + self._calls_in_flight:
            raise LimitExceededError(
                f"Reached the limit of {self._max_steps} steps.", stop_reason="step_limit"
            )
        if 0 < self._max_tokens <= self.tokens:
            raise LimitExceededError(
                f"Reached the limit of {self._max_tokens} tokens.", stop_reason="token_limit"
            )
        if self._max_seconds and time.monotonic() >= self._deadline:
            raise self._out_of_time()
        self._calls_in_flight += 1
        self._set_timer()
        try:
            yield
        finally:
            self._calls_in_flight -= 1
            self._set_timer()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stops the clock while it is another's turn, such as the simulated user's."""
        started = time.monotonic()
        self._pauses += 1
        self._set_timer()
        try:
            yield
        finally:
            self._pauses -= 1
            self._deadline += time.monotonic() - started
            self._set_timer()

    def charge(self, reply: Reply) -> None:
        self.steps += 1
        self.tokens += reply.usage.total_tokens
        self._deadline += reply.waited

    def _set_timer(self) -> None:
        if self._max_seconds and self._timer and not self._timer.expired():
            due = asyncio.get_running_loop().time() + self._deadline - time.monotonic()
            self._timer.reschedule(None if self._calls_in_flight or self._pauses else due)

    def _out_of_time(self) -> LimitExceededError:
        return LimitExceededError(f"Reached the limit of {self._max_seconds:g} s.", stop_reason="time_limit")
