"""Read-only mounts of host directories, for an engine that can see them."""

import csv
import io
import os
import socket
from collections.abc import Mapping
from pathlib import Path

from mimoagent.environments.docker.client import Client

_is_local: dict[tuple[str | None, ...], bool] = {}


async def mountable(client: Client, mounts: Mapping[str, Path]) -> dict[str, Path]:
    """All of `mounts`, or none if the engine runs on another machine or outside our own container."""
    key = (client.executable, os.environ.get("DOCKER_HOST"), os.environ.get("DOCKER_CONTEXT"))
    if mounts and key not in _is_local and (reply := await client.call("info", "--format={{.Name}}")).ok:
        _is_local[key] = reply.stdout == socket.gethostname()
    return dict(mounts) if _is_local.get(key) else {}


def mount_option(target: str, source: Path) -> str:
    fields = io.StringIO()  # the client reads them as CSV, and a path may hold a comma
    csv.writer(fields).writerow(["type=bind", f"source={source.absolute()}", f"target={target}", "readonly"])
    return f"--mount={fields.getvalue().rstrip()}"
