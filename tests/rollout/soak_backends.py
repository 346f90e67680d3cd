"""Puts each backend's sandboxes on the soak's small disk, which is the temporary directory.

Each gives its `environment:` block, and a function whose value grows whenever a policy notes a moment of
some kind.
"""

import asyncio
import glob
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.environments.backends import bubblewrap
from tests.support import daemonless, engines

# The engine ends with the script's input, and so with the soak, even if that is killed.
OWN_ENGINE = """state=$(mktemp -d /tmp/soak.XXXXXX) && ln -s "$1" "$state/data" || exit
trap '"$0/docker-down.sh" "$state" && rm -r "$state"' EXIT
"$0/docker-up.sh" "$state" && cat"""


@contextmanager
def on_local(folder):
    block = {"environment_class": "local", "env": {"SOAK": str(folder)}}
    yield block, lambda kind: {path.stat().st_size for path in folder.glob(kind)}


@contextmanager
def on_bubblewrap(folder):
    """The unpacked image, which would not fit, is linked to."""

    async def unpack():
        async with bubblewrap() as sandbox:
            return sandbox.store.root

    full = asyncio.run(unpack())
    (small := Path(tempfile.gettempdir(), "store", full.name)).mkdir(parents=True)
    for name in ("names", "images", "layers"):
        (small / name).symlink_to(full / name)
    block = daemonless.bubblewrap_block(image="testbed/debian", store=str(small.parent), env={"SOAK": "/tmp"})
    yield block, noted_in(f"{small}/scratch/*/upper")


@contextmanager
def on_docker(folder):
    """The engine is the soak's own, since its disk is filled. That disk grows by the size of the images."""
    disk = tempfile.gettempdir()
    room = shutil.disk_usage(disk).free
    (data := Path(disk, "docker")).mkdir()
    resize(disk, 1 << 30)
    argv, pipe = ["sh", "-c", OWN_ENGINE, engines.ROOT / "tests/testbed", data], subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, text=True, start_new_session=True) as engine:
        _, os.environ["DOCKER_HOST"] = engine.stdout.readline().strip().split("=")
        resize(disk, shutil.disk_usage(disk).used + room)
        block = engines.docker_block(image="testbed/debian", env={"SOAK": "/tmp"})
        yield block, noted_in(f"{data}/overlay2/*/diff")


def resize(disk, size):
    subprocess.run(["mount", "-o", f"remount,size={size}", disk], check=True)


def noted_in(layers):
    # Unlike pathlib's, this glob does not fail when a sandbox is removed under it.
    return lambda kind: set(glob.glob(f"{layers}/tmp/{kind}"))  # noqa: PTH207


BACKENDS = {"local": on_local, "bubblewrap": on_bubblewrap, "docker": on_docker}
