"""Counts over a run's results, kept up to date while it runs."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from mimoagent.rollout.spending import Spent
from mimoagent.store.result import Result


@dataclass(frozen=True, slots=True)
class Activity:
    """What a scheduler is doing at this moment, or those of all Ray's actors."""

    running: int = 0
    phases: Mapping[str, int] = field(default_factory=dict)
    fetching: Sequence[str] = ()
    spent: Spent = field(default_factory=Spent)
    """Since it started, with the rollouts that are unfinished or were tried again."""


@dataclass
class Progress:
    """Covers the results that were kept from before too."""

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
    reward_ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The lowest and the highest, by status."""
    in_results: Spent = field(default_factory=Spent)
    """What the rollouts that are done have used, in their last attempts."""
    spent_before: Spent = field(default_factory=Spent)
    """What the results that were there at the start had used, errors too. Those to be redone are left out."""
    is_priced: bool = False
    """Whether any model has prices."""
    stopped_by: str | None = None
    """The budget that kept rollouts from starting, such as `--max-cost 5`."""
    left_to_redo: set[str] = field(default_factory=set, repr=False)
    """The units whose results `redo` or `redo_existing` has yet to replace."""
    activity: Callable[[], Activity] = field(default=Activity, repr=False)
    """It may be called from any thread."""
    _rewards: list[float] = field(default_factory=list, repr=False)
    _started: float = field(default_factory=time.monotonic, repr=False)

    @property
    def running(self) -> int:
        return self.activity().running

    @property
    def spent(self) -> Spent:
        """All that is known to have been used so far. Budgets are held against it."""
        return self.spent_before + self.activity().spent

    @property
    def tokens(self) -> int:
        return self.spent.tokens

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

    def add(self, result: Result, spent: Spent) -> None:
        self.done += 1
        self.statuses[result.exit_status] += 1
        self.graded += result.passed is not None
        self.passed += bool(result.passed)
        self.in_results += spent
        if (reward := result.reward) is not None:
            self._rewards.append(reward)
            low, high = self.reward_ranges.get(result.exit_status, (reward, reward))
            self.reward_ranges[result.exit_status] = min(low, reward), max(high, reward)
        if result.error:
            self.errors[result.error_cause or "unknown"] += 1
