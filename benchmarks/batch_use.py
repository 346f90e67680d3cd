"""How busy `pool.batch` keeps a model's slots, beside a loop that waits for each batch.

    python benchmarks/batch_use.py

The model is a stand-in with a fixed number of slots, in which a reply only sleeps. The lengths of rollouts
are log-normal, so a few take ten times as long as most. There is no sandbox. Both loops have the same pool
and tasks, and keep every group. "Slots busy" is the share of the whole loop's time, its start included.
"""

import argparse
import asyncio
import itertools
import random
import time

from mimoagent import Model, Reply, RolloutPool, Usage

TURNS = 2


def engine(slots: int, median: float, sigma: float) -> tuple[type[Model], list[float]]:
    """The model, and a list that gets the seconds of each stay in a slot."""
    free, stays, drawn = asyncio.Semaphore(slots), [], {}

    class Sleeper(Model):
        def for_rollout(self):
            return Sleeper(self.config)

        async def query(self, messages, tools=(), options=None):
            if len(messages) == 1:
                lengths = drawn.setdefault(messages[0]["content"], random.Random(messages[0]["content"]))
                self.seconds = median * lengths.lognormvariate(0, sigma) / TURNS
            async with free:
                started = time.monotonic()
                try:
                    await asyncio.sleep(self.seconds)
                finally:
                    stays.append(time.monotonic() - started)
            return Reply({"role": "assistant", "content": "yes"}, Usage(1, 1), "stop")

    return Sleeper, stays


async def wait_for_each(pool, tasks, options):
    for task in itertools.islice(tasks, options.groups):
        pool.submit(task, num_rollouts=options.group_size)
    return [group async for group in pool.groups()]


async def batch(pool, tasks, options):
    return await pool.batch(tasks, options.groups, num_rollouts=options.group_size, keep=lambda group: True)


async def measure(name, gather, options):
    model, stays = engine(options.slots, options.median, options.sigma)
    config = {
        "agent": {"tools": [], "system_template": "", "instance_template": "{{ task }}"},
        "environment": {"environment_class": "none"},
        "model": {"protocol": model, "model_name": "sleeper"},
        "rewards": ["exact_match"],
    }
    tasks = ({"instance_id": n, "queries": [f"task {n}"] * TURNS, "answer": "yes"} for n in itertools.count())
    async with RolloutPool(config, workers=options.slots) as pool:
        started = time.monotonic()
        for step in range(options.steps):
            groups = await gather(pool, tasks, options)
            assert [group.rewards for group in groups] == [[1] * options.group_size] * options.groups
            await asyncio.sleep(options.train_seconds)
            await pool.resume(policy_version=step + 1)
    seconds = time.monotonic() - started
    print(f"{name:20} {sum(stays) / options.slots / seconds:10.1%} {seconds / options.steps:16.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--slots", type=int, default=32)
    parser.add_argument("--groups", type=int, default=16, help="in a batch")
    parser.add_argument("--group-size", type=int, default=4)
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--median", type=float, default=0.4, help="seconds of a rollout")
    parser.add_argument("--sigma", type=float, default=1.0, help="of the logarithm of its length")
    parser.add_argument("--train-seconds", type=float, default=0, help="after each batch")
    options = parser.parse_args()
    print(f"{'Loop':20} Slots busy   Seconds a step")
    for name, gather in (("waits for each batch", wait_for_each), ("pool.batch", batch)):
        asyncio.run(measure(name, gather, options))


if __name__ == "__main__":
    main()
