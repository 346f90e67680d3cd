"""Gives an image's files back to their owners, since `apptainer build` makes them all root's.

It is run as a script in the user namespace, `owners.py ROOT LAYER...`, with the layers from the bottom up.
"""

import os
import posixpath
import sys
import tarfile
from pathlib import Path


def _restore(root: Path, layers: list[str]) -> None:
    latest = {}
    for layer in layers:
        with tarfile.open(layer, "r|*") as archive:
            for member in archive:
                name = posixpath.normpath(f"/{member.name}").lstrip("/")
                latest[name] = member.uid, member.gid, member.mode
    for name, (uid, gid, mode) in latest.items():
        path = root / name
        # A later layer may have removed it, or put a symlink to anywhere in place of one of its parents.
        if (uid or gid) and os.path.lexists(path) and Path(os.path.realpath(path.parent)) == path.parent:
            os.lchown(path, uid, gid)
            if not path.is_symlink():
                path.chmod(mode)  # A change of owner clears the setuid bit.


if __name__ == "__main__":
    try:
        _restore(Path(sys.argv[1]).resolve(), sys.argv[2:])
    except (OSError, tarfile.TarError) as error:
        sys.exit(f"the owners of its files cannot be restored: {error}")
