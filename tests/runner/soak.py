"""A run whose model fails a fifth of its calls, and which is killed again and again.

It must end with each result once and right, grow in memory by little more than its results, and leave
nothing behind. It needs Linux.

    python -m tests.runner.soak none 100000 --kills 20
    python -m tests.runner.soak bubblewrap 5000 --kills 20
"""

import argparse
import json
import os
import random
import re
import subprocess
import tempfile
import time
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path

from mimoagent.testing import Call, Fault, ScriptedModel
from tests.support.daemonless import bubblewrap_block
from tests.support.engines import RUN_ARGS, docker_block
from tests.support.runs import COMMAND, LOCAL, SOLVE, arguments, containers_with, read_json, task, wait_until

FAULTS = [Fault.status(429), Fault.status(500), Fault.status(503), Fault.cut(), Fault.malformed()]
SHARE_OF_FAULTS = 0.2
SECONDS_WITHOUT_A_RESULT = 300
# A run keeps each result, which takes about 2 kB. The rest is for what Python's allocator holds back.
KILOBYTES_PER_RESULT, SPARE_KILOBYTES = 3, 15_000


def reward_of(number):
    return float(number % 3 > 0)


class Conversations:
    """Two turns with no sandbox. The last reply is right if it is the task's own number."""

    messages = 4

    def config(self, backend, folder, mark):
        return {
            "agent": {"tools": []},
            "environment": {"environment_class": "none"},
            "rewards": ["exact_match"],
        }

    def row(self, number):
        return {"instance_id": f"t{number}", "queries": [f"Solve t{number}.", "Well?"], "answer": str(number)}

    def replies(self, number):
        return [f"mine is {number}", str(number) if reward_of(number) else "wrong"]


class Repairs:
    """Two commands in a sandbox, of which the first leaves a process running, and then a test."""

    messages = 7

    def config(self, backend, folder, mark):
        if backend == "docker":
            block = docker_block(image="testbed/debian", run_args=[*RUN_ARGS, "--label", f"soak={mark}"])
        elif backend == "bubblewrap":
            block = bubblewrap_block(image="testbed/debian", store=str(folder / "store"))
        else:
            block = LOCAL
        return {"environment": block | {"env": {"SOAK": mark}}}

    def row(self, number):
        return task(f"t{number}")

    def replies(self, number):
        first = Call("bash", {"command": f"sleep 900 >/dev/null 2>&1 & echo mine is {number} > mine"})
        return [first, SOLVE if reward_of(number) else Call("bash", {"command": "echo 41 > answer"}), "Done."]


class Runs:
    """The same command, started many times."""

    def __init__(self, folder, flags, mark):
        self.results = folder / "out/results.jsonl"
        self.samples = []
        """For each start, pairs of the results so far and the kilobytes of memory."""
        self._log, self._flags = folder / "log", flags
        self._env = os.environ | {"TMPDIR": str(folder / "tmp"), "SOAK": mark}

    def whole_lines(self):
        data = self.results.read_bytes() if self.results.exists() else b""
        return data[: data.rfind(b"\n") + 1]

    def run(self, until, pause=0.0):
        """Kills it `pause` seconds after it has `until` results. With `until` None it has to end well."""
        before = self.whole_lines()
        with self._log.open("w") as log:
            process = subprocess.Popen([*COMMAND, *self._flags], stdout=log, stderr=log, env=self._env)
        try:
            self._watch(process, before, until)
            time.sleep(pause)
        finally:
            process.kill()
            process.wait()
        expected = (0,) if until is None else (0, -9)
        assert process.returncode in expected, self._log.read_text()[-3000:]
        assert self.whole_lines().startswith(before), "an earlier result was changed"
        return process.returncode

    def _watch(self, process, before, until):
        done, read, latest = before.count(b"\n"), len(before), time.monotonic()
        self.samples.append([])
        while process.poll() is None and (until is None or done < until):
            time.sleep(0.05)
            assert time.monotonic() - latest < SECONDS_WITHOUT_A_RESULT, "the run stands still"
            with suppress(FileNotFoundError), self.results.open("rb") as file:
                file.seek(read)
                new = file.read()
                if end := new.rfind(b"\n") + 1:
                    done, read, latest = done + new.count(b"\n"), read + end, time.monotonic()
                    if memory := re.search(
                        r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()
                    ):
                        self.samples[-1].append((done, int(memory[1])))


