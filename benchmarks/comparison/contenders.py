"""How each contender is installed, started and measured, and the check that it did the whole work."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
MIMOAGENT = str(Path(sys.executable).with_name("mimoagent"))
PEERS = {
    "mini-swe-agent": ["mini-swe-agent==2.4.6", "litellm==1.114.2"],
    "inspect": ["inspect-ai==0.3.298", "openai"],
}
# Neither peer may wait for a download or print a banner.
QUIET = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "MSWEA_SILENT_STARTUP": "1"}
GRADED = {
    "files": {"a.txt": "a\n"},
    "test_files": {"check.sh": "test -f a.txt"},
    "test_command": "sh check.sh",
}

Calls = dict[str, list[dict[str, float]]]


@dataclass(frozen=True)
class Workload:
    rollouts: int
    steps: int
    at_once: int
    image: str = ""
    delay: float = 0


@dataclass(frozen=True)
class Measurement:
    began: float
    seconds: float
    megabytes: float
    """The peak of its largest process."""
    calls: Calls
    finished: bool


def install_peer(name: str, peers: Path) -> None:
    subprocess.run(["uv", "venv", "-q", "--allow-existing", "-p", sys.executable, peers / name], check=True)
    install = ["uv", "pip", "install", "-q", "--compile-bytecode", "-p", peers / name]
    subprocess.run([*install, *PEERS[name]], check=True)


class Bench:
    """The scripted model, and the contenders that run against it one at a time."""

    def __init__(self, peers: Path, patience: float) -> None:
        self._peers = peers
        self._patience = patience
        self._server = subprocess.Popen([sys.executable, HERE / "model_server.py"], stdout=subprocess.PIPE)
        self._address = f"http://127.0.0.1:{int(self._server.stdout.readline())}"

    def close(self) -> None:
        self._server.kill()
        self._server.wait()

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="mimoagent-benchmark-") as directory:
            yield Path(directory)

    def run(self, contender: str, workload: Workload) -> Measurement:
        with self.scratch() as directory:
            measurement = self.measure(self.command(contender, workload, directory), directory)
            if measurement.finished:
                check_work(contender, workload, measurement.calls)
            if contender.startswith("mimoagent"):
                check_results(directory, workload, reward=1.0 if "graded" in contender else None)
            return measurement

    def command(self, contender: str, workload: Workload, directory: Path) -> list[str]:
        ending = "submit" if contender == "mini-swe-agent" else "stop"
        url = f"{self._address}/{workload.steps}/{workload.delay}/{ending}/v1"
        if contender.startswith("mimoagent"):
            return _prepare_mimoagent(url, workload, directory, graded="graded" in contender)
        arguments = [url, workload.image, str(workload.rollouts), str(workload.at_once)]
        if contender == "floor":
            return [sys.executable, str(HERE / "floor.py"), *arguments]
        script = HERE / f"with_{contender.replace('-', '_')}.py"
        return [str(self._peers / contender / "bin/python"), str(script), *arguments]

    def measure(self, command: Sequence[str], directory: Path, *, until_called: bool = False) -> Measurement:
        """Times a whole process, start-up included. It gets none of our variables but Docker's address."""
        env = {
            "PATH": os.defpath + ":/usr/local/bin",
            "HOME": str(directory),
            "TMPDIR": str(directory),
            **QUIET,
        }
        env |= {name: os.environ[name] for name in ("DOCKER_HOST",) if name in os.environ}
        with (directory / "output.txt").open("wb") as log:
            began = time.time()
            process = subprocess.Popen(command, cwd=directory, env=env, stdout=log, stderr=log)
            timer = threading.Timer(self._patience, process.kill)
            timer.start()
            if until_called:
                urllib.request.urlopen(f"{self._address}/called", timeout=self._patience).close()
                process.kill()
            _, process.returncode, usage = os.wait4(process.pid, 0)
            seconds = time.time() - began
            timer.cancel()
        finished = seconds < self._patience
        if finished and process.returncode and not until_called:
            sys.exit(f"{command[:2]} failed:\n{(directory / 'output.txt').read_text()[-3000:]}")
        with urllib.request.urlopen(f"{self._address}/report") as report:
            return Measurement(began, seconds, usage.ru_maxrss / 1024, json.load(report), finished)


def check_work(contender: str, workload: Workload, calls: Calls) -> None:
    """Each rollout made every call once, and its last request held every step's whole output."""
    whole = [
        history
        for history in calls.values()
        if len(history) == workload.steps + 1 and history[-1].get("outputs") == workload.steps
    ]
    if not len(whole) == len(calls) == workload.rollouts:
        sys.exit(f"{contender} did the whole work in {len(whole)} of {workload.rollouts} rollouts")


def check_results(directory: Path, workload: Workload, reward: float | None) -> None:
    results = [json.loads(line) for line in (directory / "run/results.jsonl").read_text().splitlines()]
    if [(result.get("error"), result["reward"]) for result in results] != [
        (None, reward)
    ] * workload.rollouts:
        sys.exit(f"mimoagent's results are not all {reward}: {results[0]}")


def write_rows(directory: Path, count: int, **fields: object) -> None:
    with (directory / "rows.jsonl").open("w") as file:
        for number in range(count):
            row = {"instance_id": f"task-{number}", "problem_statement": f"rollout-{number}", **fields}
            file.write(json.dumps(row) + "\n")


def _prepare_mimoagent(url: str, workload: Workload, directory: Path, *, graded: bool) -> list[str]:
    docker = {"environment_class": "docker", "image": workload.image, "block_network": True}
    config = {
        "agent": {"type": "default", "step_limit": workload.steps + 1},
        "environment": docker if workload.image else {"environment_class": "local"},
        "model": {"model_name": "scripted", "base_url": url, "api_key": "a-dummy-key-to-be-masked"},
    }
    (directory / "config.yaml").write_text(json.dumps(config))
    write_rows(directory, workload.rollouts, **(GRADED if graded else {}))
    # No more sandboxes than the others have, so none starts ahead.
    at_once = [f"--workers={workload.at_once}", f"--max-sandboxes={workload.at_once}"]
    return [MIMOAGENT, "-c", "config.yaml", "--dataset", "rows.jsonl", "-o", "run", *at_once]
