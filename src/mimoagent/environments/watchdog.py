"""One process that cleans up after this one if it is killed.

It holds a list of clean-up commands, and runs those still listed when its stdin ends. It runs this file as a
script, which therefore imports only the standard library.
"""

import contextlib
import functools
import json
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence

_TIMEOUT = 600
# It is meant to outlive us, so it must not be our child: Ray, for one, kills the children of an actor.
_DETACH = 'exec 3<&0; "$@" <&3 3<&- &'


class CleanUp:
    """Has `argv` run with `item` as a further argument if we die before `cancel`. Equal `argv`s run once."""

    def __init__(self, argv: Sequence[str], item: str, env: Mapping[str, str] | None = None) -> None:
        self._entry = json.dumps([json.dumps([list(argv), dict(env or {})]), item])
        self._send("+")

    def cancel(self) -> None:
        self._send("-")

    def _send(self, sign: str) -> None:
        with contextlib.suppress(OSError):  # Sandboxes still work without a watchdog.
            os.write(_pipe_to_watchdog(os.getpid()), f"{sign}{self._entry}\n".encode())


@functools.cache
def _pipe_to_watchdog(owner: int) -> int:
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    argv, quiet = ["/bin/sh", "-c", _DETACH, "sh", sys.executable, "-I", "-S", __file__], subprocess.DEVNULL
    try:
        subprocess.call(argv, stdin=reading, stdout=quiet, stderr=quiet, start_new_session=True)
    except OSError:
        os.close(writing)
        raise
    finally:
        os.close(reading)
    return writing


def _watch() -> None:
    items: defaultdict[str, set[str]] = defaultdict(set)
    for line in sys.stdin:
        with contextlib.suppress(ValueError):
            command, item = json.loads(line[1:])
            (items[command].add if line[0] == "+" else items[command].discard)(item)
    for command, arguments in items.items():
        argv, env = json.loads(command)
        if arguments:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run([*argv, *arguments], env=os.environ | env, timeout=_TIMEOUT)


if __name__ == "__main__":
    _watch()
