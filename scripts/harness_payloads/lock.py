"""Usage: lock.py NAME...

Writes the lock of a CLI's pinned version (or of `bun`), after its pin has changed. Run its tests afterwards.
"""

import dataclasses
import sys
import tempfile
from pathlib import Path

from mimoagent import registry
from mimoagent.agents.blackbox.payloads.clients import Clients, host_architecture
from mimoagent.agents.blackbox.payloads.packages import LOCKS
from mimoagent.agents.blackbox.payloads.store import bun_for

if __name__ == "__main__":
    arch = host_architecture()
    for name in sys.argv[1:] or sys.exit(__doc__):
        package = bun_for(arch) if name == "bun" else registry.resolve("agent", name).package
        package = dataclasses.replace(package, arch=arch)
        with tempfile.TemporaryDirectory() as scratch:
            lock = package.resolve(Clients({}, timeout=1800), Path(scratch))
        for old in LOCKS.glob(f"{name}-[0-9]*-linux-{arch}.*"):
            old.unlink()
        if lock:
            package.lock_file.write_text(lock)
            print(package.lock_file)
