import itertools
import json
import os
import subprocess
from pathlib import Path

import pytest

from mimoagent.export import export
from mimoagent.export.selection import Filters


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def exported(run, format="tokens", **filters):
    """The rows and the summary of one run's export."""
    output = run.parent / "exported.jsonl"
    summary = export([run], format, output, Filters(**filters))
    return read_lines(output) if summary.written else [], summary


def calls_in(rows):
    """Each run of sampled tokens as `(prompt, sampled, logprobs)`."""
    calls = []
    for row in rows:
        ids, logprobs, start = row["input_ids"], row["logprobs"], 0
        assert len(ids) == len(logprobs) == len(row["loss_mask"])
        for sampled, run in itertools.groupby(row["loss_mask"]):
            end = start + len(list(run))
            if sampled:
                calls.append((ids[:start], ids[start:end], logprobs[start:end]))
            else:
                assert set(logprobs[start:end]) == {0.0}
            start = end
    return calls


def needs(variable):
    return pytest.mark.skipif(not os.environ.get(variable), reason="only scripts/check_training.sh runs this")


def run_peer(variable, script, *arguments):
    """Runs a script of `peers/` on the Python that `variable` names, and gives the JSON of its last line."""
    command = [os.environ[variable], Path(__file__).parent / "peers" / script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    print(last := done.stdout.splitlines()[-1])
    return json.loads(last)
