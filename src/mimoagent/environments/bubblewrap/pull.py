"""Downloads an image with skopeo, and unpacks the layers that the store lacks."""

import asyncio
import hashlib
import json
import os
import re
import sys
from pathlib import Path

from mimoagent.environments.bubblewrap.users import UserNamespace
from mimoagent.environments.daemonless import programs
from mimoagent.environments.daemonless.names import ENGINE, ImageName
from mimoagent.environments.daemonless.store import Image, Record, Store
from mimoagent.errors import InfraError

_UNPACK = [sys.executable, "-I", "-S", str(Path(__file__).with_name("unpack.py"))]


async def pull(store: Store, users: UserNamespace, name: ImageName, record: Record) -> None:
    # An eviction can take a layer between skopeo's seeing it and our recording it, but not a second time.
    for _ in range(2):
        await record(image := await _download(store, name))
        if all([await _unpack(store, users, name, layer) for layer in image.layers]):
            return
    raise _failed(name, "a layer does not match its checksum")


async def _download(store: Store, name: ImageName) -> Image:
    options = ["--quiet", "--preserve-digests", "--remove-signatures", "--retry-times=3"]
    options.append(f"--dest-shared-blob-dir={store.blobs.parent}")
    if name.is_on_loopback:
        options.append("--src-tls-verify=false")
    if name.transport == ENGINE and (engine := os.environ.get("DOCKER_HOST")):
        options.append(f"--src-daemon-host={engine}")
    async with store.scratch.directory() as scratch:
        skopeo = ["skopeo", "--insecure-policy", f"--tmpdir={scratch}", "copy", *options]
        argv = [*skopeo, "--", str(name), f"oci:{scratch}/image:pulled"]
        if complaint := await programs.failure_of(argv, store.config.pull_timeout):
            raise _failed(name, complaint)
        try:
            return _describe(store, json.loads((scratch / "image" / "index.json").read_bytes()))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise _failed(name, f"its manifest is neither OCI's nor Docker's version 2: {error}") from None


def _describe(store: Store, index: dict[str, list[dict[str, str]]]) -> Image:
    manifest = json.loads((store.blobs / _digest(index["manifests"][0])).read_bytes())
    settings = json.loads((store.blobs / _digest(manifest["config"])).read_bytes()).get("config") or {}
    # overlayfs refuses a layer that is listed twice. The upper one hides all of the lower one.
    layers = list(dict.fromkeys(map(_digest, reversed(manifest["layers"]))))[::-1]
    return Image(
        layers,
        user=str(settings.get("User") or ""),
        env=dict(entry.split("=", 1) for entry in settings.get("Env") or [] if "=" in entry[1:]),
        directory=str(settings.get("WorkingDir") or "/"),
        entrypoint=list(map(str, settings.get("Entrypoint") or [])),
    )


def _digest(descriptor: dict[str, str]) -> str:
    if not (match := re.fullmatch(r"sha256:([0-9a-f]{64})", descriptor["digest"])):
        raise ValueError(f"{descriptor['digest']!r} is no SHA-256")
    return match[1]


async def _unpack(store: Store, users: UserNamespace, name: ImageName, layer: str) -> bool:
    """False if it has to be downloaded again."""
    blob = store.blobs / layer
    try:
        async with store.adding(layer) as directory:
            if directory:
                await asyncio.to_thread(_verify, blob)
                (directory / "files").mkdir()
                (directory / "files").chmod(0o755)
                users.give_to_root(directory / "files")
                options = ["--no-same-owner"] * users.has_only_root
                argv = [*_UNPACK, users.path, str(blob), str(directory), *options]
                bare = programs.bare_environment()
                if complaint := await programs.failure_of(argv, store.config.pull_timeout, bare):
                    raise _failed(name, f"a layer cannot be unpacked: {complaint}")
    except _BadBlobError:
        blob.unlink(missing_ok=True)
        return False
    _hollow(blob)
    return True


class _BadBlobError(Exception):
    pass


def _verify(blob: Path) -> None:
    """To tar, a hollow blob would be an empty layer."""
    try:
        with blob.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != blob.name:
                raise _BadBlobError
    except FileNotFoundError:
        raise _BadBlobError from None


def _hollow(blob: Path) -> None:
    """Frees its space but keeps its name and length, by which skopeo knows not to download it again."""
    if blob.exists():
        length = blob.stat().st_size
        (hollow := blob.with_suffix(f".{os.getpid()}")).touch()
        os.truncate(hollow, length)
        hollow.rename(blob)


def _failed(name: ImageName, why: str) -> InfraError:
    return InfraError(f"cannot pull {name}: {why}", cause="image_pull_failed")
