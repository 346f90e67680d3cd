"""Compares mathematical answers with math-verify, in processes of their own.

An answer such as 9^9^9^9 never finishes, and would hold the interpreter's lock all the while. So a worker
ends itself after some seconds of processor time, which no load on the machine can use up.
"""

import importlib.util
import json
import os
import queue
import signal
import subprocess
import sys
from collections.abc import Sequence

from mimoagent.config import extras
from mimoagent.errors import InputError

_PROCESSOR_SECONDS = 10

# None is a place for a worker that has not been started yet.
_workers: queue.LifoQueue[subprocess.Popen[str] | None] = queue.LifoQueue()
for _ in range(min(os.cpu_count() or 1, 8)):
    _workers.put(None)


def require() -> None:
    if not importlib.util.find_spec("math_verify"):
        raise InputError(f"the reward `math` needs {extras.describe('math')}")


def agrees(references: Sequence[str], response: str) -> bool:
    """Blocks. Raises `ValueError` if a reference is no mathematics, or if the worker fails."""
    worker = _workers.get()
    try:
        if worker is None or worker.poll() is not None:
            command = [sys.executable, "-P", "-m", __name__]
            worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert worker.stdin and worker.stdout
        print(json.dumps([references, response, _PROCESSOR_SECONDS]), file=worker.stdin, flush=True)
        if not (line := worker.stdout.readline()):
            if worker.wait() != -signal.SIGPROF:
                raise ValueError(f"math-verify's process ended with {worker.returncode}")
            return False
    finally:
        _workers.put(worker)
    if (verdict := json.loads(line)) is None:
        raise ValueError(f"math-verify cannot read the right answer {references!r:.200}")
    return bool(verdict)


def _serve() -> None:
    import logging

    from math_verify import parse, verify

    logging.disable()  # It warns that its own timeouts are off.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for line in sys.stdin:
        references, response, seconds = json.loads(line)
        # It takes LaTeX only between delimiters, and a reference usually has none.
        delimited = [text if "$" in text or "\\boxed" in text else f"${text}$" for text in references]
        right = [parse(text, parsing_timeout=None) for text in delimited]
        signal.setitimer(signal.ITIMER_PROF, seconds)
        answer = parse(response, parsing_timeout=None)
        verdict = any(verify(each, answer, timeout_seconds=None) for each in right) if all(right) else None
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(verdict), flush=True)


if __name__ == "__main__":
    _serve()
