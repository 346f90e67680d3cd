"""A run may have come from anyone, so no link in it may lead the viewer to another file."""

import os
from pathlib import Path

from mimoagent.errors import InputError


def confined(root: Path, path: Path) -> Path:
    """`path`, if it is absent or an ordinary file within `root`."""
    try:
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(root.resolve()):
            raise InputError(f"{path} leads outside the run's directory, so it is not shown")
        if real.exists() and not real.is_file():
            raise InputError(f"{path} is not an ordinary file")
    except (OSError, ValueError) as error:
        raise InputError(f"{str(path)!r} cannot be read: {error}") from None
    return path


def stamp(path: Path) -> tuple[int, int]:
    """When a file was written, in nanoseconds, and its size. Zeros if it is absent."""
    try:
        status = path.stat()
    except OSError:
        return 0, 0
    return status.st_mtime_ns, status.st_size


def tail(path: Path, most: int) -> tuple[str, int]:
    """A file's end, and how many bytes come before it."""
    with path.open("rb") as file:
        skipped = file.seek(max(0, file.seek(0, os.SEEK_END) - most))
        return file.read(most).decode(errors="replace"), skipped
