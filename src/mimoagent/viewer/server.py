"""The viewer's HTTP server: GET only, on loopback, for its own page alone."""

import asyncio
import errno
import re
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

import xxhash
from aiohttp import web
from aiohttp.typedefs import Handler

from mimoagent.analysis.runs import Run
from mimoagent.errors import InputError
from mimoagent.trajectory.storage import to_json
from mimoagent.viewer import api
from mimoagent.viewer.shelf import NotFoundError, Shelf

T = TypeVar("T")
_ADDRESS = "127.0.0.1"
_USUAL_PORT = 7878
_TURN_SECONDS = 0.03
# Any port, since a tunnel may change it. Any other name is a site that has pointed its DNS at us.
_OWN_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.I)
_PAGE = Path(__file__).with_name("page")
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {
    # With Trusted Types required and none allowed, the browser refuses to parse any string as markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; media-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


@asynccontextmanager
async def serving(runs: Sequence[Run], port: int | None = None) -> AsyncIterator[str]:
    """Gives the page's address."""
    with ThreadPoolExecutor(1) as reader:
        # A question that the page has given up, such as the search for half a word, gets no more turns.
        runner = web.AppRunner(
            _Site(Shelf(runs), reader).app, access_log=None, shutdown_timeout=1, handler_cancellation=True
        )
        await runner.setup()
        try:
            await _listen(runner, port)
            yield f"http://{_ADDRESS}:{runner.addresses[0][1]}/"
        finally:
            await runner.cleanup()


async def _listen(runner: web.AppRunner, port: int | None) -> None:
    try:
        await web.TCPSite(runner, _ADDRESS, _USUAL_PORT if port is None else port).start()
    except OSError as error:
        if port is not None:
            cause = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
            raise InputError(f"cannot listen on port {port}: {cause}. Choose another --port.") from None
        await _listen(runner, 0)


class _Site:
    def __init__(self, shelf: Shelf, reader: ThreadPoolExecutor) -> None:
        self._shelf = shelf
        self._questions = api.questions()
        self._reader = reader
        """The one thread that touches the shelf."""
        self._salt = secrets.token_hex()
        """Or a page left open would take a new server's first revision for the one that it has."""
        self._assets = {
            f"/{path.relative_to(_PAGE).as_posix()}": path
            for path in _PAGE.rglob("*")
            if path.suffix in _TYPES
        } | {"/": _PAGE / "index.html"}
        self.app = web.Application(middlewares=[_guard])
        self.app.on_response_prepare.append(_add_headers)
        self.app.router.add_get("/api/file", self._file)
        self.app.router.add_get(f"/api/{{question:{'|'.join(self._questions)}}}", self._answer)
        for route in self._assets:
            self.app.router.add_get(route, self._asset)
        for work in (shelf.refresh, shelf.report):
            reader.submit(work)  # while the page loads; a failure comes again with its first request

    async def _asset(self, request: web.Request) -> web.Response:
        path = self._assets[request.path]
        return web.Response(body=path.read_bytes(), content_type=_TYPES[path.suffix], charset="utf-8")

    async def _answer(self, request: web.Request) -> web.Response:
        question = self._questions[request.match_info["question"]]

        def ask() -> tuple[api.Answer, str]:
            answer = question(self._shelf, request.query)
            return answer, f'"{xxhash.xxh64_hexdigest(ascii((self._salt, answer.revision)).encode())}"'

        answer, tag = await self._reading(ask)
        if request.headers.get("If-None-Match") == tag:
            return web.Response(status=304)
        groundwork = iter(answer.groundwork)
        while await self._in_turn(lambda: _work_for_a_turn(groundwork)):
            pass
        text = await self._in_turn(lambda: to_json(answer.build()))
        return web.json_response(text=text, headers={"ETag": tag})

    async def _file(self, request: web.Request) -> web.Response:
        query = request.query
        path = await self._reading(lambda: api.rollout_files(self._shelf, query).path(query.get("name", "")))
        # Not a FileResponse, which would serve a `.gz` beside the file that was checked.
        body = await asyncio.to_thread(path.read_bytes)
        return web.Response(body=body, content_type="text/plain", charset="utf-8")

    async def _reading(self, work: Callable[[], T]) -> T:
        def refreshed() -> T:
            self._shelf.refresh()
            return work()

        return await self._in_turn(refreshed)

    async def _in_turn(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._reader, work)


def _work_for_a_turn(steps: Iterator[None]) -> bool:
    """Whether any steps may be left."""
    end = time.monotonic() + _TURN_SECONDS
    return any(time.monotonic() > end for _ in steps)


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not _OWN_HOST.fullmatch(request.headers.get("Host", "")):
        return _refusal(403, "The viewer answers only to localhost and 127.0.0.1.")
    is_foreign = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    if is_foreign and request.path != "/":
        return _refusal(403, "The viewer answers only its own page.")
    try:
        return await handler(request)
    except (InputError, OSError) as error:
        return _refusal(404 if isinstance(error, NotFoundError | FileNotFoundError) else 400, str(error))


def _refusal(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
