"""Gives a CLI in a sandbox its way to the rollout's model."""

import asyncio
import dataclasses
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import NoReturn

from mimoagent.agents import textual_calls
from mimoagent.agents.base import AgentContext
from mimoagent.agents.replies import RefusedError
from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import InfraError, LimitExceededError
from mimoagent.gateway.calls import Calls
from mimoagent.gateway.server import Server, SideCallTest
from mimoagent.gateway.threads import Threads
from mimoagent.gateway.tunnel import RelayError, Tunnel
from mimoagent.gateway.tunnel.launch import language_of
from mimoagent.models.base import Reply
from mimoagent.models.wire import Json
from mimoagent.trajectory.messages import text_of
from mimoagent.trajectory.recorder import Recorder, Segment


class Gateway:
    """One rollout's gateway. `connect` makes it."""

    def __init__(
        self, context: AgentContext, runtime: Sequence[str], is_side_call: SideCallTest | None
    ) -> None:
        environment = context.environment
        offline = environment.spec.block_network or getattr(environment.config, "block_network", False)
        self._context = context
        self._threads = Threads(context.recorder, context.name, context.role)
        self._calls = Calls(self._query, self._threads)
        self._server = Server(
            context.model, self._calls, context.flags, offline=offline, is_side_call=is_side_call
        )
        self._tunnel = Tunnel(environment, runtime, self._server.serve)
        self._carrier: asyncio.Task[None] | None = None

    @property
    def url(self) -> str:
        """As seen from inside the sandbox, without `/v1`."""
        return f"http://127.0.0.1:{self._tunnel.port}"

    @property
    def token(self) -> str:
        return self._server.token

    @property
    def calls(self) -> int:
        """How many replies the model has given."""
        return self._calls.count

    @property
    def last_text(self) -> str:
        """What the model last said in the main conversation."""
        return self._threads.last_text

    @property
    def busy(self) -> bool:
        """Whether a model call is in flight, or the way to the sandbox is being mended."""
        return self._calls.busy or self._tunnel.reopening

    @property
    def last_activity(self) -> float:
        """The `clock.now()` of the last request or reply."""
        return max(self._calls.last_activity, self._tunnel.opened_at)

    @property
    def overflowed(self) -> bool:
        """Whether a request did not fit the context, and the main conversation has had no reply since."""
        return self._calls.overflowed

    @property
    def error(self) -> Exception | None:
        """What `failure` would raise now. Look at it when the CLI exits: it may have exited over this."""
        return self._calls.error

    async def failure(self) -> NoReturn:
        """Waits until the rollout has to end, and raises why."""
        await self._calls.failed.wait()
        assert self._calls.error is not None
        raise self._calls.error

    async def _query(self, recorder: Recorder, segment: Segment, options: Json) -> Reply:
        # This is not left to the end, when stopping the CLI's processes may kill the relay too.
        if self._tunnel.restarts:
            self._context.flags.add("gateway_relay_restarted")
        reply = await dataclasses.replace(self._context, recorder=recorder).query(segment, options)
        if reply.finish_reason == "content_filter" and segment.role == self._context.role:
            self._calls.fail(RefusedError())  # A CLI would ask again until the filter lets a reply through.
        if segment.role == "policy" and reply.finish_reason == "stop":
            names = [tool[tool["type"]].get("name", "") for tool in segment.tools]
            if textual_calls.holds_call(text_of(reply.message), names):
                self._context.flags.add(textual_calls.FLAG)
        return reply

    async def _open(self) -> None:
        try:
            await self._tunnel.open()
        except RelayError as error:
            raise InfraError(str(error), cause="relay_start_failed") from None
        self._carrier = asyncio.create_task(self._carry())

    async def _carry(self) -> None:
        try:
            await self._tunnel.run()
        except RelayError as error:
            # It ran before and the sandbox is well. If the agent has acted, this is its doing.
            self._calls.fail(
                LimitExceededError(
                    f"The agent broke its way to the model: {error}", stop_reason="relay_killed"
                )
                if self.calls
                else InfraError(str(error), cause="relay_start_failed")
            )
        except Exception as error:  # noqa: BLE001  (`failure` raises it)
            self._calls.fail(error)

    async def _close(self) -> None:
        self._server.revoke()
        try:
            await self._calls.close()
        finally:
            if self._carrier:
                self._carrier.cancel()
                await asyncio.wait([self._carrier])
            await self._tunnel.close()


@asynccontextmanager
async def connect(
    context: AgentContext, runtime: Sequence[str], is_side_call: SideCallTest | None = None
) -> AsyncIterator[Gateway]:
    """Serves the model on a loopback port in the sandbox. Keep one block open for all turns of a rollout.

    `runtime` is the argv, in the sandbox, of a Node, bun or Python interpreter for the relay.
    """
    # This raises for an unknown runtime, which is the caller's mistake and not a failure to start.
    language_of(runtime)
    gateway = Gateway(context, runtime, is_side_call)
    try:
        await gateway._open()
        yield gateway
    finally:
        await uninterrupted(gateway._close())
