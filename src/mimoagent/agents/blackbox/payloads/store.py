"""Builds, packs and unpacks payloads, each once per machine. All of this blocks.

A payload holds payload.json, a runtime (`bun/`, `node/` or `python/`), the CLI as its makers published it,
and maybe `tools/rg`. It works wherever it is unpacked, and nothing writes to it.
"""

import dataclasses
import hashlib
import json
import logging
import os
import platform
import shutil
import stat
import tarfile
import tempfile
from pathlib import Path

from mimoagent import cache
from mimoagent.agents.blackbox.payloads.archives import extract
from mimoagent.agents.blackbox.payloads.clients import Clients, host_architecture, install_error
from mimoagent.agents.blackbox.payloads.packages import Npm, Package
from mimoagent.tools.ripgrep import static_binary

log = logging.getLogger(__name__)

MANIFEST = "payload.json"
_FORMAT_VERSION = 1


def build(package: Package, clients: Clients) -> Path:
    package = dataclasses.replace(package, arch=host_architecture())
    if package.version == "latest":
        with tempfile.TemporaryDirectory() as scratch:
            package = dataclasses.replace(package, version=package.latest(clients, Path(scratch)))

    def fill(root: Path) -> None:
        log.warning("Installing %s %s into the cache. This happens once.", package.name, package.version)
        _link(_runtime(package, clients), root / package.runtime)
        if package.runtime == "node":
            shutil.rmtree(root / "node/lib/node_modules")
        if package.ripgrep:
            (root / "tools").mkdir()
            shutil.copy(static_binary(platform.machine(), clients.npm), root / "tools/rg")
        _install(package, root, clients)
        facts = {"name": package.name, "version": package.version, "arch": package.arch}
        (root / MANIFEST).write_text(json.dumps({"format_version": _FORMAT_VERSION, **facts}) + "\n")
        _tidy(root)

    return cache.entry(_entry_name(package), fill)


def built(package: Package) -> Path | None:
    """The payload, if it is in the cache already."""
    root = cache.directory() / _entry_name(dataclasses.replace(package, arch=host_architecture()))
    return root if root.is_dir() else None


def from_path(path: Path, sha256: str | None) -> Path:
    if path.is_dir():
        return path

    def fill(root: Path) -> None:
        # `cache.verify` is not used here, because it would remove the user's file.
        if sha256 and (found := _sha256(path)) != sha256.lower():
            raise install_error(f"{path} has the SHA-256 {found}, not {sha256}")
        _unpack(path, root)

    facts = path.stat()
    return cache.entry(f"payloads/given-{_digest(path, facts.st_size, facts.st_mtime_ns, sha256)}", fill)


def from_url(url: str, sha256: str | None) -> Path:
    def fill(root: Path) -> None:
        cache.download(url, archive := root / ".download", sha256)
        _unpack(archive, root)
        archive.unlink()

    return cache.entry(f"payloads/given-{_digest(sha256 or url)}", fill)


def pack(root: Path, archive: Path) -> str:
    """Writes a payload to an archive, and returns the archive's SHA-256."""

    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        member.mtime = int(member.mtime)
        return member

    partial = archive.with_name(f".{archive.name}.partial")
    try:
        with tarfile.open(partial, "w:gz", compresslevel=3, format=tarfile.GNU_FORMAT) as tar:
            for child in sorted(root.iterdir()):
                tar.add(child, child.name, filter=anonymous)
        partial.replace(archive)
    finally:
        partial.unlink(missing_ok=True)
    return _sha256(archive)


def described(package: Package, manifest: bytes | None, where: str) -> Package:
    """`package` as the payload has it. Raises unless that is the CLI and the version that were asked for."""
    try:
        facts = json.loads(manifest or b"")
        known, name, version, arch = (facts[key] for key in ("format_version", "name", "version", "arch"))
    except (ValueError, KeyError, TypeError):
        known = None
    if known != _FORMAT_VERSION:
        raise install_error(
            f"{where} has no {MANIFEST} that this release can read; "
            f"make a payload with `mimoagent payload {package.name} -o DIR`"
        )
    if name != package.name or package.version not in (version, "latest"):
        raise install_error(
            f"{where} holds {name} {version}, but agent.type and agent.version ask for "
            f"{package.name} {package.version}"
        )
    return dataclasses.replace(package, version=version, arch=arch)


def _runtime(package: Package, clients: Clients) -> Path:
    if package.runtime != "bun":
        return clients.node() if package.runtime == "node" else clients.python()
    bun = bun_for(package.arch)
    root = cache.entry(f"runtimes/{bun.stem}", lambda root: _install(bun, root, clients))
    return Path(bun.command(str(root))[0]).parents[1]


def bun_for(arch: str) -> Npm:
    platform = "x64-baseline" if arch == "x64" else "aarch64"
    return Npm(name="bun", version="1.4.2", arch=arch, package=f"@oven/bun-linux-{platform}", entry="bin/bun")


def _install(package: Package, root: Path, clients: Clients) -> None:
    if not (lock := _shipped_lock(package)):
        with tempfile.TemporaryDirectory() as scratch:
            lock = package.resolve(clients, Path(scratch))
    package.install(root, lock, clients)


def _shipped_lock(package: Package) -> str:
    return package.lock_file.read_text() if package.lock_file.is_file() else ""


def _entry_name(package: Package) -> str:
    return f"payloads/{package.stem}-{_digest(_FORMAT_VERSION, package, _shipped_lock(package))}"


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def _link(source: Path, target: Path) -> None:
    """Payloads share their runtime's files, where the file system allows."""

    def link(file: str, copy: str) -> None:
        try:
            os.link(file, copy)
        except OSError:
            shutil.copy2(file, copy)

    shutil.copytree(source, target, symlinks=True, copy_function=link)


def _unpack(archive: Path, root: Path) -> None:
    extract(archive, root, "the payload")
    _tidy(root)


def _tidy(root: Path) -> None:
    """Makes the payload readable by any user, and removes links that lead nowhere or out of it."""
    inside = root.resolve()
    for path in [root, *root.rglob("*")]:
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            if path.readlink().is_absolute() or not (path.exists() and path.resolve().is_relative_to(inside)):
                path.unlink()
        elif (wanted := 0o755 if mode & stat.S_IXUSR else 0o644) != stat.S_IMODE(mode):
            path.chmod(wanted)
