"""A client of `codex-code-mode-host`, which runs scripts in V8 on this machine, with no I/O of their own.

Both ways, a message is JSON after its length in four bytes.
"""

import asyncio
import importlib.util
import itertools
import json
import os
import resource
import shutil
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from mimoagent import clock
from mimoagent.config import extras
from mimoagent.errors import InfraError, ToolError

Json = dict[str, Any]
PROGRAM = "codex-code-mode-host"
_LENGTH = struct.Struct("<I")
_LONGEST_MESSAGE = 60 << 20  # The host hangs up at 64 MiB.


class HostLostError(ToolError):
    """A script can bring the host down, as by filling its memory, so this is no fault of the rollout's."""


def find_program(configured: str | None) -> str:
    if path := configured or os.environ.get("MIMOAGENT_CODE_MODE_HOST_PATH"):
        if found := shutil.which(path):
            return found
        raise InfraError(f"the code-mode host {path} is not a program", cause="no_code_mode_host", fatal=True)
    spec = importlib.util.find_spec("codex_cli_bin")
    if found := shutil.which(Path(spec.origin).parent / "bin" / PROGRAM if spec and spec.origin else PROGRAM):
        return str(found)
    raise InfraError(
        f"code mode (agent.ptc) needs {PROGRAM}, from {extras.describe('codex')}",
        cause="no_code_mode_host",
        fatal=True,
    )


class Host:
    """One process with one session. `serve` answers what scripts ask for, and may raise `ToolError`."""

    def __init__(self, serve: Callable[[Json], Awaitable[Json]], timeout: float) -> None:
        self.failure: BaseException | None = None
        """Why the host is of no more use."""
        self._serve = serve
        self._timeout = timeout
        self._ids = itertools.count(1)
        self._awaited: dict[tuple[str, int], asyncio.Future[Json | None]] = {}
        self._serving: dict[int, asyncio.Task[None]] = {}
        self._process: asyncio.subprocess.Process | None = None
        self._reader: asyncio.Task[None] | None = None

    async def start(self, program: str, memory_mb: int) -> None:
        hello = {"supportedVersions": [1], "requiredCapabilities": [], "optionalCapabilities": []}
        pipe, nowhere = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
        try:
            # It gets none of our variables, which hold keys, and not the terminal's Ctrl-C.
            self._process = await asyncio.create_subprocess_exec(
                program, stdin=pipe, stdout=pipe, stderr=nowhere, env={}, start_new_session=True
            )
            if hasattr(resource, "prlimit"):
                resource.prlimit(self._process.pid, resource.RLIMIT_CORE, (0, 0))
                resource.prlimit(self._process.pid, resource.RLIMIT_DATA, (memory_mb << 20,) * 2)
            self._reader = asyncio.create_task(self._read(self._process))
            await self._exchange({"type": "connection/hello", **hello}, ("connection/ready", 0))
            await self.request("session/open")
        except (OSError, ToolError) as error:
            await self.stop()
            raise InfraError(f"{program} did not start: {error}", cause="code_mode_host_failed") from error
        except asyncio.CancelledError:
            await self.stop()
            raise

    async def request(self, method: str, *, waits: float = 0, **fields: Any) -> Json:
        """The result of an operation that may take `waits` seconds. Of an execution, its first output."""
        number = next(self._ids)
        kind = "execute/initialResponse" if method == "session/execute" else "operation/response"
        request = {"method": method, "sessionId": "agent", **fields}
        message = {"type": "operation/request", "id": number, "request": request}
        result = (await self._exchange(message, (kind, number), waits))["result"]
        if result["status"] != "ok":
            raise ToolError(result["message"])
        value: Json = result["value"]
        return value

    async def settle(self) -> None:
        """Waits for the calls that are being cancelled, so that none goes on after its script has ended."""
        if ending := [task for task in self._serving.values() if task.cancelling()]:
            await asyncio.wait(ending)

    async def stop(self) -> None:
        self._fail(HostLostError("the JavaScript runtime was stopped."))
        await self.settle()
        if self._reader:
            await asyncio.wait([self._reader])
        if self._process:
            await self._process.communicate()

    async def _exchange(self, message: Json, key: tuple[str, int], waits: float = 0) -> Json:
        if self.failure is None:
            future: asyncio.Future[Json | None] = asyncio.get_running_loop().create_future()
            self._awaited[key] = future
            try:
                self._send(message)
                async with clock.timeout(self._timeout + waits):
                    if answer := await future:
                        return answer
            except TimeoutError:
                self._fail(HostLostError("the JavaScript runtime stopped answering."))
            finally:
                del self._awaited[key]
        assert self.failure is not None
        raise self.failure

    def _send(self, message: Json) -> None:
        # The host takes no unpaired surrogate, not even as an escape.
        data = json.dumps(message, ensure_ascii=False).encode(errors="replace")
        if len(data) > _LONGEST_MESSAGE:
            raise ToolError("the data is too large for a script.")
        if self.failure is None and self._process and self._process.stdin:
            self._process.stdin.write(_LENGTH.pack(len(data)) + data)

    async def _read(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdout is not None
        try:
            while True:
                (length,) = _LENGTH.unpack(await process.stdout.readexactly(_LENGTH.size))
                self._receive(json.loads(await process.stdout.readexactly(length)))
        except (EOFError, OSError, ValueError, LookupError, RecursionError):
            self._fail(HostLostError("the JavaScript runtime crashed, perhaps for lack of memory."))

    def _receive(self, message: Json) -> None:
        kind, number = message["type"], message.get("id", 0)
        if self.failure:
            return
        if kind == "delegate/request":
            self._serving[number] = task = asyncio.create_task(self._respond(number, message["request"]))
            task.add_done_callback(lambda _: self._serving.pop(number))
        elif kind == "delegate/cancel" and number in self._serving:
            self._serving[number].cancel()
        elif kind == "connection/rejected":
            self._fail(HostLostError(f"it speaks another protocol: {message}"))
        future = self._awaited.get((kind, number))
        if kind == "operation/response" and message["result"]["status"] != "ok":
            future = future or self._awaited.get(("execute/initialResponse", number))
        if future and not future.done():
            future.set_result(message)

    async def _respond(self, number: int, request: Json) -> None:
        response = {"type": "delegate/response", "id": number}
        try:
            self._send(response | {"result": {"status": "ok", "value": await self._serve(request)}})
        except ToolError as error:
            self._send(response | {"result": {"status": "error", "message": str(error)}})
        except Exception as error:  # noqa: BLE001  (a script must not be able to catch a lost sandbox)
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        if self.failure:
            return
        self.failure = error
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()
        for task in self._serving.values():
            task.cancel()
        for future in self._awaited.values():
            if not future.done():
                future.set_result(None)
