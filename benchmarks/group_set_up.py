"""The processor time that a group spends on set-up, against that without snapshots or in an earlier version.

    python benchmarks/group_set_up.py -c example_configs/swe_docker.yaml --dataset ROWS --filter ID

The rollouts run one at a time, and each applies the row's reference patch and has to pass. Counted is all
that it takes to get a ready sandbox for the agent and for the verifier, and to save and remove snapshots. The
time is the whole machine's, so that the engine's is in it: run this on Linux, with nothing else at work.
The whole group's time is shown too, so that work which has only moved out of set-up can be seen.
"""

import argparse
import functools
import json
import os
import pkgutil
import shlex
import statistics
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import mimoagent
from mimoagent.testing import Call, ScriptedModel

SET_UP = ["mimoagent.environments.base.Environment.__aenter__", "mimoagent.datasets.base.Dataset.setup"]
# An earlier version, which runs this file too, may have no snapshots.
if (Path(mimoagent.__file__).parent / "datasets/shared_set_up.py").exists():
    SET_UP += [
        "mimoagent.rollout.shared_set_ups.SharedSetUps.follow",
        "mimoagent.datasets.shared_set_up.SharedSetUp.close",
    ]


def busy_seconds() -> float:
    user, nice, system, _idle, _waiting, *interrupts = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + sum(interrupts)) / os.sysconf("SC_CLK_TCK")


class Meter:
    """Counts each moment once, however many of its blocks are open."""

    def __init__(self) -> None:
        self.seconds, self._open = 0.0, 0

    @contextmanager
    def running(self):
        if not self._open:
            self.seconds -= busy_seconds()
        self._open += 1
        try:
            yield
        finally:
            self._open -= 1
            if not self._open:
                self.seconds += busy_seconds()

    def around(self, method: str):
        original = pkgutil.resolve_name(method)

        @functools.wraps(original)
        async def metered(*args, **kwargs):
            with self.running():
                return await original(*args, **kwargs)

        return mock.patch(method, metered)


def measure(block: dict, dataset: str, pattern: str, rollouts: int) -> list[float]:
    """The seconds of a group's set-up, and of the whole group."""
    task = mimoagent.load_tasks(dataset, filter=pattern)[0]
    solve = Call("bash", {"command": f"printf %s {shlex.quote(task.row.patch)} | git apply"})
    set_up, whole = Meter(), Meter()
    with ScriptedModel([solve]) as model, ExitStack() as patches:
        config = mimoagent.load_config({"environment": block, "model": model.config()})
        mimoagent.run_rollouts(config, [task])  # This pulls the image, and fills the machine's caches.
        for method in SET_UP:
            patches.enter_context(set_up.around(method))
        with whole.running():
            results = mimoagent.run_rollouts(config, [task], num_rollouts=rollouts)
    if failed := [result for result in results if not result.passed]:
        sys.exit(f"{failed[0]} did not pass: {failed[0].error}")
    return [set_up.seconds, whole.seconds]


def measure_with(python: str, *job) -> list[float]:
    done = subprocess.run([python, __file__, "measure", json.dumps(job)], stdout=subprocess.PIPE)
    return sys.exit(done.returncode) if done.returncode else json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("-c", "--config", required=True, help="its `environment` block is used")
    add("--override-config", type=json.loads, default={})
    add("--dataset", required=True)
    add("--filter", default="", help="the first row that matches is used")
    add("--rollouts", type=int, default=8)
    add("--runs", type=int, default=1, help="the two sides take turns, and the medians are shown")
    add("--earlier", metavar="PYTHON", help="compare with the mimoagent that this interpreter has")
    arguments = parser.parse_args()
    task = mimoagent.load_tasks(arguments.dataset, filter=arguments.filter)[0]
    environment = mimoagent.load_config(arguments.config, arguments.override_config, agent=False).environment
    block = environment.model_dump(mode="json", exclude_unset=True)
    unshared = sys.executable, block | {"share_set_up": False}
    sides = [(arguments.earlier, block) if arguments.earlier else unshared, (sys.executable, block)]
    group = arguments.dataset, arguments.filter, arguments.rollouts
    runs = [[measure_with(*side, *group) for side in sides] for _ in range(arguments.runs)]
    print(f"{task.id} on {environment.environment_class}, {arguments.rollouts} rollouts")
    other = "earlier" if arguments.earlier else "without"
    print(f"{'processor seconds':18} {other:>8} {'snapshots':>10} {'share':>6}")
    for part, name in enumerate(["set-up", "the whole group"]):
        before, after = (statistics.median(run[side][part] for run in runs) for side in (0, 1))
        print(f"{name:18} {before:8.1f} {after:10.1f} {after / before:6.2f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["measure"]:
        print(json.dumps(measure(*json.loads(sys.argv[2]))))
    else:
        main()
