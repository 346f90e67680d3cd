"""Spreads work that only reads files over the machine's cores."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")
_CHUNK = 100
_MOST_PROCESSES = 8
_job: list[Any] = []


@contextmanager
def on_all_cores(function: Callable[[Item], Value], items: Sequence[Item]) -> Iterator[Iterator[Value]]:
    """`map`, in order. The processes are forked, so only the values are pickled. No thread may be running."""
    processes = min(os.cpu_count() or 1, _MOST_PROCESSES, len(items) // _CHUNK)
    if processes < 2:
        yield map(function, items)
        return
    with multiprocessing.get_context("fork").Pool(processes, _begin, (function, items)) as pool:
        yield pool.imap(_work, range(len(items)), _CHUNK)


def _begin(*job: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears Ctrl-C too, and ends the pool.
    _job[:] = job


def _work(index: int) -> Any:
    function, items = _job
    return function(items[index])
