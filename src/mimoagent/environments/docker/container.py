"""One container, tied to its `docker run` client: it ends when the client's stdin does."""

import asyncio
import logging
import os
import secrets
from collections.abc import Sequence
from contextlib import suppress

from mimoagent import clock
from mimoagent.environments.docker import facts
from mimoagent.environments.docker.config import PIDS_LIMIT
from mimoagent.environments.docker.engine import Engine
from mimoagent.environments.pool import SHELL
from mimoagent.environments.stream import ProcessStream, Stream
from mimoagent.environments.watchdog import CleanUp
from mimoagent.errors import InfraError, MimoagentError, SandboxWreckedError

log = logging.getLogger(__name__)

_SHELL_ENDED = "mimoagent: the first shell has ended"
# PID 1. On Linux nothing in the container can kill it. It reaps orphans. Its stdin feeds the first shell
# through a `cat`, which sees the owner's death even while a command runs. Without that shell it waits for
# the same.
_SUPERVISOR = f"""trap : HUP INT TERM; [ $$ = 1 ] && _m_all=-1 || _m_all=$$
{{ trap '' HUP INT TERM; cat && kill -9 $_m_all; }} |
{{ trap : HUP INT TERM; {SHELL}; echo {_SHELL_ENDED} >&2; }}
echo {_SHELL_ENDED} >&2
until (while read -r _m_line; do :; done); do :; done"""
# run_args can change these.
_DEFAULTS = ["--log-driver=none", f"--pids-limit={PIDS_LIMIT}"]
# With --init we would not be PID 1, and `kill -9 -1` would end the container.
_REQUIRED = ["--interactive", "--tty=false", "--detach=false", "--rm", "--init=false", "--entrypoint", SHELL]
_REMOVE = ["rm", "--force", "--volumes"]
_EXIT_GRACE = 5
_PROBE_TIMEOUT = 60


def _client_variables(engine: Engine, arguments: Sequence[str]) -> dict[bytes, bytes] | None:
    """Docker's client only copies bytes, and takes a quarter less processor time if it keeps to one core.

    That setting must not be passed on to the container, where it would slow down the task's Go programs.
    """
    may_pass_it_on = any("GOMAXPROCS" in each or each.startswith("--env-file") for each in arguments)
    return {b"GOMAXPROCS": b"1", **os.environb} if facts.is_docker(engine) and not may_pass_it_on else None


class _EngineStream(ProcessStream):
    def __init__(self, engine: Engine, arguments: Sequence[str]) -> None:
        try:
            super().__init__([engine.client.executable, *arguments], env=_client_variables(engine, arguments))
        except OSError as error:
            raise engine.client.cannot_run(error) from None
        self._engine = engine

    async def read(self) -> bytes:
        if data := await super().read():
            self._engine.note_life()
        return data

    async def write(self, data: bytes) -> None:
        self._engine.unanswered.add(self)
        await super().write(data)

    def acknowledge(self) -> None:
        self._engine.unanswered.discard(self)

    async def close(self) -> None:
        self.acknowledge()
        await super().close()

    @property
    def outage(self) -> float:
        return self._engine.outage


class _FirstShell(_EngineStream):
    """The stream of `docker run`. It ends with its shell, and closing it leaves the container running."""

    def __init__(self, engine: Engine, arguments: Sequence[str]) -> None:
        super().__init__(engine, arguments)
        self._received: asyncio.Queue[bytes] = asyncio.Queue()
        self._ended = False
        self.process.pipes[1].pour_into(self._on_output)

    async def read(self) -> bytes:
        return b"" if self._ended and self._received.empty() else await self._received.get()

    async def close(self) -> None:
        self._end()

    async def hang_up(self) -> bool:
        """Ends the container, and says whether the client saw it removed."""
        self.process.pipes[0].close()
        clean = await self.process.wait(_EXIT_GRACE) == 0
        self.process.kill()
        self._end()
        await super().close()
        return clean

    def _end(self) -> None:
        self.acknowledge()
        self._ended = True
        self._received.put_nowait(b"")

    def _on_stderr(self, data: bytes) -> None:
        super()._on_stderr(data)
        if not self._ended and _SHELL_ENDED in self.stderr:
            self._end()

    def _on_output(self, data: bytes) -> None:
        """It is read to the end, since output that nobody read would keep the client from exiting."""
        if not data:
            self._end()
            return
        self._engine.note_life()
        if not self._ended:
            self._received.put_nowait(data)


