"""The name of an image: in a registry, or a file or folder of this machine."""

import hashlib
import ipaddress
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from mimoagent.errors import InputError

REGISTRY, ENGINE, BARE_PATH = "docker", "docker-daemon", "path"
_FILES = ("oci", "oci-archive", "docker-archive")


@dataclass(frozen=True, slots=True)
class ImageName:
    transport: str
    """As skopeo and Apptainer call it, or `BARE_PATH`."""
    place: str
    """A path, or the name in the registry or engine."""
    tag: str = ""
    """Which of a file's images, if it holds several."""

    @classmethod
    def parse(cls, image: str) -> Self:
        transport, _, rest = image.partition(":")
        if transport in _FILES:
            path, _, tag = rest.partition(":")
            return cls(transport, path, tag)
        if image.startswith(("/", ".", "~")) or image.endswith(".sif"):
            return cls(BARE_PATH, image)
        if transport == ENGINE:
            return cls(ENGINE, _with_one_version(rest))
        return cls(REGISTRY, _with_one_version(image.removeprefix("docker://")))

    @property
    def is_on_host(self) -> bool:
        return self.transport not in (REGISTRY, ENGINE)

    @property
    def path(self) -> Path:
        return Path(os.path.expanduser(self.place)).absolute()  # noqa: PTH111  (it never raises)

    @property
    def is_on_loopback(self) -> bool:
        """Such a registry may speak plain HTTP, as it may for Docker."""
        address, slash, _ = self.place.partition("/")
        if self.transport != REGISTRY or not slash:
            return False
        host = address[1:].partition("]")[0] if address.startswith("[") else address.partition(":")[0]
        try:
            return host == "localhost" or ipaddress.ip_address(host).is_loopback
        except ValueError:
            return False

    def check(self) -> None:
        """Raises `InputError`."""
        if "\0" in self.place + self.tag or not self.place:
            raise InputError(f"{self.place!r} is not the name of an image")
        if self.is_on_host and not os.access(self.path, os.R_OK):
            raise InputError(f"the image {self.path} does not exist, or cannot be read")

    def key(self) -> str:
        """What the store files it under. A file that is written again gets another. Raises `OSError`."""
        version = None
        if self.is_on_host:
            status = (self.path / "index.json" if self.transport == "oci" else self.path).stat()
            version = status.st_mtime_ns, status.st_size
        return hashlib.sha256(repr((str(self), version)).encode()).hexdigest()

    def __str__(self) -> str:
        """As skopeo and Apptainer take it."""
        if self.transport == BARE_PATH:
            return str(self.path)
        if self.is_on_host:
            return f"{self.transport}:{self.path}{':' if self.tag else ''}{self.tag}"
        return f"{self.transport}:{'//' if self.transport == REGISTRY else ''}{self.place}"


def _with_one_version(name: str) -> str:
    """Docker takes a tag, a digest, both or neither. The others want exactly one."""
    name, at, digest = name.partition("@")
    folder, slash, last = name.rpartition("/")
    last, _, tag = last.partition(":")
    return f"{folder}{slash}{last}" + (f"@{digest}" if at else f":{tag or 'latest'}") if name else ""
