"""The working directory of a local sandbox. Only what we created is ever removed."""

import asyncio
import contextlib
import os
import shutil
import tempfile
import threading
from concurrent.futures import Future
from pathlib import Path

from mimoagent.environments.waiting import uninterrupted
from mimoagent.environments.watchdog import CleanUp

_last_in_line: dict[Path, Future[None]] = {}
_line_lock = threading.Lock()


class WorkingDirectory:
    path: Path

    def __init__(self, name: str | None, *, scratch: bool) -> None:
        self.created = False
        self._name = name
        self._remove = scratch or not name
        self._clean_up: CleanUp | None = None
        self._turn: Future[None] | None = None
        self._turn_before: Future[None] | None = None

    async def claim(self) -> None:
        if self._name:
            self.path = Path(self._name).expanduser().resolve()
            await self._wait_for_turn()
        await uninterrupted(asyncio.to_thread(self._create))

    def remove_if_killed(self) -> None:
        """Never a named directory: by then the next run may be using it."""
        if not self._name:
            self._clean_up = CleanUp(["rm", "-rf", "--"], str(self.path))

    async def release(self) -> None:
        try:
            if self.created and self._remove:
                self.created = False
                await asyncio.to_thread(_remove_tree, self.path)
        finally:
            if self._clean_up:
                self._clean_up.cancel()
            self._pass_turn_on()

    def _create(self) -> None:
        if not self._name:
            self.path = Path(tempfile.mkdtemp(prefix="mimoagent-")).resolve()
        elif self.path.is_dir():
            return
        else:
            self.path.mkdir(parents=True)
        self.created = True

    async def _wait_for_turn(self) -> None:
        """With a thread's futures, since sandboxes of one process may live in different event loops."""
        self._turn = Future()
        self._turn.set_running_or_notify_cancel()  # so that a cancelled waiter cannot cancel it
        with _line_lock:
            self._turn_before = _last_in_line.get(self.path)
            _last_in_line[self.path] = self._turn
        if self._turn_before:
            await asyncio.wrap_future(self._turn_before)

    def _pass_turn_on(self) -> None:
        turn, self._turn = self._turn, None
        if turn is None:
            return

        def finish(_: object = None) -> None:
            with _line_lock:
                if _last_in_line.get(self.path) is turn:
                    del _last_in_line[self.path]
            turn.set_result(None)

        if self._turn_before:
            self._turn_before.add_done_callback(finish)
        else:
            finish()


def _remove_tree(root: Path) -> None:
    if root.is_symlink():
        root.unlink()
        return
    shutil.rmtree(root, ignore_errors=True)
    if not root.exists():
        return
    # Go's module cache, for one, makes its directories read-only.
    with contextlib.suppress(OSError):
        root.chmod(0o700)
        for parent, names, _ in os.walk(root):
            for directory in (Path(parent, name) for name in names):
                if not directory.is_symlink():
                    directory.chmod(0o700)
    shutil.rmtree(root, ignore_errors=True)
