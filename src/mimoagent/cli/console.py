"""The terminal. What tasks and models wrote is printed as text: no markup, no escape sequences."""

import asyncio
import gc
import logging
import os
import re
import signal
import sys
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
INTERRUPTED = 130


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def program() -> str:
    """How to call us again. What `uv run` started is usually not on the user's own PATH."""
    return "uv run mimoagent" if "UV_RUN_RECURSION_DEPTH" in os.environ else "mimoagent"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def say(text: str = "") -> bool:
    """False if it could not be written, as when `| head` has seen enough."""
    return _print(text, sys.stdout)


def complain(text: str) -> None:
    _print(text, sys.stderr)


def _print(text: str, stream: Any) -> bool:
    encoding = getattr(stream, "encoding", None) or "utf-8"
    with suppress(OSError):  # a closed pipe or a full disk behind the terminal must not end the run
        print(printable(text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
        return True
    return False


def prepare() -> None:
    """What the command line does and the library must not: take over logging, and read the user's .env."""
    from mimoagent.config.files import load_global_env

    logger = logging.getLogger("mimoagent")
    logger.setLevel(logging.INFO)
    logger.addHandler(_ConsoleHandler())
    logger.propagate = False
    # As with `python -m`, a dotted class path may name a module in the current directory.
    sys.path.append("")
    load_global_env()


def import_beside(*configs: str) -> None:
    """Lets a dotted path name a module beside its config, so that a project runs from anywhere."""
    from mimoagent.config.files import find_config

    sys.path += (str(find_config(config).absolute().parent) for config in configs)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from mimoagent.rollout.logs import current_unit, mask

        if record.levelno >= logging.WARNING:
            where = f"{unit}: " if (unit := current_unit()) else ""
            complain(f"warning: {where}{mask(record.getMessage())}")
        elif record.name.startswith("mimoagent.environments"):  # pulls and builds, which take long
            complain(mask(record.getMessage()))


def run_until_interrupted(work: Coroutine[Any, Any, T]) -> T:
    """Ctrl-C or SIGTERM cancels `work`, which tears its sandboxes down; a second ends us at once."""

    async def main() -> T:
        task = asyncio.ensure_future(work)

        def interrupt() -> None:
            if task.cancelling():
                os._exit(INTERRUPTED)  # sandboxes end with their owner
            complain("Stopping: removing sandboxes. Press Ctrl-C again to quit at once.")
            task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, interrupt)
        return await task

    gc.freeze()  # or each full collection would walk all modules and rows, while the rollouts wait
    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
