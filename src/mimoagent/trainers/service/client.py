"""The pool's interface, over a `mimoagent serve` that runs elsewhere."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import msgspec

from mimoagent.datasets.harbor.row import HarborRow
from mimoagent.datasets.reading.entry import entry_of
from mimoagent.datasets.task import Task
from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import InputError
from mimoagent.rollout.ticket import Ticket
from mimoagent.runner.pool.groups import Group
from mimoagent.runner.pool.home import Home
from mimoagent.runner.pool.interface import Pool
from mimoagent.runner.pool.orders import Order
from mimoagent.runner.pool.site import SECONDS_PAUSED, Site, Started, Weights
from mimoagent.trainers.service import wire
from mimoagent.trainers.service.connection import Connection
from mimoagent.trajectory.storage import to_json

log = logging.getLogger(__name__)


class RemotePool(Pool):
    """Like `RolloutPool`, but the rollouts are made by the service at `url`.

    The token is `$MIMOAGENT_SERVICE_TOKEN` unless it is given. What only the service can refuse, such as a
    bad row, is raised in its group's place.
    """

    def __init__(self, url: str, *, token: str | None = None) -> None:
        try:
            parts = urlsplit(url := url.strip().rstrip("/"))
            is_usable = parts.scheme in ("http", "https") and parts.hostname and "@" not in parts.netloc
        except ValueError:
            is_usable = False
        if not is_usable:
            raise InputError("the service's address must look like http://host:port")
        super().__init__(_RemoteSite(url, wire.checked_token(token)))


class _RemoteSite(Site):
    def __init__(self, url: str, token: str) -> None:
        self._url, self._token = url, token

    @property
    def weights(self) -> Weights:
        return self._connection.state.weights

    async def open(self) -> None:
        # A thread of its own keeps the session alive while a training step blocks the caller's loop.
        self._home, self._connection = Home(own_thread=True), Connection(self._url, self._token)
        try:
            await self._home.start(self._connection.open()).wait()
        except BaseException:
            await uninterrupted(self._home.close())
            raise
        opened = self._connection.opened
        self.capacity, self._paused_before = opened.capacity, opened.state.activity[SECONDS_PAUSED]
        if self.weights.is_paused:
            log.warning("The service is paused, so no rollout will end until a client calls `resume`")

    async def close(self) -> None:
        try:
            await self._home.start(self._connection.close()).wait()
        finally:
            await self._home.close()

    def start(self, order: Order) -> Started:
        task, ticket = order.task, Ticket(order.num_rollouts)
        submission = wire.Submission(
            order.request,
            _row_of(task) if isinstance(task, Task) else dict(task),
            order.num_rollouts,
            order.sampling,
            order.metadata,
            order.deadline,
            order.min_graded,
        )
        if isinstance(task, Task):
            submission.dataset, submission.task_digest = task.dataset, task.digest()
        try:
            # `to_json` would send the name of an object that JSON cannot hold, and so change the task.
            body = to_json(msgspec.to_builtins(submission, enc_hook=_plain))
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"a row and `sampling` must be JSON to reach the service: {error}") from None
        task_id = entry_of(submission.row, "row").id
        return Started(task_id, self._home.start(self._make(order.request, body.encode(), ticket)), ticket)

    async def pause(self) -> None:
        await uninterrupted(self._home.start(self._connection.steer("/v1/pause", {})).wait())

    async def resume(self, version: int | None) -> None:
        await uninterrupted(
            self._home.start(self._connection.steer("/v1/resume", wire.Resumption(version))).wait()
        )

    def activity(self) -> dict[str, float]:
        activity = self._connection.state.activity
        return activity | {SECONDS_PAUSED: activity[SECONDS_PAUSED] - self._paused_before}

    async def _make(self, request: int, body: bytes, ticket: Ticket) -> Group:
        return replace(await self._connection.make(request, body, ticket), request=request)


def _row_of(task: Task) -> dict[str, Any]:
    row = task.row.model_dump(exclude_unset=True, by_alias=True) | {"dataset_type": str(task.dataset_type)}
    return row | {"task_dir": task.row.task_dir} if isinstance(task.row, HarborRow) else row


def _plain(value: Any) -> Any:
    """Rows from pandas hold NumPy's arrays and numbers."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")
