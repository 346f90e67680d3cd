"""The demo, after each way of installing. It downloads packages, so only CI asks for it."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.engines import ROOT

pytestmark = [
    pytest.mark.skipif(not os.environ.get("MIMOAGENT_TEST_INSTALLS"), reason="set MIMOAGENT_TEST_INSTALLS=1"),
    pytest.mark.timeout(900),
]


def run(*words, cwd=None):
    done = subprocess.run([*map(str, words)], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("way", ["wheel", "git", "editable"])
def test_the_demo_runs_once_installed(tmp_path, way):
    clone, python = tmp_path / "clone", tmp_path / "venv/bin/python"
    run("git", "clone", "-q", ROOT, clone)
    run("uv", "venv", "-q", "--python", sys.executable, tmp_path / "venv")
    install = ["uv", "pip", "install", "-q", "--python", python]
    if way == "wheel":
        run("uv", "build", "-q", "--python", sys.executable, "-o", tmp_path / "dist", clone)
        run(*install, *(tmp_path / "dist").glob("*.whl"))
    elif way == "git":
        run(*install, f"git+file://{clone}")
    else:
        run(*install, "pip", "-r", clone / "pyproject.toml")  # uv fetches the dependencies, which is quicker
        run(python, "-m", "pip", "install", "-q", "-e", ".", cwd=clone)
    if way != "editable":
        shutil.rmtree(clone)

    command = python.with_name("mimoagent")
    assert "Passed: 4 of 5 graded" in run(command, "demo", cwd=tmp_path)
    # The command that the demo suggests names a config, which must be found without a checkout.
    assert "removed: 0" in run(command, "gc", "-c", "example_configs/local.yaml", cwd=tmp_path)
