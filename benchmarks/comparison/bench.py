"""The scripted model's process, and how one run of a contender against it is measured and checked."""

import itertools
import json
import math
import os
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from comparison.contenders import CONTENDERS, HERE, Entry, Workload
from comparison.script import BACKGROUND

# No peer may wait for a download, print a banner or report on its use.
QUIET = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "MSWEA_SILENT_STARTUP": "1", "HARBOR_TELEMETRY": "off"}

Calls = dict[str, list[dict[str, float]]]


@dataclass(frozen=True)
class Measurement:
    began: float
    seconds: float
    processor: float
    """Seconds of the process and of those that it waited for. That leaves out containers and their engine."""
    machine: float
    """Seconds that all processors were busy meanwhile, with the scripted model and anything else too."""
    megabytes: float
    """The peak of its largest process."""
    calls: Calls
    finished: bool

    @property
    def most_at_once(self) -> int:
        """The most rollouts that had made their first model call and were not past their last."""
        starts = [(history[0]["began"], 1) for history in self.calls.values()]
        ends = [(history[-1].get("answered", math.inf), -1) for history in self.calls.values()]
        return max(itertools.accumulate(change for _, change in sorted(starts + ends)), default=0)


class Bench:
    """The scripted model, and the contenders that run against it one at a time."""

    def __init__(self, peers: Path, patience: float, scale: float, *, has_earlier: bool) -> None:
        self.versions = ["mimoagent", "earlier"] if has_earlier else ["mimoagent"]
        """The contenders that are a version of mimoagent."""
        self._scale = scale
        self._peers = peers
        self._patience = patience
        self._folder = tempfile.TemporaryDirectory(prefix="mimoagent-benchmark-")
        self._socket = Path(self._folder.name, "model.sock")
        server = [sys.executable, HERE / "model_server.py", self._socket]
        self._server = subprocess.Popen(server, stdout=subprocess.PIPE)
        self._address = f"http://127.0.0.1:{int(self._server.stdout.readline())}"

    def close(self) -> None:
        self._server.kill()
        self._server.wait()
        self._folder.cleanup()

    def scaled(self, count: int) -> int:
        return max(1, round(count * self._scale))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="mimoagent-benchmark-") as directory:
            yield Path(directory)

    def run(self, name: str, workload: Workload) -> Measurement:
        with self.scratch() as directory:
            measurement = self.measure(self.command(name, workload, directory), directory)
            if measurement.finished:
                check_work(name, workload, measurement.calls)
                _check_rewards(name, workload, directory)
                if workload.leaves_process and (left := _count_background_processes()):
                    sys.exit(f"{name} left {left} background processes running")
            return measurement

    def command(self, name: str, workload: Workload, directory: Path) -> list[str]:
        contender = CONTENDERS[name]
        style = "background" if workload.leaves_process else "edit" if workload.edits else contender.style
        style = f"held-{workload.rollouts}" if workload.held else style
        url = f"{self._address}/{workload.steps}/{workload.delay}/{style}/v1"
        return contender.prepare(Entry(workload, url, self._socket, directory, self._peers))

    def measure(
        self, command: Sequence[str], directory: Path, *, until_called: bool = False, status: int = 0
    ) -> Measurement:
        """Times a whole process, start-up included. It gets none of our variables but Docker's address."""
        env = {
            "PATH": os.defpath + ":/usr/local/bin",
            "HOME": str(directory),
            "TMPDIR": str(directory),
            **QUIET,
        }
        env |= {name: os.environ[name] for name in ("DOCKER_HOST",) if name in os.environ}
        with (directory / "output.txt").open("wb") as log:
            began, busy = time.time(), _busy_seconds()
            process = subprocess.Popen(command, cwd=directory, env=env, stdout=log, stderr=log)
            timer = threading.Timer(self._patience, process.kill)
            timer.start()
            if until_called:
                urllib.request.urlopen(f"{self._address}/called", timeout=self._patience).close()
                process.kill()
            _, ending, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(ending)
            seconds, busy = time.time() - began, _busy_seconds() - busy
            timer.cancel()
        finished = seconds < self._patience
        if finished and process.returncode != status and not until_called:
            sys.exit(f"{command[:2]} failed:\n{(directory / 'output.txt').read_text()[-3000:]}")
        with urllib.request.urlopen(f"{self._address}/report") as report:
            calls = json.load(report)
        processor = usage.ru_utime + usage.ru_stime
        return Measurement(began, seconds, processor, busy, usage.ru_maxrss / 1024, calls, finished)


def check_work(name: str, workload: Workload, calls: Calls) -> None:
    """Each rollout made every call once, and its last request held every step's whole output."""
    whole = [
        history
        for history in calls.values()
        if len(history) == workload.steps + 1 and history[-1].get("outputs") == workload.steps
    ]
    if not len(whole) == len(calls) == workload.rollouts:
        sys.exit(f"{name} did the whole work in {len(whole)} of {workload.rollouts} rollouts")


def _check_rewards(name: str, workload: Workload, directory: Path) -> None:
    contender = CONTENDERS[name]
    if contender.results is None:
        return
    results = [json.loads(line) for line in (directory / contender.results).read_text().splitlines()]
    expected = 1.0 if contender.grades else None
    wrong = [result for result in results if result.get("error") or result["reward"] != expected]
    if wrong or len(results) != workload.rollouts:
        sys.exit(f"{name} has {len(results)} results, of which {len(wrong)} are not {expected}: {wrong[:1]}")


def _busy_seconds() -> float:
    user, nice, system, _idle, _waiting, *interrupts = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + sum(interrupts)) / os.sysconf("SC_CLK_TCK")


def _count_background_processes() -> int:
    count = 0
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):  # The process has ended since it was listed.
            count += path.read_bytes().split(b"\0")[:-1] == BACKGROUND.encode().split()
    return count
