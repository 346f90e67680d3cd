"""Finds the real engines. A test that lacks its engine skips, or fails where CI demands all engines."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# No bridge on the test engine, and no registry to ask.
RUN_ARGS = ["--network", "none", "--pull", "never"]


def missing(reason):
    if os.environ.get("MIMOAGENT_TEST_REQUIRE_ENGINES"):
        pytest.fail(reason)
    pytest.skip(reason)


@functools.cache
def has_image(image):
    if not shutil.which("docker"):
        return False
    return subprocess.run(["docker", "image", "inspect", image], capture_output=True).returncode == 0


def need_image(image):
    if not has_image(image):
        missing(f"needs a Docker engine with the image {image}: see tests/testbed/README.md")
    return image


def docker_block(**keys):
    """An `environment:` block for the test engine."""
    need_image("testbed/debian")
    return {"environment_class": "docker", "run_args": RUN_ARGS, **keys}


def compose_client():
    """The `docker` command of the engine that has Compose and networks."""
    return os.environ.get("MIMOAGENT_TEST_COMPOSE_CLIENT") or missing(
        "needs a Docker engine with Compose: see tests/testbed/README.md"
    )


def compose_block(**keys):
    return {
        "environment_class": "docker",
        "executable": compose_client(),
        "run_args": ["--pull=never"],
        **keys,
    }
