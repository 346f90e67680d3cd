"""Unpacks one layer of an image, in the form that overlayfs wants.

It is run as a script, `unpack.py NAMESPACE BLOB DIRECTORY [TAR OPTION...]`, and so imports only the standard
library. It fills `DIRECTORY/files`, which exists, and writes their size to `DIRECTORY/size`.
"""

# ruff: noqa: PTH116, PTH118, PTH119, PTH123  (plain text is quicker over a large tree)

import ctypes
import os
import shutil
import stat
import subprocess
import sys

_CLONE_NEWUSER = 0x1000_0000
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_DECOMPRESSORS = {b"\x1f\x8b\x08": "--gzip", b"\x28\xb5\x2f": "--zstd", b"BZh": "--bzip2", b"\xfd7z": "--xz"}
_TAR = [
    *("tar", "--extract", "--file=-", "--same-permissions", "--numeric-owner", "--delay-directory-restore"),
    *("--xattrs", "--xattrs-include=security.capability", "--warning=none"),
    # No device can be made in a user namespace, and the sandbox gets a /dev of its own.
    *("--anchored", "--exclude=dev/*", "--exclude=./dev/*", "--exclude=/dev/*"),
]


def _become_root_of(namespace: str) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.setns(os.open(namespace, os.O_RDONLY), _CLONE_NEWUSER):
        raise OSError(f"cannot enter the user namespace: {os.strerror(ctypes.get_errno())}")
    os.setgid(0)
    os.setuid(0)
    os.umask(0o022)


def _convert_whiteouts() -> int:
    """Gives the bytes that the files take. It follows no symlink."""
    size, directories = 0, ["."]
    while directories:
        directory = directories.pop()
        for entry in list(os.scandir(directory)):
            if entry.name.startswith(_WHITEOUT):
                _convert(directory, entry)
                continue
            status = entry.stat(follow_symlinks=False)
            if stat.S_ISDIR(status.st_mode):
                directories.append(entry.path)
                size += status.st_blocks * 512
            else:
                size += status.st_blocks * 512 // status.st_nlink
    return size


def _convert(directory: str, marker: os.DirEntry[str]) -> None:
    times = os.stat(directory)
    (shutil.rmtree if marker.is_dir(follow_symlinks=False) else os.unlink)(marker.path)
    hidden = os.path.join(directory, marker.name.removeprefix(_WHITEOUT))
    if marker.name == _OPAQUE:
        os.setxattr(directory, "user.overlay.opaque", b"y")
    elif not os.path.lexists(hidden):
        os.mknod(hidden, stat.S_IFCHR, 0)
    elif stat.S_ISDIR(os.lstat(hidden).st_mode) and os.path.basename(hidden) not in ("", ".", ".."):
        # A whiteout hides only what is in the layers below.
        os.setxattr(hidden, "user.overlay.opaque", b"y")
    os.utime(directory, ns=(times.st_atime_ns, times.st_mtime_ns))


def _unpack(namespace: str, blob: str, directory: str, *options: str) -> int:
    # Everything is opened first, since the namespace's root may not be able to reach the store.
    with open(blob, "rb") as archive, open(os.path.join(directory, "size"), "w") as size:
        os.chdir(os.path.join(directory, "files"))
        _become_root_of(namespace)
        decompressor = _DECOMPRESSORS.get(os.pread(archive.fileno(), 3, 0))
        argv = [*_TAR, *options, *([decompressor] if decompressor else [])]
        if status := subprocess.call(argv, stdin=archive):
            return status
        size.write(str(_convert_whiteouts()))
    return 0


if __name__ == "__main__":
    try:
        sys.exit(_unpack(*sys.argv[1:]))
    except OSError as error:
        sys.exit(str(error))
