"""Tells how to install an extra that a config needs and this Python lacks.

The command names the extra's own packages. `mimoagent[extra]` would ask an index for mimoagent, which
came from a clone or a git URL.
"""

import contextlib
import importlib.metadata
import re
import shlex
import sys
from collections.abc import Iterator

from mimoagent.errors import InputError


@contextlib.contextmanager
def required(extra: str, needed_by: str) -> Iterator[None]:
    """Surrounds the imports of an extra's packages, and turns their failure into an `InputError`."""
    try:
        yield
    except ImportError as error:
        raise InputError(f"{needed_by} needs {describe(extra)}\n({error})") from None


def describe(extra: str) -> str:
    """The end of a sentence that says what is missing."""
    return f"the `{extra}` extra. Install it with: {install_command(extra)}"


def install_command(extra: str) -> str:
    try:
        distribution = importlib.metadata.distribution("mimoagent")
        requirements, installer = distribution.requires or [], distribution.read_text("INSTALLER") or ""
    except importlib.metadata.PackageNotFoundError:
        requirements, installer = [], ""
    pattern = re.compile(rf"(.+?) *; *extra *== *['\"]{re.escape(extra)}['\"]")
    packages = [match[1] for line in requirements if (match := pattern.fullmatch(line))]
    # An environment that uv made has no pip.
    uv = ["uv", "pip", "install", "--python", sys.executable]
    install = uv if installer.strip() == "uv" else [sys.executable, "-m", "pip", "install"]
    if packages:
        return shlex.join([*install, *packages])
    return shlex.join([*install, "-e", f"path/to/the/clone[{extra}]"])
