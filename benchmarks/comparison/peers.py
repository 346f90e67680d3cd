"""Installs each peer, and an earlier mimoagent, in a virtual environment of its own."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Peer:
    requirements: tuple[str, ...]
    python: tuple[int, int] = (3, 11)
    """The oldest that it runs on."""


PEERS = {
    "mini-swe-agent": Peer(("mini-swe-agent==2.4.6", "litellm==1.114.2")),
    "inspect": Peer(("inspect-ai==0.3.298", "openai")),
    "harbor": Peer(("harbor==0.26.0",), python=(3, 12)),
    "verifiers": Peer(("verifiers==0.4.0",)),
}


def earlier(checkout: Path) -> Peer:
    return Peer((str(checkout), f"--constraint={checkout / '.ci/constraints.txt'}"))


def install(peer: Peer, folder: Path) -> None:
    if not (folder / "bin/python").exists():
        subprocess.run(["uv", "venv", "-q", "--clear", "-p", _python(peer.python), folder], check=True)
    command = ["uv", "pip", "install", "-q", "--compile-bytecode", "-p", folder]
    subprocess.run([*command, *peer.requirements], check=True)


def _python(oldest: tuple[int, int]) -> str:
    """Our own if it will do, else pyenv's, else a version for uv to find or download."""
    if sys.version_info >= oldest:
        return sys.executable
    version = ".".join(map(str, oldest))
    # uv sees only those of pyenv's versions that are active.
    if shutil.which("pyenv"):
        found = subprocess.run(["pyenv", "prefix", version], capture_output=True, text=True)
        if found.returncode == 0:
            return f"{found.stdout.strip()}/bin/python"
    return version
