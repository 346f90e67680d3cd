"""A small disk that a test may fill. It exists only in a mount namespace of its own."""

import subprocess

from tests.support.engines import missing


def need_mounts():
    if subprocess.run("unshare --mount true", shell=True, capture_output=True).returncode:
        missing("needs root, to mount a small file system")


def on_small_disk(path, options, argv):
    """The command line that runs `argv` with a tmpfs at `path` as its temporary directory."""
    path.mkdir()
    script = 'mount -t tmpfs -o "$1" none "$0" && shift && TMPDIR=$0 exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, *map(str, [path, options, *argv])]
