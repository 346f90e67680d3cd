"""Lays out a sandbox's directory, from which its root file system is mounted.

    0, 1, ...  links to the layers, since the options of a mount must fit in one page
    upper/     all that the sandbox has changed. It can serve as a further layer
    view/      the mount points: `root`, and one for each directory of the host that the sandbox gets
    fstab      those mounts, which exist only in the sandbox's namespace

We mount the layers ourselves because bubblewrap can only since 0.11, and then for fewer of them.
"""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from mimoagent.environments.daemonless.users import UserNamespace

UPPER = "upper"
VIEW = "/dev/shm"
"""Where `view/` is mounted in turn, so that the sandbox's root can reach it wherever the store is."""
_MOST_LAYERS = 500  # The kernel's limit.


def lay_out(
    directory: Path,
    users: UserNamespace,
    layers: Sequence[Path],
    sources: Sequence[Path],
    etc: Mapping[str, str],
) -> None:
    """`layers` go from the bottom up, and `etc` holds files for /etc. Raises `OSError`."""
    if len(layers) > _MOST_LAYERS:
        raise OSError(f"the image has {len(layers)} layers, and at most {_MOST_LAYERS} can be mounted")
    for number, layer in enumerate(layers):
        (directory / str(number)).symlink_to(layer)
    # These hide any symlink of the image by the same name, which bubblewrap would follow.
    inside = [UPPER, *(f"{UPPER}/{name}" for name in ("dev", "etc", "proc", "sys"))]
    for name in [*inside, "work", "view", "view/root", *(f"view/{n}" for n in range(len(sources)))]:
        (directory / name).mkdir()
        _hand_over(directory / name, 0o755, users)
    for name, text in etc.items():
        (path := directory / UPPER / "etc" / name).write_text(text)
        _hand_over(path, 0o644, users)
    lower = ":".join(map(str, reversed(range(len(layers))))) or "view"
    # Without `volatile`, the end of each sandbox would wait for the whole disk to be synced.
    lines = [f"overlay view/root overlay userxattr,volatile,lowerdir={lower},upperdir={UPPER},workdir=work"]
    lines += [f"{_escaped(source)} view/{number} none rbind" for number, source in enumerate(sources)]
    (directory / "fstab").write_text("\n".join([*lines, f"view {VIEW} none rbind", ""]))


def _hand_over(path: Path, mode: int, users: UserNamespace) -> None:
    path.chmod(mode)
    users.give_to_root(path)


def _escaped(path: Path) -> str:
    name = os.fsencode(path.absolute())
    return re.sub(rb"[^\w/.-]", lambda match: b"\\%03o" % ord(match[0]), name).decode()
