"""Small tasks, configs and command lines for tests of whole runs."""

import json
import subprocess
import sys
import time
from pathlib import Path

import yaml

from mimoagent.testing import Call
from tests.support.engines import ROOT

LOCAL = {"environment_class": "local"}
SOLVE = Call("bash", {"command": "echo 42 > answer"})
COMMAND = [sys.executable, "-m", "mimoagent"]
REFERENCE = "--- a/answer\n+++ b/answer\n@@ -1 +1 @@\n-0\n+42\n"


def task(instance_id="t", **fields):
    """A row that passes once the file `answer` holds 42."""
    return {
        "instance_id": instance_id,
        "problem_statement": f"Solve {instance_id}.",
        "files": {"answer": "0\n"},
        "test_files": {"check.sh": "grep -qx 42 answer\n"},
        "test_command": "sh check.sh",
        **fields,
    }


def config(model, environment=LOCAL, **agent):
    return {"agent": agent, "environment": environment, "model": model.config()}


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def arguments(folder, settings, rows, output="out"):
    """Saves a config and rows, and gives the flags that run them."""
    (folder / "config.yaml").write_text(yaml.safe_dump(settings))
    write_rows(folder / "rows.jsonl", rows)
    return ["-c", folder / "config.yaml", "--dataset", folder / "rows.jsonl", "-o", folder / output]


def cli(*words, cwd=ROOT, expect=0, **options):
    done = subprocess.run([*COMMAND, *map(str, words)], cwd=cwd, capture_output=True, text=True, **options)
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def start_cli(*words, **options):
    return subprocess.Popen(
        [*COMMAND, *map(str, words)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def lines(output):
    return [json.loads(line) for line in (Path(output) / "results.jsonl").read_text().splitlines()]


def read_json(path):
    return json.loads(Path(path).read_text())


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)


def containers_with(label):
    listing = ["docker", "ps", "-aq", "--filter", f"label={label}"]
    return subprocess.run(listing, capture_output=True, text=True, check=True).stdout.split()
