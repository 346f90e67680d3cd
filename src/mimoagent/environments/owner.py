"""Names the process that owns a sandbox, so that it can be told for dead later and only for certain."""

import functools
import hashlib
import os
import socket
import subprocess
from pathlib import Path

OWNER_LABEL = "mimoagent-owner"


@functools.cache
def owner_of(pid: int) -> str:
    """`HOST,BOOT,PID NAMESPACE,PID,START TIME`."""
    return ",".join([*_place(), str(pid), _start_time(pid)])


def is_dead(owner: str, *, trust_name: bool = True) -> bool:
    """False for an owner that we cannot see: on another machine, or in another PID namespace.

    With `trust_name`, another boot under our host's name is an earlier one of this machine.
    """
    if len(parts := owner.split(",")) != 5 or not parts[3].isdecimal():
        return False
    host, boot, namespace, pid, started = parts
    our_host, our_boot, our_namespace = _place()
    if host != our_host:
        return False
    if boot != our_boot:
        return trust_name
    if namespace != our_namespace:
        return False
    try:
        os.kill(int(pid), 0)
    except (ProcessLookupError, OverflowError):
        return True
    except PermissionError:  # The process is another user's, and its entry in /proc may be hidden.
        return _start_time(int(pid)) not in (started, "")
    return _start_time(int(pid)) != started


def _place() -> tuple[str, str, str]:
    machine = hashlib.sha256(_read("/etc/machine-id").encode()).hexdigest()[:8]
    namespace = Path("/proc/self/ns/pid")
    return (
        f"{socket.gethostname()}-{machine}",
        _read("/proc/sys/kernel/random/boot_id"),
        str(namespace.stat().st_ino) if namespace.exists() else "",
    )


def _start_time(pid: int) -> str:
    """Empty for a process that has ended."""
    if Path("/proc/self/stat").exists():
        fields = _read(f"/proc/{pid}/stat").rpartition(")")[2].split()
        return fields[19] if fields and fields[0] != "Z" else ""
    argv = ["/bin/ps", "-o", "lstart=", "-p", str(pid)]
    return "-".join(subprocess.run(argv, capture_output=True, text=True, env={"TZ": "UTC"}).stdout.split())


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""
