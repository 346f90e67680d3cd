"""The processor time that a group spends on set-up, with snapshots and without.

    python benchmarks/group_set_up.py -c example_configs/swe_docker.yaml --dataset ROWS --filter ID

The rollouts run one at a time, and each applies the row's reference patch and has to pass. Counted is all
that it takes to get a ready sandbox for the agent and for the verifier, and to save and remove snapshots. The
time is the whole machine's, so that the engine's is in it: run this on Linux, with nothing else at work.
"Beyond the start" leaves out what the engine needs to start as many sandboxes from the image.
"""

import argparse
import functools
import json
import os
import shlex
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

from mimoagent import load_config, load_tasks, run_rollouts
from mimoagent.datasets.shared_set_up import SharedSetUp
from mimoagent.rollout.config import backend_for
from mimoagent.rollout.shared_set_ups import SharedSetUps
from mimoagent.testing import Call, ScriptedModel


def busy_seconds() -> float:
    user, nice, system, _idle, _waiting, *interrupts = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + sum(interrupts)) / os.sysconf("SC_CLK_TCK")


def metered(owner: type, method: str, spent: Counter):
    original = getattr(owner, method)

    @functools.wraps(original)
    async def measure(*args, **kwargs):
        before = busy_seconds()
        try:
            return await original(*args, **kwargs)
        finally:
            spent[method] += busy_seconds() - before

    return mock.patch.object(owner, method, measure)


def measure(config, task, rollouts: int) -> tuple[float, float]:
    """The seconds of all set-up, and of the starts among them."""
    spent = Counter()
    with (
        metered(SharedSetUps, "follow", spent),
        metered(SharedSetUp, "close", spent),
        metered(backend_for(config), "start", spent),
    ):
        results = run_rollouts(config, [task], num_rollouts=rollouts)
    if failed := [result for result in results if not result.passed]:
        sys.exit(f"{failed[0]} did not pass: {failed[0].error}")
    return spent["follow"] + spent["close"], spent["start"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-c", "--config", required=True, help="its `environment` block is used")
    parser.add_argument("--override-config", type=json.loads, default={})
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--filter", default="", help="the first row that matches is used")
    parser.add_argument("--rollouts", type=int, default=8)
    arguments = parser.parse_args()
    task = load_tasks(arguments.dataset, filter=arguments.filter)[0]
    given = load_config(arguments.config, arguments.override_config, agent=False)
    block = given.environment.model_dump(exclude_unset=True)
    solve = Call("bash", {"command": f"printf %s {shlex.quote(task.row.patch)} | git apply"})
    with ScriptedModel([solve]) as model:
        alone, shared = (
            load_config({"environment": block | {"share_set_up": choice}, "model": model.config()})
            for choice in (False, None)
        )
        measure(alone, task, 1)  # This pulls the image, and fills the machine's caches.
        without, starts = measure(alone, task, arguments.rollouts)
        with_snapshots, _ = measure(shared, task, arguments.rollouts)
    print(f"{task.id} on {given.environment.environment_class}, {arguments.rollouts} rollouts")
    print(f"{'processor seconds':18} {'without':>8} {'snapshots':>10} {'share':>6}")
    for name, less in (("all of set-up", 0), ("beyond the start", starts)):
        before, after = without - less, with_snapshots - less
        print(f"{name:18} {before:8.1f} {after:10.1f} {after / before:6.2f}")


if __name__ == "__main__":
    main()
