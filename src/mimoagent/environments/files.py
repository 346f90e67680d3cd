"""File transfer as POSIX scripts, each one command. Content travels as bytes, never as shell text."""

import errno
import io
import os
import posixpath
import secrets
import tarfile
from pathlib import Path
from shlex import quote

from mimoagent.environments.spec import CommandResult

EXISTED = 10
_ERRORS = {
    11: errno.ENOENT,
    12: errno.EISDIR,
    13: errno.EACCES,
    14: errno.ENOTDIR,
    15: errno.EINVAL,
}
# For a $p that does not exist: leaves its nearest ancestor in $d, and fails if that is what is in the way.
_CHECK_ANCESTOR = """d=$p; until [ -e "${d:-/}" ]; do d=${d%/*}; done; d=${d:-/}
[ -d "$d" ] || exit 14; [ -x "$d" ] || exit 13"""
# Opening a FIFO or a device could block for ever.
_CHECK_REGULAR = '[ -d "$p" ] && exit 12; [ -f "$p" ] || exit 15'


def read_script(path: str, max_bytes: int) -> str:
    return f"""p={quote(path)}
[ -e "$p" ] || {{ {_CHECK_ANCESTOR}; exit 11; }}
{_CHECK_REGULAR}; [ -r "$p" ] || exit 13
exec head -c {max_bytes + 1} <"$p" 2>/dev/null"""


def write_script(path: str, mode: int | None, replace: bool) -> str:
    return f"""p={quote(path)} parent={quote(posixpath.dirname(path))} status=0
if [ -e "$p" ] || [ -L "$p" ]; then status={EXISTED}; {'rm -rf "$p" || exit 13' if replace else ":"}; fi
if [ -e "$p" ]; then {_CHECK_REGULAR}; [ -w "$p" ] || exit 13
else {_CHECK_ANCESTOR}; [ -w "$d" ] || exit 13; [ -d "$parent" ] || mkdir -p "$parent" || exit 1; fi
cat >"$p" {"" if mode is None else f'&& chmod {mode & 0o7777:o} "$p"'} || exit 1
exit $status"""


def unpack_script(target: str) -> str:
    return f"""p={quote(target)}
{_CHECK_ANCESTOR}; [ -w "$d" ] || exit 13
mkdir -p "$p" && cd "$p" && tar -xopf - || exit 1"""


def stash_script() -> str:
    """Saves stdin under a new name, and prints a command that runs and removes that file."""
    return f"""umask 077
for d in /tmp /var/tmp /dev/shm "$HOME"; do [ -d "$d" ] && [ -w "$d" ] && break; done
p=$d/.mimoagent-{secrets.token_hex(8)}
cat >"$p" && printf 'eval "$(command -p cat "%s"; command -p rm "%s")"' "$p" "$p"
"""


def pack(source: Path) -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for child in sorted(source.iterdir()):
            tar.add(child, child.name)
    return archive.getvalue()


def check(result: CommandResult, path: str) -> None:
    """Raises the `OSError` that a script's result stands for."""
    if result.returncode in (0, EXISTED):
        return
    if result.returncode is None:
        why = "timed out" if result.reason == "timeout" else "was cut off"
        raise OSError(errno.EIO, f"The transfer {why}", path)
    if code := _ERRORS.get(result.returncode):
        raise OSError(code, "Not a regular file" if code == errno.EINVAL else os.strerror(code), path)
    raise OSError(errno.EIO, result.output[-500:].strip() or os.strerror(errno.EIO), path)
