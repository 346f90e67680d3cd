"""What both stand-ins share: containers, and the methods by which a test looks in and causes faults."""

import asyncio
import contextlib
import secrets
from asyncio.subprocess import PIPE

from aiohttp import web

from tests.support.engines import RUN_ARGS


async def docker(*arguments, stdin=b""):
    """Its output, or None if it failed."""
    process = await spawn(*arguments)
    output, _ = await process.communicate(stdin)
    return None if process.returncode else output.decode().strip()


async def spawn(*arguments):
    return await asyncio.create_subprocess_exec(
        "docker", *arguments, stdin=PIPE, stdout=PIPE, stderr=PIPE, limit=1 << 20
    )


async def serve(app):
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return runner.addresses[0][1]


class Container:
    started = 0

    async def start(self, image, argv, options=()):
        """Says whether it started."""
        self.name = f"stand-in-{secrets.token_hex(6)}"
        run = ["run", "--detach", "--log-driver=none", "--pids-limit=1024", *RUN_ARGS, *options]
        ok = bool(await docker(*run, "--name", self.name, "--entrypoint", argv[0], image, *argv[1:]))
        Container.started += ok
        return ok

    async def exec(self, argv, options=()):
        """As on the services, the process and its input outlive the caller's connection."""
        return await spawn("exec", "--interactive", *options, self.name, *argv)

    async def is_running(self):
        return await docker("inspect", "--format={{.State.Running}}", self.name) == "true"

    async def exit_code(self):
        return await docker("inspect", "--format={{.State.ExitCode}}", self.name)

    async def remove(self):
        await docker("rm", "--force", self.name)


class BaseService:
    def __init__(self):
        self.sandboxes = {}
        self.images = []
        self.extra_options = []
        self._calls = []
        self._faults = {}
        self._tasks = set()

    def calls(self, method):
        """The requests of one kind since `reset`."""
        return [request for name, request in self._calls if name == method]

    def fail(self, method, *statuses):
        """Answers the next requests of one kind with these. A None lets one through."""
        self._faults[method] = list(statuses)

    def reset(self):
        self._calls.clear()
        self._faults.clear()
        self.extra_options = []

    def run_with(self, *options):
        """More options of `docker run`, until `reset`."""
        self.extra_options = options

    def note(self, method, request):
        """Records a request, and gives the fault that is due."""
        self._calls.append((method, request))
        return self._faults[method].pop(0) if self._faults.get(method) else None

    def in_background(self, work):
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def created(self):
        return Container.started

    async def running(self):
        alive = (await docker("ps", "--format={{.Names}}")).split()
        return [sandbox_id for sandbox_id, sandbox in self.sandboxes.items() if sandbox.name in alive]

    async def close(self):
        if names := [sandbox.name for sandbox in self.sandboxes.values()]:
            await docker("rm", "--force", *names)
        if self.images:
            await docker("rmi", *reversed(self.images))
        with contextlib.suppress(TimeoutError, ValueError):
            await asyncio.wait(self._tasks, timeout=1)
