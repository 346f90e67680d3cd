"""The contenders: the files that each needs for a workload, and the command that starts it."""

import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

HERE = Path(__file__).parent
MIMOAGENT = str(Path(sys.executable).with_name("mimoagent"))
IMAGE = "testbed/debian"
GRADED = {
    "files": {"a.txt": "a\n"},
    "test_files": {"check.sh": "test -f a.txt"},
    "test_command": "sh check.sh",
}


@dataclass(frozen=True)
class Workload:
    rollouts: int
    steps: int
    at_once: int
    sandbox: Literal["local", "docker", "bubblewrap", "none"] = "local"
    delay: float = 0
    """Seconds that each model call takes."""
    leaves_process: bool = False
    """Whether the first step starts a process that runs until somebody ends it."""
    edits: bool = False
    """Whether the first step changes a file, so that there is a patch."""
    held: bool = False
    """Whether the model holds each rollout's last call until all have made theirs."""


@dataclass(frozen=True)
class Entry:
    """One run of one contender."""

    workload: Workload
    url: str
    socket: Path
    """The scripted model listens here too, for a container that has no network."""
    directory: Path
    peers: Path

    def arguments(self) -> list[str]:
        """What each script takes first: the model's address, an image or nothing, and two counts."""
        image = IMAGE if self.workload.sandbox == "docker" else ""
        return [self.url, image, str(self.workload.rollouts), str(self.workload.at_once)]


@dataclass(frozen=True)
class Contender:
    prepare: Callable[[Entry], list[str]]
    peer: str | None = None
    """The name of its virtual environment, unless it runs in ours."""
    results: str | None = None
    """The file in which it leaves a line for each rollout, with a `reward` and any `error`."""
    grades: bool = False
    style: str = "plain"
    """How the scripted model must answer it."""


def write_rows(directory: Path, count: int, **fields: object) -> None:
    with (directory / "rows.jsonl").open("w") as file:
        for number in range(count):
            row = {"instance_id": f"task-{number}", "problem_statement": f"rollout-{number}", **fields}
            file.write(json.dumps(row) + "\n")


def _mimoagent(entry: Entry, *, graded: bool) -> list[str]:
    workload = entry.workload
    config = {
        "agent": {"type": "default", "step_limit": workload.steps + 1},
        "environment": {"environment_class": workload.sandbox},
        "model": {"model_name": "scripted", "base_url": entry.url, "api_key": "a-dummy-key-to-be-masked"},
    }
    if workload.sandbox in ("docker", "bubblewrap"):
        config["environment"] |= {"image": IMAGE, "block_network": True}
    if workload.sandbox == "bubblewrap":
        config["environment"] |= {"image": f"docker-daemon:{IMAGE}", "store": str(entry.peers / "store")}
    if workload.sandbox == "none":
        for name in ("canned_tool.py", "script.py"):
            shutil.copy(HERE / name, entry.directory)
        config["agent"]["tools"] = ["canned_tool.CannedTool"]
        if graded:
            config["rewards"] = [{"function": "regex", "config": {"pattern": "Done"}}]
    (entry.directory / "config.yaml").write_text(json.dumps(config))
    write_rows(entry.directory, workload.rollouts, **(GRADED if graded and "rewards" not in config else {}))
    # No more sandboxes than the others have, so none starts ahead.
    at_once = [f"--workers={workload.at_once}", f"--max-sandboxes={workload.at_once}"]
    return [MIMOAGENT, "-c", "config.yaml", "--dataset", "rows.jsonl", "-o", "run", *at_once]


def _on_bubblewrap(entry: Entry) -> list[str]:
    return _mimoagent(replace(entry, workload=replace(entry.workload, sandbox="bubblewrap")), graded=True)


def _earlier(entry: Entry, *, graded: bool) -> list[str]:
    _, *arguments = _mimoagent(entry, graded=graded)
    return [str(entry.peers / "earlier/bin/mimoagent"), *arguments]


def _floor(entry: Entry) -> list[str]:
    script = "floor_without_sandbox.py" if entry.workload.sandbox == "none" else "floor.py"
    return [sys.executable, str(HERE / script), *entry.arguments()]


def _peer(entry: Entry, peer: str) -> list[str]:
    script = HERE / f"with_{peer.replace('-', '_')}.py"
    return [str(entry.peers / peer / "bin/python"), str(script), *entry.arguments()]


def _verifiers(entry: Entry, loop: str) -> list[str]:
    write_rows(entry.directory, entry.workload.rollouts, **GRADED)
    return [*_peer(entry, "verifiers"), loop]


def _harbor(entry: Entry, loop: str) -> list[str]:
    if entry.workload.sandbox != "docker":
        sys.exit("Harbor has no sandbox without a container")
    # Docker looks for its plug-ins in the home directory, and the contender has an empty one.
    own = Path.home() / ".docker/cli-plugins/docker-compose"
    if compose := own if own.exists() else shutil.which("docker-compose"):
        (entry.directory / ".docker/cli-plugins").mkdir(parents=True)
        (entry.directory / ".docker/cli-plugins/docker-compose").symlink_to(compose)
    write_rows(entry.directory, entry.workload.rollouts, **GRADED)
    return [*_peer(entry, "harbor"), loop, str(entry.socket)]


_ours = partial(Contender, results="run/results.jsonl")
_grader = partial(Contender, results="rewards.jsonl", grades=True)
CONTENDERS = {
    "mimoagent": _ours(partial(_mimoagent, graded=False)),
    "mimoagent, graded": _ours(partial(_mimoagent, graded=True), grades=True),
    "bubblewrap, graded": _ours(_on_bubblewrap, grades=True),
    "earlier": _ours(partial(_earlier, graded=False), "earlier"),
    "earlier, graded": _ours(partial(_earlier, graded=True), "earlier", grades=True),
    "floor": Contender(_floor),
    "mini-swe-agent": Contender(partial(_peer, peer="mini-swe-agent"), "mini-swe-agent", style="submit"),
    "inspect": Contender(partial(_peer, peer="inspect"), "inspect"),
    "harbor": _grader(partial(_harbor, loop="outside"), "harbor"),
    "harbor, bare loop": _grader(partial(_harbor, loop="bare"), "harbor"),
    "verifiers": _grader(partial(_verifiers, loop="own"), "verifiers", style="stream"),
    "verifiers, bare loop": _grader(partial(_verifiers, loop="bare"), "verifiers"),
}
