"""The sums behind `pool.stats()`. They take the same room however long a pool runs."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable

from mimoagent.runner.scheduler import Finished


class Tally:
    """It is written on the pool's thread and read on the trainer's."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts = Counter[str]()
        self._sums = defaultdict[str, float](float)
        self._terms = Counter[str]()

    def add(self, rollouts: Iterable[Finished]) -> None:
        with self._lock:
            self._counts["groups/finished"] += 1
            for rollout in rollouts:
                result = rollout.result
                self._counts["rollouts/finished"] += 1
                self._counts["tokens/sampled"] += result.tokens.get("output_tokens", 0)
                if result.error:
                    self._counts[f"errors/{result.error_cause}"] += 1
                    continue
                means = {f"seconds/{name}": value for name, value in result.seconds.items()}
                means |= {"seconds/queued": rollout.queued, "steps": result.steps}
                if result.reward is not None:
                    means |= {f"reward_parts/{name}": value for name, value in result.reward_parts.items()}
                    means |= {"reward": result.reward, "pass_rate": float(bool(result.passed))}
                for name, value in means.items():
                    self._sums[name] += value
                    self._terms[name] += 1

    def figures(self, *, reset: bool) -> dict[str, float]:
        with self._lock:
            means = {name: total / self._terms[name] for name, total in self._sums.items()}
            figures = {"groups/finished": 0, "rollouts/finished": 0, **self._counts, **means}
            if reset:
                for sums in (self._counts, self._sums, self._terms):
                    sums.clear()
        return figures
