"""The sums behind `pool.stats()`. They take the same room however long a pool runs."""

from collections import Counter, defaultdict

from mimoagent.runner.pool.groups import Group


class Tally:
    def __init__(self) -> None:
        self.counts = Counter[str]()
        self._sums = defaultdict[str, float](float)
        self._terms = Counter[str]()

    def add(self, group: Group) -> None:
        self.counts["groups/finished"] += 1
        for result, queued in zip(group.results, group.queued, strict=True):
            self.counts["rollouts/finished"] += 1
            self.counts["tokens/sampled"] += result.tokens.get("output_tokens", 0)
            if result.error:
                self.counts[f"errors/{result.error_cause}"] += 1
                continue
            means = {f"seconds/{name}": value for name, value in result.seconds.items()}
            means |= {"seconds/queued": queued, "steps": result.steps}
            if result.reward is not None:
                means |= {f"reward_parts/{name}": value for name, value in result.reward_parts.items()}
                means |= {"reward": result.reward, "pass_rate": float(bool(result.passed))}
            for name, value in means.items():
                self._sums[name] += value
                self._terms[name] += 1

    def figures(self) -> dict[str, float]:
        means = {name: total / self._terms[name] for name, total in self._sums.items()}
        return {"groups/finished": 0, "rollouts/finished": 0, **self.counts, **means}
