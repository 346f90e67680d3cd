"""A small soak. `python -m tests.rollout.soak` is the full one."""

import json
import subprocess
import sys

import pytest

from tests.support.disks import need_mounts
from tests.support.engines import ROOT


@pytest.mark.alone
@pytest.mark.parametrize("backend", ["local", pytest.param("bubblewrap", marks=pytest.mark.slow)])
def test_no_disturbance_of_the_machine_changes_a_reward(backend):
    need_mounts()
    argv = [sys.executable, "-m", "tests.rollout.soak", "24", "13", backend]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert (report["wrong"], report["missing"]) == ([], [])
    assert report["disturbances"] == {"stop": 1, "load": 1, "fill": 1, "step": 1}
