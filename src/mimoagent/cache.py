"""A cache of downloads and builds that every process on this machine shares.

An entry is a directory. It appears under its name only when it is whole, and is never changed afterwards.
All of this blocks, so call it through `asyncio.to_thread`.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlsplit

import platformdirs

from mimoagent.errors import InfraError

_SILENCE_TIMEOUT = 120


def directory() -> Path:
    configured = os.environ.get("MIMOAGENT_CACHE_DIR")
    return (
        Path(configured).expanduser().absolute() if configured else platformdirs.user_cache_path("mimoagent")
    )


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps other threads and processes out. The kernel lets go of the lock if its holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def entry(name: str, fill: Callable[[Path], None]) -> Path:
    """The entry `name`, such as `ripgrep/15.1.0-x64`. If it is missing, `fill` gets an empty directory.

    That directory is renamed afterwards, so nothing in it may refer to its own path.
    """
    path = directory() / name
    if path.is_dir():
        return path
    partial = path.with_name(f".{path.name}.partial")
    try:
        with locked(path.with_name(f".{path.name}.lock")):
            if path.is_dir():
                return path
            shutil.rmtree(partial, ignore_errors=True)  # A process that was killed may have left this.
            partial.mkdir()
            try:
                fill(partial)
                partial.rename(path)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    except OSError as error:
        raise InfraError(f"cannot fill the cache at {path}: {error}", cause="cache_failed") from error
    return path


def download(url: str, target: Path, sha256: str | None = None) -> None:
    """Saves `url` as `target`, and checks it if a checksum is given."""
    try:
        with urllib.request.urlopen(url, timeout=_SILENCE_TIMEOUT) as response, target.open("wb") as file:
            shutil.copyfileobj(response, file)
            # Reading in pieces does not notice a download that ended early.
            if getattr(response, "length", None):
                raise HTTPException("the connection closed early")
    except (OSError, ValueError, HTTPException) as error:
        target.unlink(missing_ok=True)
        shown = urlsplit(url)  # The URL's user and query may hold a secret.
        raise InfraError(
            f"cannot download {shown.hostname or ''}{shown.path}: {error}", cause="download_failed"
        ) from error
    if sha256:
        verify(target, sha256)


def verify(path: Path, sha256: str) -> None:
    """Removes a file that has another checksum, and raises."""
    with path.open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
    if found != sha256.lower():
        path.unlink()
        raise InfraError(
            f"{path.name} has the SHA-256 {found}, not {sha256}", cause="checksum_mismatch", fatal=True
        )


def run_client(argv: Sequence[str], cwd: Path, timeout: float = 1800) -> str:
    """Runs a package manager with the user's own settings, such as mirrors, and returns what it printed."""
    try:
        done = subprocess.run(
            argv, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=timeout
        )
    except FileNotFoundError:
        raise InfraError(f"{argv[0]} is not installed", cause="download_failed", fatal=True) from None
    except subprocess.TimeoutExpired:
        raise InfraError(f"{argv[0]} took more than {timeout:g} s", cause="download_failed") from None
    if done.returncode:
        detail = (done.stderr or done.stdout)[-2000:].strip()
        raise InfraError(f"`{' '.join(argv)}` failed: {detail}", cause="download_failed")
    return done.stdout
