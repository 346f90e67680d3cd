"""Starts a program in a running sandbox, with no more rights than the sandbox's first process has.

`nsenter` would give it every capability. This is run as a script, and has to start quickly:

    enter.py PID PID_NAMESPACE SECCOMP_FILE USER DIRECTORY [CGROUP_FILE...] -- [NAME=VALUE...] -- ARGV...
"""

# ruff: noqa: PTH113, PTH116, PTH118, PTH123  (importing pathlib would double its start-up time)

import ctypes
import os
import sys

CAPABILITIES = {
    "CHOWN": 0,
    "DAC_OVERRIDE": 1,
    "FOWNER": 3,
    "FSETID": 4,
    "KILL": 5,
    "SETGID": 6,
    "SETUID": 7,
    "SETPCAP": 8,
    "NET_BIND_SERVICE": 10,
    "NET_RAW": 13,
    "SYS_CHROOT": 18,
    "AUDIT_WRITE": 29,
    "SETFCAP": 31,
}
"""Docker's, without the making of devices."""

_MOUNT, _UTS, _IPC, _USER, _PID, _NET = 0x2_0000, 1 << 26, 1 << 27, 1 << 28, 1 << 29, 1 << 30
_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 4, 22, 24, 38
_SECCOMP_MODE_FILTER, _INSTRUCTION_SIZE = 2, 8
_EINVAL = 22
_REMOUNT_WITH_SETUID = 32 | 4096 | 4  # MS_REMOUNT, MS_BIND and MS_NODEV
_IGNORED_BY_PYTHON = (13, 25)  # SIGPIPE and SIGXFSZ
_LONGEST_TABLE = 16 << 20
_CANNOT_START = 126


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def _check(result: int, action: str) -> None:
    if result:
        raise OSError(f"cannot {action}: {os.strerror(ctypes.get_errno())}")


def _join(libc: ctypes.CDLL, pid: int, pid_namespace: int, seccomp: bytes, cgroups: list[bytes]) -> None:
    handle = os.pidfd_open(pid)
    if os.stat(f"/proc/{pid}/ns/pid").st_ino != pid_namespace:
        raise OSError("the sandbox has ended")
    for path in cgroups:
        with open(path, "wb", buffering=0) as file:
            file.write(b"0")
    with open(seccomp, "rb") as reader:
        program = _Program(len(rules := reader.read()) // _INSTRUCTION_SIZE, rules)
    has_own_network = os.stat(f"/proc/{pid}/ns/net").st_ino != os.stat("/proc/self/ns/net").st_ino
    # From here on an import would run the sandbox's files, with every capability.
    sys.meta_path.clear()
    flags = _USER | _MOUNT | _PID | _IPC | _UTS | (_NET if has_own_network else 0)
    _check(libc.setns(handle, flags), "enter the sandbox")
    _check(libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0), "hide from the sandbox")
    _check(libc.prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.byref(program), 0, 0), "filter calls")
    # bubblewrap turns setuid off, and sudo with it. Where the host's mount forbids it, it stays off.
    libc.mount(None, b"/", None, _REMOUNT_WITH_SETUID, None)


def _table(path: str, width: int) -> list[list[bytes]]:
    try:
        with open(path, "rb") as file:
            rows = [line.split(b":") for line in file.read(_LONGEST_TABLE).splitlines()]
    except OSError:
        return []
    return [row for row in rows if len(row) >= width and row[2].isdigit()]


def _look_up(kind: str, name: bytes, rows: list[list[bytes]]) -> tuple[int, list[bytes] | None]:
    row = next((row for row in rows if name == row[2 if name.isdigit() else 0]), None)
    if not (row or name.isdigit()):
        raise OSError(f"there is no {kind} {name.decode(errors='replace')}")
    return int(row[2] if row else name), row


def _become(user: bytes) -> bytes:
    """Takes `USER[:GROUP]` as Docker does, and gives the user's home."""
    name, _, group = user.partition(b":")
    uid, account = _look_up("user", name or b"0", _table("/etc/passwd", 6))
    groups = _table("/etc/group", 4)
    gid = _look_up("group", group or (account[3] if account else b"0"), groups)[0]
    others = [int(row[2]) for row in groups if account and not group and account[0] in row[3].split(b",")]
    try:
        os.setgid(gid)
        os.setgroups([gid, *others])
    except PermissionError:  # A namespace with a single id has no groups to set.
        pass
    os.setuid(uid)
    return account[5] if account else b"/"


def _start(
    libc: ctypes.CDLL, user: bytes, directory: bytes, env: dict[bytes, bytes], argv: list[bytes]
) -> None:
    if not os.isatty(0):  # A person's shell stays in the session of its terminal.
        os.setsid()
    for number in range(64):
        if number not in CAPABILITIES.values() and libc.prctl(_PR_CAPBSET_DROP, number, 0, 0, 0):
            _check(ctypes.get_errno() != _EINVAL, "drop a capability")  # The kernel may not know it.
    os.chdir(directory)
    try:
        home = _become(user)
    except OSError as error:
        if error.errno != _EINVAL:
            raise
        raise OSError("that user's id is outside your range in /etc/subuid, or you have none") from None
    if not os.getuid():  # bubblewrap does this to root's first stream, and all of a user's must be alike.
        _check(libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "turn setuid off")
    env[b"HOME"] = env.get(b"HOME") or home
    os.umask(0o022)
    for number in _IGNORED_BY_PYTHON:
        libc.signal(number, None)
    for folder in [b""] if b"/" in argv[0] else env[b"PATH"].split(b":"):
        if os.path.isfile(program := os.path.join(folder, argv[0])) and os.access(program, os.X_OK):
            os.execve(program, argv, env)
    raise OSError(f"{argv[0].decode(errors='replace')}: not found")


def _main(arguments: list[bytes]) -> int:
    pid, pid_namespace, seccomp, user, directory, *rest = arguments
    cgroups, rest = rest[: rest.index(b"--")], rest[rest.index(b"--") + 1 :]
    variables, argv = rest[: rest.index(b"--")], rest[rest.index(b"--") + 1 :]
    libc = ctypes.CDLL(None, use_errno=True)
    _join(libc, int(pid), int(pid_namespace), seccomp, cgroups)
    if not (child := os.fork()):
        _start(libc, user, directory, dict(entry.partition(b"=")[::2] for entry in variables), argv)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    try:
        os._exit(_main(list(map(os.fsencode, sys.argv[1:]))))
    except (OSError, ValueError, OverflowError) as error:
        os.write(2, f"{error}\n".encode(errors="replace"))
        os._exit(_CANNOT_START)
