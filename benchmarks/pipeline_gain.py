"""What it gains to set up and grade beside the agents, on tasks where each takes as long as the agent.

    python benchmarks/pipeline_gain.py

Every stage is a `sleep` in a `local` sandbox, so the figures show the scheduling and not the machine. The
same rollouts run with as many sandboxes as workers (nothing overlaps), with the default, and with three a
worker. "Workers busy" is the share of the run in which a worker had an agent, and so the model had work.
"""

import argparse
import sys
import time

from mimoagent import Dataset, Grade, run_rollouts
from mimoagent.testing import Call, ScriptedModel


class SlowTask(Dataset):
    async def setup(self, environment):
        await environment.execute('sleep "$STAGE_SECONDS"')

    async def grade(self, environment, new_sandbox):
        return Grade(float((await environment.execute('sleep "$STAGE_SECONDS"; test -e solved')).ok))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--rollouts", type=int, default=48)
    parser.add_argument("--seconds", type=float, default=0.5, help="of set-up, of the agent, and of grading")
    arguments = parser.parse_args()
    workers, row = (
        arguments.workers,
        {"instance_id": "t", "problem_statement": "Go.", "dataset_type": SlowTask},
    )
    environment = {"environment_class": "local", "env": {"STAGE_SECONDS": str(arguments.seconds)}}
    with ScriptedModel([Call("bash", {"command": 'sleep "$STAGE_SECONDS"; touch solved'})]) as model:
        config = {"environment": environment, "model": model.config()}
        run_rollouts(config, [row])  # loads the SDK
        print(f"{'--max-sandboxes':>15} {'seconds':>8} {'workers busy':>13} {'gain':>6}")
        inline = None
        for sandboxes in (workers, 2 * workers, 3 * workers):
            began = time.perf_counter()
            results = run_rollouts(
                config, [row], num_rollouts=arguments.rollouts, workers=workers, max_sandboxes=sandboxes
            )
            seconds = time.perf_counter() - began
            if failed := [result for result in results if not result.passed]:
                sys.exit(f"{failed[0]} did not pass: {failed[0].error}")
            inline = inline or seconds
            busy = sum(result.seconds["agent"] for result in results) / (workers * seconds)
            print(f"{sandboxes:15} {seconds:8.1f} {busy:13.0%} {inline / seconds:5.2f}x")


if __name__ == "__main__":
    main()
