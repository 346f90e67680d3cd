"""A client's session with the service. All of it runs on the client's own thread."""

import asyncio
import io
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import Any, cast

import aiohttp

from mimoagent import clock
from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import InfraError, InputError, MimoagentError
from mimoagent.rollout.ticket import Ticket
from mimoagent.runner.pool.groups import Group
from mimoagent.trainers.service import wire
from mimoagent.trajectory.storage import to_json

_POLL_INTERVAL = 0.2
_WAIT_WHEN_FULL = 0.2
_CONNECT_TIMEOUT = 30
_FULL, _ENDED = 429, 404


class Connection:
    def __init__(self, url: str, token: str) -> None:
        self._url, self._token = url, token
        self._waiting: dict[int, tuple[Ticket, asyncio.Future[wire.Completed | wire.Failed]]] = {}
        self._one_submission = asyncio.Lock()
        """So that they keep their order when the service is full."""
        self._polls = self._newest_poll = 0

    async def open(self) -> None:
        async with AsyncExitStack() as exits:
            self._http = await exits.enter_async_context(
                aiohttp.ClientSession(
                    headers={"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"},
                    timeout=aiohttp.ClientTimeout(),
                    # Cancellations wait for sandboxes, and must not keep the lease from being renewed.
                    connector=aiohttp.TCPConnector(limit=0),
                )
            )
            with self._reaching():
                async with clock.timeout(_CONNECT_TIMEOUT):
                    stream = await exits.enter_async_context(self._request("POST", "/v1/sessions"))
                    if stream.status != 200:
                        raise self._refusal(stream.status, await stream.read())
                    lines = _lines(stream)
                    self.opened = wire.read(await anext(lines, b""), wire.Opened)
            self.state, self._session = self.opened.state, f"/v1/sessions/{self.opened.session}"
            self._following = asyncio.create_task(self._follow(lines))
            self._exits = exits.pop_all()

    async def close(self) -> None:
        try:
            with suppress(MimoagentError):  # Then the service ends the session by itself.
                await self._call("DELETE", self._session)
        finally:
            self._following.cancel()
            await asyncio.wait([self._following])
            await self._exits.aclose()

    async def make(self, request: int, body: bytes, ticket: Ticket) -> Group:
        ended = asyncio.get_running_loop().create_future()
        self._waiting[request], was_sent = (ticket, ended), False
        try:
            async with self._one_submission:
                was_sent = True
                # If this were cut off, the cancellation could arrive before the request does.
                while await uninterrupted(self._call("POST", f"{self._session}/requests", body)) is None:
                    await asyncio.sleep(_WAIT_WHEN_FULL)
            event = await self._while_connected(ended)
        except asyncio.CancelledError:
            if was_sent:
                with suppress(MimoagentError):
                    await uninterrupted(self._call("DELETE", f"{self._session}/requests/{request}"))
            raise
        finally:
            del self._waiting[request]
            ticket.unfinished = 0
        if isinstance(event, wire.Failed):
            raise event.problem.error()
        return cast(Group, event.group)

    async def steer(self, path: str, body: object) -> None:
        await self._call("POST", path, to_json(body).encode())
        await self._poll()

    async def _follow(self, lines: AsyncIterator[bytes]) -> str:
        """Lasts until the session is lost, and says how."""

        async def read() -> None:
            with self._reaching():
                async for line in lines:
                    event = wire.read(line, cast(Any, wire.Completed | wire.Failed))
                    if event.request in self._waiting:
                        self._waiting[event.request][1].set_result(event)
            raise self._lost("it has ended the session")

        async def renew() -> None:
            while True:
                await asyncio.sleep(_POLL_INTERVAL)
                with self._reaching():
                    async with clock.timeout(self.opened.lease):
                        await self._poll()

        tasks = [asyncio.create_task(read()), asyncio.create_task(renew())]
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            return str(ended.pop().exception())
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _poll(self) -> None:
        self._polls = number = self._polls + 1
        state = wire.read(await self._call("GET", self._session) or b"", wire.State)
        if number < self._newest_poll:  # One that began before a change must not undo it.
            return
        self.state, self._newest_poll = state, number
        for request, unfinished in self.state.unfinished.items():
            if request in self._waiting:
                self._waiting[request][0].unfinished = unfinished

    async def _call(self, method: str, path: str, body: bytes | None = None) -> bytes | None:
        """None if the service is full."""

        async def exchange() -> tuple[int, bytes]:
            async with self._request(method, path, body) as response:
                return response.status, await response.read()

        task = asyncio.create_task(exchange())
        try:
            with self._reaching():
                status, answer = await self._while_connected(task)
        finally:
            task.cancel()
        if status == _ENDED:
            raise self._lost("it has ended the session")
        if status >= 300 and status != _FULL:
            raise self._refusal(status, answer)
        return None if status == _FULL else answer

    async def _while_connected(self, awaited: asyncio.Future[Any]) -> Any:
        await asyncio.wait([awaited, self._following], return_when=asyncio.FIRST_COMPLETED)
        if not awaited.done():
            raise InfraError(self._following.result(), cause="service_lost", fatal=True)
        return awaited.result()

    def _request(self, method: str, path: str, body: bytes | None = None) -> Any:
        data = body and io.BytesIO(body)  # aiohttp would write plain bytes in one piece, and warn of it.
        return self._http.request(method, self._url + path, data=data, allow_redirects=False)

    def _refusal(self, status: int, body: bytes) -> MimoagentError:
        try:
            return wire.read(body, wire.Problem).error()
        except InputError:
            return self._lost(f"it answers with status {status}, and not as `mimoagent serve` does")

    def _lost(self, why: str) -> InfraError:
        return InfraError(
            f"the service at {self._url} cannot be used: {why}", cause="service_lost", fatal=True
        )

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError) as error:
            raise self._lost(str(error) or "it gives no answer") from None


async def _lines(stream: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """aiohttp's own reading by lines refuses one that is as long as a group."""
    begun = bytearray()
    async for chunk in stream.content.iter_any():
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield bytes(begun + end)
            begun.clear()
        begun += rest
