"""Rollouts whose right rewards are known, on a machine that is disturbed in every way at once.

Most go through a run, and the others through the pool of a trainer whose steps block the run's event loop.
Meanwhile the runner is stopped, the processor is loaded, and the sandboxes' disk is filled and freed.
Then the same command resumes in peace. It needs root, for a small disk in a mount namespace of its own.

    python -m tests.rollout.soak [ROLLOUTS [SEED [local|bubblewrap|docker ...]]]

With several backends, it also fails if any rollout's verdict differs between them.
"""

import asyncio
import itertools
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import msgspec

from mimoagent import RolloutPool, run_rollouts_async
from mimoagent.testing import Call, ScriptedModel
from tests.rollout.soak_backends import BACKENDS
from tests.support.disks import on_small_disk

TESTS_LIMIT, COMMAND_LIMIT, STANDSTILL = 1, 4, 4.5
RESUMES, ROLLOUTS_PER_ROUND = 5, 60
# A second grading leaves these flags. Which rollouts need one depends on the moment of a disturbance.
GRADED_AGAIN = {"graded_twice", "graded_from_patch"}
# Each policy has its command, its right reward, and its share of the rollouts.
POLICIES = {
    "right": ("echo >> $SOAK/writing; sleep 0.3; echo 'echo 42' > draft && mv draft solution.sh", 1, 45),
    "slow": ("echo 'echo >> $SOAK/testing; sleep 0.3; echo 42' > solution.sh", 1, 20),
    "wrong": ("echo 'echo 41' > solution.sh", 0, 29),
    "wrecking": ("rm solution.sh; mv .git gone; echo nothing > .git", 0, 4),
    "endless": ("echo 'while :; do sleep 1; done' > solution.sh", 0, 1.5),
    "spinning": ("echo 'while :; do :; done' > solution.sh", 0, 0.5),
}


def plan(count, seed):
    """The ids of the tasks. Each names its policy, and every policy comes up."""
    chance = random.Random(seed)
    shares = [share for *_, share in POLICIES.values()]
    names = [*POLICIES, *chance.choices(list(POLICIES), shares, k=count - len(POLICIES))]
    chance.shuffle(names)
    return [f"{name}-{number}" for number, name in enumerate(names)]


def row(name):
    return {
        "instance_id": name,
        "problem_statement": f"Solve {name}.",
        "files": {"solution.sh": "echo 0\n"},
        "test_files": {"check.sh": "sh solution.sh > printed && grep -qx 42 printed\n"},
        "test_command": "sh check.sh",
        "verifier_timeout_sec": TESTS_LIMIT,
    }


def policy(request):
    """It works once, and undoes its work if it is told that its command was stopped."""
    if request.turn == 0:
        [name] = re.findall(r"Solve (\w+)-", request.messages[1]["content"])
        return Call("bash", {"command": POLICIES[name][0]})
    if "was stopped after" in request.messages[-1]["content"]:
        return Call("bash", {"command": "echo 'echo 0' > solution.sh"})
    return "Done."


def graded_in(folder):
    files = [path for path in (folder / "out/results.jsonl", folder / "trained.jsonl") if path.exists()]
    lines = [json.loads(line) for path in files for line in path.read_text().split("\n")[:-1]]
    return [line for line in lines if line["reward"] is not None]


def rewards_in(folder):
    """Each id with every reward that was ever given for it."""
    return {(line["instance_id"], line["reward"]) for line in graded_in(folder)}


