"""A rollout's limits on steps, tokens and time. All of its agents draw on one budget."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from mimoagent import clock
from mimoagent.errors import LimitExceededError
from mimoagent.models.base import Reply

_SHORTEST_WAIT = 0.05
"""A clock may stand still just before the deadline, and looking at it must not become a busy loop."""


class Budget:
    """The steps, tokens and time that a rollout may use. A limit of 0 is no limit."""

    def __init__(
        self, steps: int = 0, tokens: int = 0, seconds: float = 0, time: Callable[[], float] = clock.now
    ) -> None:
        self._time = time
        self.steps = 0
        self.tokens = 0
        self._max_steps, self._max_tokens, self._max_seconds = steps, tokens, seconds
        self._deadline: float | None = None
        self._limit: asyncio.Timeout | None = None
        self._next_check: asyncio.TimerHandle | None = None
        self._calls_in_flight = 0
        self._pauses = 0
        self._paused_at = 0.0
        self._seconds_paused = 0.0

    def now(self) -> float:
        """The agent's own clock, which stands still during a pause."""
        return (self._paused_at if self._pauses else self._time()) - self._seconds_paused

    @asynccontextmanager
    async def enforced(self) -> AsyncIterator[None]:
        """Starts the clock, and cancels whatever the agent is doing when the time is up."""
        self._deadline = self.now() + self._max_seconds
        try:
            async with asyncio.timeout(None) as self._limit:
                self._check_time()
                yield
        except TimeoutError:
            if self._limit and self._limit.expired():
                raise self._out_of_time() from None
            raise
        finally:
            self._limit = None
            self._check_time()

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
        if self._max_seconds and self._seconds_left() <= 0:
            raise self._out_of_time()
        self._calls_in_flight += 1
        self._check_time()
        try:
            yield
        finally:
            self._calls_in_flight -= 1
            self._check_time()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stops the clock while it is another's turn, such as the simulated user's. Pauses may overlap."""
        if not self._pauses:
            self._paused_at = self._time()
        self._pauses += 1
        self._check_time()
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self._seconds_paused += self._time() - self._paused_at
            self._check_time()

    def charge(self, reply: Reply) -> None:
        self.steps += 1
        self.tokens += sum(sampled.usage.total_tokens for sampled in (*reply.discarded, reply))
        if self._deadline is not None:
            self._deadline += reply.waited

    def _seconds_left(self) -> float:
        return self._max_seconds if self._deadline is None else self._deadline - self.now()

    def _check_time(self) -> None:
        """Cancels the agent if its time is up, and otherwise looks again when it should be."""
        if self._next_check:
            self._next_check.cancel()
        if not self._max_seconds or self._limit is None or self._limit.expired():
            return
        loop, left = asyncio.get_running_loop(), self._seconds_left()
        may_cancel = not (self._calls_in_flight or self._pauses)
        self._limit.reschedule(loop.time() if may_cancel and left <= 0 else None)
        if may_cancel and left > 0:
            self._next_check = loop.call_later(max(left, _SHORTEST_WAIT), self._check_time)

    def _out_of_time(self) -> LimitExceededError:
        return LimitExceededError(f"Reached the limit of {self._max_seconds:g} s.", stop_reason="time_limit")
