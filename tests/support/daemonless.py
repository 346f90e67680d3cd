"""The test images for the backends with no daemon. They come from the test engine, and are unpacked once."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support import engines

ARCHIVES = os.environ.get("MIMOAGENT_TEST_ARCHIVES")
"""For a user who cannot reach the engine: a directory with `docker save`'s output under each image's name."""
PREFIX = f"docker-archive:{ARCHIVES}" if ARCHIVES else "docker-daemon:docker.io"


def store():
    cache = os.environ.get("MIMOAGENT_TEST_CACHE") or Path(tempfile.gettempdir(), f"mimoagent-{os.getuid()}")
    return str(Path(cache, "sandboxes"))


def bubblewrap_block(**keys):
    """An `environment:` block, in which `testbed/...` names the same image as on Docker."""
    if lacking := [program for program in ("bwrap", "skopeo") if not shutil.which(program)]:
        engines.missing(f"needs {' and '.join(lacking)}")
    return _block("bubblewrap", keys)


def apptainer_block(**keys):
    if not shutil.which("apptainer") or os.getuid() == 0:
        pytest.skip("needs Apptainer and an ordinary user: see tests/testbed/README.md")
    return _block("apptainer", keys)


BLOCKS = {"docker": engines.docker_block, "bubblewrap": bubblewrap_block}
"""For a test that takes the backend as a parameter."""
ALSO_ON_BUBBLEWRAP = ["docker", pytest.param("bubblewrap", marks=pytest.mark.slow)]


def _block(backend, keys):
    if not ARCHIVES:
        engines.need_image("testbed/debian")
    # With this prefix, no row's image is looked for in a registry. A test's own image needs none.
    if (keys.get("image") or "testbed").startswith("testbed"):
        keys["image_prefix"] = f"{PREFIX}/{keys.get('image_prefix', '')}"
    return {"environment_class": backend, "store": store(), "block_network": True, **keys}
