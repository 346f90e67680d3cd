"""Reads what a download has left in an OCI folder."""

import json
import re
from pathlib import Path
from typing import Any

from mimoagent.environments.daemonless.names import ImageName
from mimoagent.environments.daemonless.store import Image, pull_failed


def read(name: ImageName, index: Path, blobs: Path) -> Image:
    """Its layers are the names of blobs."""
    try:
        manifest = json.loads((blobs / _digest(json.loads(index.read_bytes())["manifests"][0])).read_bytes())
        settings = json.loads((blobs / _digest(manifest["config"])).read_bytes()).get("config") or {}
        # overlayfs refuses a layer that is listed twice. The upper one hides all of the lower one.
        return image_of(list(dict.fromkeys(map(_digest, reversed(manifest["layers"]))))[::-1], settings)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise pull_failed(name, f"its manifest is neither OCI's nor Docker's version 2: {error}") from None


def image_of(layers: list[str], settings: dict[str, Any]) -> Image:
    return Image(
        layers,
        user=str(settings.get("User") or ""),
        env=dict(entry.split("=", 1) for entry in settings.get("Env") or [] if entry.find("=") > 0),
        directory=str(settings.get("WorkingDir") or "/"),
        entrypoint=list(map(str, settings.get("Entrypoint") or [])),
    )


def _digest(descriptor: dict[str, str]) -> str:
    if not (match := re.fullmatch(r"sha256:([0-9a-f]{64})", descriptor["digest"])):
        raise ValueError(f"{descriptor['digest']!r} is no SHA-256")
    return match[1]
