"""Unpacked images, shared between sandboxes and processes, and evicted by size.

    names/KEY      a link to the record of the image that this name last stood for
    images/ID      a record: the image's settings and layers. Whoever uses it holds a shared lock on it
    layers/DIGEST  `files/` and their `size`. It appears only when it is whole, and never changes
    blobs/sha256/  what skopeo has downloaded
    scratch/       sandboxes, and work in progress

A layer is kept while a record lists it, so a record is written before its layers are.
"""

import asyncio
import contextlib
import errno
import hashlib
import logging
import os
import shutil
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path

import msgspec

from mimoagent.config.sizes import size_in_bytes
from mimoagent.environments.daemonless.config import DaemonlessConfig
from mimoagent.environments.daemonless.locks import alone, try_lock
from mimoagent.environments.daemonless.names import ImageName
from mimoagent.environments.daemonless.scratch import Scratch
from mimoagent.environments.fetching import fetching
from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import InfraError

log = logging.getLogger(__name__)

_SECONDS_TO_RESUME_A_PULL = 24 * 3600


class Image(msgspec.Struct, frozen=True):
    layers: list[str]
    """Their names in the store, from the bottom up."""
    user: str = ""
    env: dict[str, str] = {}
    directory: str = "/"
    entrypoint: list[str] = []


Record = Callable[[Image], Awaitable[None]]
Fetch = Callable[[ImageName, Record], Awaitable[None]]
"""Records the image, and then adds the layers that the store lacks."""

_fetched: set[Path] = set()
_failures: dict[Path, tuple[float, InfraError]] = {}
"""When each pull last failed, so that those who waited for it do not try in turn."""


def pull_failed(name: ImageName, why: str) -> InfraError:
    return InfraError(f"cannot pull {name}: {why}", cause="image_pull_failed")


class Store:
    def __init__(self, root: Path, config: DaemonlessConfig, as_owner: Sequence[str] = ()) -> None:
        self.root, self.config = root, config
        self.scratch = Scratch(root / "scratch", as_owner)
        self.blobs = root / "blobs" / "sha256"
        try:
            if {":", ","} & set(str(root)):
                raise OSError(errno.EINVAL, "skopeo and Apptainer misread a path with a colon or comma")
            if not self.blobs.exists():
                # Images hold setuid programs, and private ones may hold secrets.
                root.mkdir(mode=0o700, parents=True, exist_ok=True)
                for name in ("names", "images", "layers", "locks", "scratch", "blobs/sha256"):
                    (root / name).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            message = f"cannot create {root}: {error.strerror}. Name another directory in environment.store."
            raise InfraError(message, cause="engine_unfit", fatal=True) from None

    def files_of(self, layer: str) -> Path:
        return self.root / "layers" / layer / "files"

    async def hold(self, name: ImageName, fetch: Fetch, held: contextlib.AsyncExitStack) -> Image:
        """Fetches the image if need be, and keeps it from eviction until `held` closes. Raises `OSError`."""
        link = self.root / "names" / name.key()
        if image := self._pin_named(link, held):
            return image
        asked = time.monotonic()
        async with alone(self.root / "locks" / link.name):
            if image := self._pin_named(link, held):
                return image
            if link in _failures and _failures[link][0] > asked:
                raise _failures[link][1]
            log.info("Pulling %s", name)
            began, recorded = time.monotonic(), list[Path]()

            async def record(image: Image) -> None:
                recorded.append(await self.record(image, held))

            try:
                with fetching(f"pulling {name}"):
                    await fetch(name, record)
            except InfraError as error:
                _failures[link] = time.monotonic(), error
                raise
            link.unlink(missing_ok=True)
            link.symlink_to(os.path.relpath(recorded[-1], link.parent))
            _fetched.add(link)
            log.info("Pulled %s in %.0f s", name, time.monotonic() - began)
        await self.evict()
        return _read(recorded[-1])

    async def record(self, image: Image, held: contextlib.AsyncExitStack) -> Path:
        """Keeps the image's layers, even those still to come, until `held` closes."""
        text = msgspec.json.encode(image)
        path = self.root / "images" / hashlib.sha256(text).hexdigest()
        async with alone(self.root / "locks" / "records"):
            if not path.exists():
                (partial := self.root / "record.partial").write_bytes(text)
                partial.rename(path)
            _pin(path, held)
        return path

    @contextlib.asynccontextmanager
    async def adding(self, layer: str) -> AsyncIterator[Path | None]:
        """An empty directory to fill with `files/` and `size`, or None if the layer is there already."""
        target = self.files_of(layer).parent
        async with alone(self.root / "locks" / f"layer-{layer}"):
            if target.exists():
                yield None
                return
            async with self.scratch.directory() as scratch:
                (partial := scratch / "layer").mkdir()
                yield partial
                partial.rename(target)

    async def evict(self) -> None:
        """Removes the images that have gone unused the longest, until the limits hold."""
        async with self.scratch.directory() as trash, alone(self.root / "locks" / "records"):
            await uninterrupted(asyncio.to_thread(self._move_surplus, trash))

    def _pin_named(self, link: Path, held: contextlib.AsyncExitStack) -> Image | None:
        if (self.config.always_pull and link not in _fetched) or not _pin(link, held):
            return None
        image = _read(link)
        return image if all(self.files_of(layer).exists() for layer in image.layers) else None

    def _move_surplus(self, trash: Path) -> None:
        records = sorted((self.root / "images").iterdir(), key=lambda path: path.stat().st_mtime_ns)
        layers_of = {path: set(_read(path).layers) for path in records}
        users = Counter(layer for layers in layers_of.values() for layer in layers)
        sizes = {path.name: int((path / "size").read_text()) for path in (self.root / "layers").iterdir()}
        surplus = max(
            sum(sizes.values()) - size_in_bytes(self.config.max_store_size),
            size_in_bytes(self.config.min_free_disk) - shutil.disk_usage(self.root).free,
        )
        surplus -= sum(size for layer, size in sizes.items() if not users[layer])
        for path in records:
            if surplus > 0 and (lock := try_lock(path)) is not None:
                path.unlink()
                os.close(lock)
                users.subtract(layers_of[path])
                surplus -= sum(sizes.get(layer, 0) for layer in layers_of[path] if not users[layer])
        for layer in sizes:
            if not users[layer]:
                (self.blobs / layer).unlink(missing_ok=True)
                self.files_of(layer).parent.rename(trash / layer)
        for blob in self.blobs.iterdir():
            with contextlib.suppress(FileNotFoundError):
                if not users[blob.name] and time.time() - blob.stat().st_mtime > _SECONDS_TO_RESUME_A_PULL:
                    blob.unlink()


def _pin(record: Path, held: contextlib.AsyncExitStack) -> bool:
    if (lock := try_lock(record, shared=True)) is None:
        return False
    held.callback(os.close, lock)
    os.utime(lock)
    return True


def _read(record: Path) -> Image:
    return msgspec.json.decode(record.read_bytes(), type=Image)