def soak(folder, backend, rollouts, kills, workers):
    work, mark = Conversations() if backend == "none" else Repairs(), uuid.uuid4().hex
    chance, calls, started = random.Random(7), Counter(), time.monotonic()

    def script(request):
        calls["all"] += 1
        if chance.random() < SHARE_OF_FAULTS:
            calls["failed"] += 1
            return chance.choice(FAULTS)
        return work.replies(int(re.findall(r"Solve t(\d+)", str(request.messages))[0]))[request.turn]

    (folder / "tmp").mkdir()
    with ScriptedModel(script, keep_requests=False) as model:
        # At this share of faults, one call in ten million would fail the usual ten tries.
        config = work.config(backend, folder, mark) | {"model": model.config(max_tries=20)}
        flags = [*arguments(folder, config, map(work.row, range(rollouts))), f"--workers={workers}"]
        runs, moments = Runs(folder, flags, mark), random.Random(11)
        counts = sorted(moments.sample(range(1, rollouts * 9 // 10 - workers), kills))
        endings = [runs.run(count, pause=moments.random() / 4) for count in counts]
        runs.run(None)
    check_results(folder / "out", work, rollouts)
    check_nothing_is_left(folder, backend, mark)
    return {
        "rollouts": rollouts,
        "kills": endings.count(-9),
        "calls": calls,
        "memory": checked_memory(runs.samples),
        "seconds": round(time.monotonic() - started),
    }


def check_results(output, work, rollouts):
    with (output / "results.jsonl").open() as file:
        saved = sorted((int(line["instance_id"][1:]), line["reward"]) for line in map(json.loads, file))
    assert saved == [(number, reward_of(number)) for number in range(rollouts)]
    for number, reward in saved:
        trajectory = read_json(output / f"t{number}/traj.json")
        messages = trajectory["trajs"]["main"]["messages"]
        assert (trajectory["info"]["reward"], len(messages)) == (reward, work.messages), number
        assert re.findall(r"mine is (\d+)", json.dumps(messages)) == [str(number)]
        if isinstance(work, Repairs):
            patch = read_json(output / f"t{number}/reward_extra_info.json")["model_patch"]
            assert f"+mine is {number}\n" in patch


def check_nothing_is_left(folder, backend, mark):
    def left():
        containers = containers_with(f"soak={mark}") if backend == "docker" else []
        return [*processes_with(mark), *containers, *folder.glob("tmp/*"), *folder.glob("store/scratch/*")]

    with suppress(AssertionError):
        wait_until(lambda: not left(), 60)
    unfinished = [*folder.glob("out/.staging"), *folder.glob("out/**/.*.partial")]
    assert not (found := left() + unfinished), f"{len(found)} things are left, such as {found[:5]}"


def processes_with(mark):
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):  # The process has ended since it was listed.
            if f"SOAK={mark}".encode() in path.read_bytes():
                yield path.parent


def checked_memory(samples):
    """Growth is taken from the longest of the starts, without the quarter in which it warms up."""
    longest = max(samples, key=len)
    (first, before), (last, after) = longest[len(longest) // 4], longest[-1]
    report = {
        "most_megabytes": max(kilobytes for start in samples for _, kilobytes in start) // 1024,
        "grew_kilobytes": after - before,
        "over_results": last - first,
    }
    assert after - before <= KILOBYTES_PER_RESULT * (last - first) + SPARE_KILOBYTES, report
    return report


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("backend", choices=["none", "local", "bubblewrap", "docker"])
    parser.add_argument("rollouts", type=int)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--workers", type=int, help="by default 64 with no sandbox, and 6 with one")
    given = parser.parse_args()
    workers = given.workers or (64 if given.backend == "none" else 6)
    if not 0 <= given.kills < given.rollouts * 9 // 10 - workers:
        parser.error("there are too few rollouts for so many kills and workers")
    with tempfile.TemporaryDirectory(prefix="mimoagent-soak-") as folder:
        Path(folder).chmod(
            0o755
        )  # The root of a bubblewrap sandbox is another user, who must reach the store.
        print(json.dumps(soak(Path(folder), given.backend, given.rollouts, given.kills, workers)), flush=True)


if __name__ == "__main__":
    main()