class Reachable:
    """A container in which we run processes, however it was started."""

    def __init__(self, engine: Engine, name: str) -> None:
        self.name = name
        self._engine, self._client = engine, engine.client

    @property
    def has_ended(self) -> bool:
        """False also where only asking the engine would tell."""
        return False

    def exec(self, argv: Sequence[str], user: str | None) -> Stream:
        return _EngineStream(self._engine, self.exec_arguments(argv, user))

    def exec_arguments(self, argv: Sequence[str], user: str | None, *options: str) -> list[str]:
        # The image's working directory may have been deleted.
        always = ["--interactive", "--workdir=/", *([f"--user={user}"] if user else [])]
        return ["exec", *always, *options, self.name, *argv]

    async def _explain_end(self, returncode: int | None) -> MimoagentError:
        try:
            ending = await facts.ending(self._engine, self.name) or facts.Ending()
        except InfraError as error:
            return error
        if ending.killed:
            return await self._lost("it was killed or removed from outside")
        if ending.status != returncode:
            return await self._lost("the engine restarted, or our connection to it broke")
        if ending.out_of_memory:
            return SandboxWreckedError("the sandbox ran out of memory", cause="out_of_memory")
        return SandboxWreckedError(f"the sandbox was ended from inside, with status {returncode}")

    async def _lost(self, why: str) -> InfraError:
        try:
            await self._engine.require()
        except InfraError as error:
            return error
        return InfraError(f"the container {self.name} was lost: {why}", cause="sandbox_lost")


class Container(Reachable):
    def __init__(self, engine: Engine, image: str, options: Sequence[str]) -> None:
        super().__init__(engine, f"mimoagent-{secrets.token_hex(6)}")
        if not any(option.startswith("--health-") for option in options):
            options = ["--no-healthcheck", *options]  # its processes would count as the agent's
        run = ["run", *_DEFAULTS, *options, *_REQUIRED, "--name", self.name, "--", image, "-c", _SUPERVISOR]
        self._run = _FirstShell(engine, run)
        # For a container that cannot see its stdin end, because a command has frozen it.
        self._clean_up = CleanUp([self._client.executable, *_REMOVE], self.name, engine.variables)
        self._post_mortem: asyncio.Task[MimoagentError] | None = None

    @property
    def first_shell(self) -> Stream:
        return self._run

    @property
    def has_ended(self) -> bool:
        return self._run.process.exited.done()

    async def takes_a_second_shell(self) -> bool:
        """For a container that has just been made, as a test of its engine."""
        with suppress(OSError):
            async with clock.timeout(_PROBE_TIMEOUT):
                await self._run.write(b"echo\n")
                if await self._run.read():
                    return (await self._client.call("exec", self.name, SHELL, "-c", ":")).ok
        return False

    def watch(self) -> None:
        """Looks into the container's end as soon as it comes: the engine soon forgets its events."""
        self._post_mortem = asyncio.create_task(self._examine_end())

    async def explain_loss(self, detail: str) -> MimoagentError:
        """Decides from what the engine recorded. Exit codes and messages could be the agent's work."""
        if await self._run.process.wait(2) is None:
            state = await self._client.call("inspect", "--format={{.State.Status}}", self.name)
            if state.stdout == "running":
                return SandboxWreckedError(f"the sandbox is broken: {detail}")
            if state.stdout == "paused" or await self._run.process.wait(60 if state.ok else 5) is None:
                return await self._lost(f"its state is: {state.stdout or state.complaint}")
        if self._post_mortem is None:
            return await self._lost(detail)
        return await asyncio.shield(self._post_mortem)

    async def remove(self) -> None:
        if self._post_mortem:
            self._post_mortem.cancel()
        if not await self._run.hang_up():
            await self._remove_by_force()
        self._clean_up.cancel()

    async def _remove_by_force(self) -> None:
        """Never raises: a rollout's result must not be lost over what `gc` can mend."""
        try:
            reply = await self._client.call(*_REMOVE, self.name)
            if not reply.ok:
                log.debug("Removing %s: %s", self.name, reply.complaint)
        except InfraError as error:
            log.warning("Removing %s: %s", self.name, error)

    async def _examine_end(self) -> MimoagentError:
        returncode = await self._run.process.wait()
        return await self._explain_end(returncode)
