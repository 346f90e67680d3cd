"""Downloads an image with skopeo, and unpacks the layers that the store lacks."""

import asyncio
import hashlib
import os
import sys
from pathlib import Path

from mimoagent.environments.daemonless import oci, programs
from mimoagent.environments.daemonless.downloading import download
from mimoagent.environments.daemonless.names import ENGINE, ImageName
from mimoagent.environments.daemonless.store import Image, Record, Store, pull_failed
from mimoagent.environments.daemonless.users import UserNamespace

_UNPACK = [sys.executable, "-I", "-S", str(Path(__file__).with_name("unpack.py"))]


async def pull(store: Store, users: UserNamespace, name: ImageName, record: Record) -> None:
    # An eviction can take a layer between skopeo's seeing it and our recording it, but not a second time.
    for _ in range(2):
        await record(image := await _download(store, name))
        if all([await _unpack(store, users, name, layer) for layer in image.layers]):
            return
    raise pull_failed(name, "a layer does not match its checksum")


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
        await download(name, argv, store.config)
        return oci.read(name, scratch / "image" / "index.json", store.blobs)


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
                    raise pull_failed(name, f"a layer cannot be unpacked: {complaint}")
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
