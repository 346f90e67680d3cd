"""Copies a large host directory into sandboxes that cannot mount it.

It is packed once per process and sent in pieces, so that memory does not grow with the number of sandboxes.
"""

import asyncio
import functools
import os
import tarfile
import tempfile
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path
from shlex import quote
from typing import IO

from mimoagent.environments import files
from mimoagent.environments.spec import CommandResult

_PIECE = 16 << 20
_packing = threading.Lock()


async def send(source: Path, target: str, run: Callable[[str, bytes], Awaitable[CommandResult]]) -> None:
    """`run` runs a script in the sandbox with the given input. Raises `OSError`."""
    archive = await asyncio.to_thread(_packed, source)
    partial, sent = quote(f"{target}.partial"), 0
    files.check(await run(f"mkdir -p {quote(target)} && : >{partial} || exit 1", b""), target)
    while piece := await asyncio.to_thread(os.pread, archive.fileno(), _PIECE, sent):
        files.check(await run(f"cat >>{partial} || exit 1", piece), target)
        sent += len(piece)
    # gzip's own checksum vouches for the transfer.
    unpack = f"cd {quote(target)} && chmod 755 . && tar -xzopf {partial} && rm {partial} || exit 1"
    files.check(await run(unpack, b""), target)


def _packed(source: Path) -> IO[bytes]:
    with _packing:
        return _pack(source)


@functools.cache
def _pack(source: Path) -> IO[bytes]:
    archive = tempfile.TemporaryFile()  # noqa: SIM115  (it has no name, and goes with the process)
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1, format=tarfile.GNU_FORMAT) as tar:
        for child in sorted(source.iterdir()):
            tar.add(child, child.name)
    archive.flush()
    return archive
