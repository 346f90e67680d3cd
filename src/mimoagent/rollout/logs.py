"""Sends the package's log records to mimoagent.log, and to the instance.log of the rollout they are about."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from mimoagent.errors import InfraError
from mimoagent.store.layout import ROLLOUT_LOG, RUN_LOG
from mimoagent.trajectory.storage import Folder

# A logger per rollout would never be freed, so one handler asks the running task where it belongs.
_run: ContextVar[Folder | None] = ContextVar("run", default=None)
_rollout: ContextVar[tuple[str, Folder] | None] = ContextVar("rollout", default=None)


def log_line(text: str, level: str = "INFO") -> str:
    return f"{time.strftime('%m-%d %H:%M:%S')} - {level} - {text}\n"


def current_unit() -> str | None:
    rollout = _rollout.get()
    return rollout[0] if rollout else None


def mask(text: str) -> str:
    """`text` without the secrets of the run that this code is part of."""
    run = _run.get()
    return run.mask(text) if run else text


@contextmanager
def run_logging(folder: Folder) -> Iterator[None]:
    with routing(folder), masking(folder):
        yield


@contextmanager
def routing(folder: Folder) -> Iterator[None]:
    """Writes the records that are made under `masking(folder)` to that run's logs."""
    handler = _Router(folder)
    logging.getLogger("mimoagent").addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger("mimoagent").removeHandler(handler)


@contextmanager
def masking(folder: Folder) -> Iterator[None]:
    """Makes `mask` know the secrets of this folder's run."""
    token = _run.set(folder)
    try:
        yield
    finally:
        _run.reset(token)


@contextmanager
def rollout_logging(unit_id: str, folder: Folder) -> Iterator[None]:
    token = _rollout.set((unit_id, folder))
    try:
        yield
    finally:
        _rollout.reset(token)


class _Router(logging.Handler):
    def __init__(self, folder: Folder) -> None:
        super().__init__()
        self._folder = folder

    def emit(self, record: logging.LogRecord) -> None:
        # Skip the record if this run saves nothing, or if it belongs to another run in this process.
        if self._folder.path is None or _run.get() is not self._folder:
            return
        text = self.format(record)
        with suppress(InfraError):  # A full disk is reported by the next write that matters.
            if rollout := _rollout.get():
                rollout[1].append(ROLLOUT_LOG, log_line(text, record.levelname))
                text = f"{rollout[0]}: {text}"
            self._folder.append(RUN_LOG, log_line(text, record.levelname))
