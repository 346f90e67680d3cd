"""Unpacks archives from elsewhere, so that nothing lands outside the target."""

import sys
import zlib
from pathlib import Path

from mimoagent.agents.blackbox.payloads.clients import install_error

# Debian 12 has Python 3.11.2, whose tarfile has no extraction filters.
if sys.version_info >= (3, 11, 4):
    import tarfile
else:
    from backports import tarfile  # type: ignore[no-redef]


def extract(archive: Path, target: Path, what: str) -> None:
    try:
        with tarfile.open(archive) as tar:
            tar.extractall(target, filter="data")
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise install_error(f"{what} is not a sound archive: {str(error).splitlines()[0]}") from None