async def runner(folder, *, blocks):
    config, names = json.loads((folder / "job.json").read_text())
    graded = {name for name, _ in rewards_in(folder)}

    async def train():
        async with RolloutPool(config, workers=2) as pool:
            for name in sorted(set(names[::5]) - graded, key=names.index):
                pool.submit(row(name))
            trained = itertools.count()
            async for group in pool.groups():
                with (folder / "trained.jsonl").open("a") as file:
                    print(msgspec.json.encode(group.results[0]).decode(), file=file)
                if blocks and next(trained) % (ROLLOUTS_PER_ROUND // 5) == 2:
                    time.sleep(STANDSTILL)
                    print("step", flush=True)

    rows = [row(name) for number, name in enumerate(names) if number % 5]
    await asyncio.gather(run_rollouts_async(config, rows, output=folder / "out", workers=8), train())


def stop(process, chance):
    process.send_signal(signal.SIGSTOP)
    time.sleep(STANDSTILL)
    process.send_signal(signal.SIGCONT)


def load(process, chance):
    spin = ["timeout", str(chance.uniform(1, 2)), "sh", "-c", "while :; do :; done"]
    for spinner in [subprocess.Popen(spin, start_new_session=True) for _ in range(6 * os.cpu_count())]:
        spinner.wait()


def fill(process, chance):
    until = time.monotonic() + chance.uniform(0.5, 2)
    with tempfile.TemporaryFile(buffering=0) as ballast:
        while time.monotonic() < until:
            with suppress(OSError):
                while ballast.write(bytes(1 << 20)):
                    pass
            time.sleep(0.005)


def soak(folder, count, seed, environment, moments):
    names, disturbances = plan(count, seed), Counter()

    def start(role):
        argv = [sys.executable, "-m", __spec__.name, role, folder]
        with (folder / "log").open("a") as log:
            return subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=log, text=True)

    def disturb(process, how):
        chance = random.Random(f"{seed} {how.__name__}")
        kind = "writing" if how is fill else "testing"
        # All kinds share their rounds, so that they often overlap.
        for mark in range(0, count, ROLLOUTS_PER_ROUND):
            while len(rewards_in(folder)) < mark:
                if process.poll() is not None:
                    return
                time.sleep(0.5)
            time.sleep(chance.uniform(0, STANDSTILL) if mark else 0)
            # Each begins just as a right solution is written or tested, when it can do the most harm.
            before = moments(kind)
            while moments(kind) <= before and process.poll() is None:
                time.sleep(0.01)
            how(process, chance)
            disturbances[how.__name__] += 1

    with ScriptedModel(policy, keep_requests=False) as model:
        config = {
            "agent": {"tools": [{"tool": "bash", "config": {"timeout": COMMAND_LIMIT}}]},
            "environment": environment,
            "model": model.config(),
        }
        (folder / "job.json").write_text(json.dumps([config, names]))
        process = start("train")
        threads = [threading.Thread(target=disturb, args=[process, how]) for how in (stop, load, fill)]
        for thread in threads:
            thread.start()
        disturbances["step"] = process.communicate()[0].count("step")
        for thread in threads:
            thread.join()
        given, statuses = rewards_in(folder), [process.returncode]
        missing_at_first = count - len(given)
        # One resume is enough on a quiet machine. Beside other work, an endless loop may be left open again.
        while len(given) < count and len(statuses) <= RESUMES:
            (process := start("resume")).communicate()
            given |= rewards_in(folder)
            statuses.append(process.returncode)
    if any(statuses):
        print((folder / "log").read_text()[-3000:], file=sys.stderr)
    return {
        "policies": Counter(name.partition("-")[0] for name in names),
        "disturbances": disturbances,
        "statuses": statuses,
        "missing_at_first": missing_at_first,
        "tried_again": sum(line["attempts"] > 1 for line in graded_in(folder)),
        "wrong": sorted(name for name, reward in given if reward != POLICIES[name.partition("-")[0]][1]),
        "missing": sorted(set(names) - {name for name, _ in given}),
    }


def verdict_of(line):
    flags = sorted(set(line["flags"]) - GRADED_AGAIN)
    return [line["reward"], line["exit_status"], line["stop_reason"], line["steps"], flags]


def soak_on_small_disk(count, seed, backend):
    """The exit status, and each rollout's verdict."""
    with tempfile.TemporaryDirectory() as folder:
        argv = [sys.executable, "-m", __spec__.name, "inside", folder, count, seed, backend]
        status = subprocess.run(on_small_disk(Path(folder, "disk"), "size=32m", argv)).returncode
        lines = graded_in(Path(folder))
    return status, {line["instance_id"]: verdict_of(line) for line in lines}


def main(*words):
    match words:
        case "train" | "resume" as role, folder:
            return asyncio.run(runner(Path(folder), blocks=role == "train"))
        case "inside", folder, count, seed, backend:
            with BACKENDS[backend](Path(folder)) as (environment, moments):
                report = soak(Path(folder), int(count), int(seed), environment, moments)
            print(json.dumps({"backend": backend, **report}))
            return bool(report["wrong"] or report["missing"] or any(report["statuses"]))
    count, seed, *backends = *words, *["1000", "13", "local"][len(words) :]
    if not set(backends) <= set(BACKENDS):
        return __doc__
    statuses, results = zip(*(soak_on_small_disk(count, seed, backend) for backend in backends), strict=True)
    by_name = {name: [each.get(name) for each in results] for name in plan(int(count), int(seed))}
    different = {name: found for name, found in by_name.items() if found.count(found[0]) < len(found)}
    if len(backends) > 1:
        print(json.dumps({"same": len(by_name) - len(different), "different": different}))
    return any(statuses) or bool(different)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
