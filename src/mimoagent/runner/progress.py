"""Counts over a run's results, kept up to date while it runs."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from mimoagent.store.result import Result


@dataclass
class Progress:
    """Covers the results that were kept from before too, except in `tokens`."""

    total: int = 0
    resumed: int = 0
    done: int = 0
    graded: int = 0
    passed: int = 0
    statuses: Counter[str] = field(default_factory=Counter)
    errors: Counter[str] = field(default_factory=Counter)
    """By cause."""
    skipped: dict[str, int] = field(default_factory=dict)
    """The tasks that were left out as invalid, by cause."""
    latest: Result | None = None
    _rewards: list[float] = field(default_factory=list, repr=False)
    _tokens: Callable[[], int] = field(default=int, repr=False)
    _running: Callable[[], int] = field(default=int, repr=False)
    _started: float = field(default_factory=time.monotonic, repr=False)

    @property
    def running(self) -> int:
        return self._running()

    @property
    def tokens(self) -> int:
        return self._tokens()

    @property
    def mean_reward(self) -> float | None:
        return sum(self._rewards) / len(self._rewards) if self._rewards else None

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def seconds_left(self) -> float | None:
        finished = self.done - self.resumed
        return self.elapsed / finished * (self.total - self.done) if finished > 0 else None

    def follow(self, running: Callable[[], int], tokens: Callable[[], int]) -> None:
        self._running, self._tokens = running, tokens

    def add(self, result: Result) -> None:
        self.done += 1
        self.statuses[result.exit_status] += 1
        self.graded += result.passed is not None
        self.passed += bool(result.passed)
        if result.reward is not None:
            self._rewards.append(result.reward)
        if result.error:
            self.errors[result.error_cause or "unknown"] += 1
