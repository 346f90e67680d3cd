"""The test images for the backends with no daemon. They come from the test engine, and are unpacked once."""

import os
import shutil
import tempfile
from pathlib import Path

from tests.support import engines

ARCHIVES = os.environ.get("MIMOAGENT_TEST_ARCHIVES")
"""For a user who cannot reach the engine: a directory with `docker save`'s output under each image's name."""


def store():
    cache = os.environ.get("MIMOAGENT_TEST_CACHE") or Path(tempfile.gettempdir(), f"mimoagent-{os.getuid()}")
    return str(Path(cache, "sandboxes"))


def block(backend, programs, keys):
    """With it, `testbed/...` names the same image as on Docker."""
    if lacking := [program for program in programs if not shutil.which(program)]:
        engines.missing(f"needs {' and '.join(lacking)}")
    if not ARCHIVES:
        engines.need_image("testbed/debian")
    prefix = f"docker-archive:{ARCHIVES}/testbed" if ARCHIVES else "docker-daemon:testbed"
    if (image := keys.get("image") or "").startswith("testbed/"):
        keys["image"] = prefix + image.removeprefix("testbed")
    return {"environment_class": backend, "store": store(), "block_network": True, **keys}


def bubblewrap_block(**keys):
    """An `environment:` block."""
    return block("bubblewrap", ["bwrap", "skopeo"], keys)
