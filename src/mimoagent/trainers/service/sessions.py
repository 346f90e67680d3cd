"""One pool for several clients. A request belongs to a session, and is cancelled when that ends."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

import msgspec

from mimoagent import clock
from mimoagent.datasets.task import Task
from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import InputError, MimoagentError
from mimoagent.rollout.config import Config
from mimoagent.rollout.ticket import Ticket
from mimoagent.runner.pool import RolloutPool
from mimoagent.runner.pool.groups import Group
from mimoagent.runner.pool.orders import OrderOptions
from mimoagent.runner.pool.site import Weights
from mimoagent.trainers.service.wire import Completed, Event, Failed, Problem, State, Submission

log = logging.getLogger(__name__)


class SharedPool(RolloutPool):
    """It lets the service follow each request by itself."""

    @property
    def config(self) -> Config:
        return self._profile.config

    @property
    def capacity(self) -> int:
        return self._site.capacity

    @property
    def weights(self) -> Weights:
        return self._site.weights

    def activity(self) -> dict[str, float]:
        return self._site.activity()

    def begin(self, task: Task, options: OrderOptions) -> tuple[int, Ticket]:
        request = self._start(task, options)
        return request, self._requests[request].ticket

    async def ending(self, request: int) -> Group:
        return await self._wait_for(request)


@dataclass(frozen=True, slots=True)
class _Held:
    number: int
    """In the pool."""
    rollouts: int
    ticket: Ticket
    delivery: asyncio.Task[None]


class Session:
    """A request is held until its group has been sent, so a client that does not read gets no more room."""

    def __init__(
        self,
        pool: SharedPool,
        send: Callable[[Event], Awaitable[None]],
        describe: Callable[[Exception], Problem],
    ) -> None:
        self.id = secrets.token_hex(16)
        self.rollouts = 0
        self.is_open = True
        self._pool, self._send, self._describe = pool, send, describe
        self._held: dict[int, _Held] = {}
        self._renewed = asyncio.Event()
        self._closing: asyncio.Task[None] | None = None

    def state(self) -> State:
        unfinished = {request: held.ticket.unfinished for request, held in self._held.items()}
        return State(self._pool.weights, self._pool.activity(), unfinished)

    def renew(self) -> None:
        self._renewed.set()

    async def last(self, lease: float) -> None:
        """Returns once it is closed, or the client has been silent for `lease` seconds."""
        try:
            while self.is_open:
                self._renewed.clear()
                async with clock.timeout(lease):
                    await self._renewed.wait()
        except TimeoutError:
            log.warning("A client has been silent for %g s, so its requests are cancelled", lease)

    def submit(self, submission: Submission, task: Task) -> None:
        if submission.request in self._held:
            raise InputError(f"this session holds a request {submission.request} already")
        options = OrderOptions(
            num_rollouts=submission.num_rollouts,
            sampling=submission.sampling,
            metadata=submission.metadata,
            deadline=submission.deadline,
            min_graded=submission.min_graded,
        )
        number, ticket = self._pool.begin(task, options)
        delivery = asyncio.create_task(self._deliver(submission.request, number, task))
        self._held[submission.request] = _Held(number, submission.num_rollouts, ticket, delivery)
        self.rollouts += submission.num_rollouts

    async def cancel(self, *requests: int) -> None:
        """Returns once their sandboxes are gone. One that has been sent already is passed over."""
        gone = [held for request in requests if (held := self._release(request))]
        for held in gone:
            held.delivery.cancel()
        await uninterrupted(self._pool.cancel(*(held.number for held in gone)))

    async def close(self) -> None:
        self.is_open = False
        self._renewed.set()
        self._closing = self._closing or asyncio.create_task(self.cancel(*self._held))
        await uninterrupted(asyncio.wait([self._closing]))

    def _release(self, request: int) -> _Held | None:
        if held := self._held.pop(request, None):
            self.rollouts -= held.rollouts
        return held

    async def _deliver(self, request: int, number: int, task: Task) -> None:
        event: Event
        try:
            event = Completed(request, _without_tracebacks(await self._pool.ending(number)))
        except Exception as error:  # noqa: BLE001
            problem = self._describe(error)
            if isinstance(error, MimoagentError):  # The client has a number of its own for the request.
                problem.message = problem.message.removeprefix(f"request {number} ({task.id}): ")
            event = Failed(request, problem)
        await self._send(event)
        self._release(request)


def _without_tracebacks(group: Group) -> Group:
    """They show the host's paths and code, so they go to its log."""
    for result in group.results:
        if result.traceback:
            log.warning("%s: %s", result.unit_id, result.traceback)
    return replace(group, results=[msgspec.structs.replace(each, traceback=None) for each in group.results])
