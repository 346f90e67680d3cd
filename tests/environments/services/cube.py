"""CubeSandbox's REST API, and its proxy to the `envd` of each sandbox, which speaks Connect with JSON.

A snapshot here holds only files. The real one holds the memory too.
"""

import asyncio
import base64
import json
import secrets
import struct
import weakref

from aiohttp import web

from tests.environments.services import KEY
from tests.environments.services.base import BaseService, Container, docker, serve

DOMAIN = "cube.invalid"
# A template has services of its own, envd among them.
_INIT = ["/bin/sh", "-c", "trap : INT; setsid sleep 88888 & while :; do sleep 99999; done"]


def refusal(status, message, **fields):
    return web.json_response({"message": message, **fields}, status=status)


def envelope(message, flags=0):
    data = json.dumps(message).encode()
    return struct.pack(">BI", flags, len(data)) + data


class Sandbox(Container):
    def __init__(self, request):
        self.id, self.request, self.processes, self.expiry = secrets.token_hex(16), request, {}, None
        self.envd_token = secrets.token_hex(8)
        is_public = request.get("network", {}).get("allowPublicTraffic", True)
        self.traffic_token = None if is_public else secrets.token_hex(8)

    async def boot(self, image):
        mounts = json.loads(self.request.get("metadata", {}).get("host-mount", "[]"))
        options = [
            f"--volume={m['hostPath']}:{m['mountPath']}:{'ro' if m['readOnly'] else 'rw'}" for m in mounts
        ]
        return await self.start(image, _INIT, options)

    def describe(self):
        asked = {key: self.request.get(key) for key in ("templateID", "metadata")}
        return {"sandboxID": self.id, "state": "running", **asked}


class Service(BaseService):
    def __init__(self):
        super().__init__()
        self._snapshots, self._transports = {}, weakref.WeakSet()

    async def listen(self):
        api = web.Application(middlewares=[self._guard])
        api.add_routes(
            [
                web.get("/sandboxes", self.list),
                web.post("/sandboxes", self.create),
                web.get("/sandboxes/{id}", self.info),
                web.delete("/sandboxes/{id}", self.kill),
                web.post("/sandboxes/{id}/timeout", self.set_timeout),
                web.post("/sandboxes/{id}/snapshots", self.snapshot),
                web.post("/sandboxes/{id}/rollback", self.rollback),
                web.delete("/templates/{template}", self.delete_template),
            ]
        )
        proxy = web.Application(middlewares=[self._guard], client_max_size=4 << 20)
        for method in (self.Start, self.SendInput, self.SendSignal, self.CloseStdin):
            proxy.router.add_post(f"/process.Process/{method.__name__}", method)
        return {
            "CUBE_API_URL": f"http://127.0.0.1:{await serve(api)}",
            "CUBE_API_KEY": KEY,
            "CUBE_SANDBOX_DOMAIN": DOMAIN,
            "CUBE_PROXY_NODE_IP": "127.0.0.1",
            "CUBE_PROXY_PORT_HTTP": str(await serve(proxy)),
        }

    def cut(self):
        for transport in list(self._transports):
            transport.abort()

    async def end(self, sandbox_id, reason=None):
        if sandbox := self.sandboxes.pop(sandbox_id, None):
            if sandbox.expiry:
                sandbox.expiry.cancel()
            await sandbox.remove()

    def snapshots(self):
        return list(self._snapshots)

    @web.middleware
    async def _guard(self, request, handler):
        self._transports.add(request.transport)
        if request.headers.get("X-API-Key") != KEY:
            return refusal(401, "wrong key")
        name, to_envd = request.match_info.handler.__name__, request.path.startswith("/process.")
        seen = await request.json() if request.can_read_body and not to_envd else {}
        if fault := self.note(name, seen):
            if fault == "full":
                return refusal(500, "CubeMaster returned error code 130597: no more resource", code=500)
            return refusal(fault, f"a test asked for {fault}")
        if not to_envd:
            if "id" in request.match_info and request.match_info["id"] not in self.sandboxes:
                return refusal(404, "sandbox not found")
            return await asyncio.shield(handler(request))
        host = request.headers["Host"]
        sandbox = next((s for s in self.sandboxes.values() if host == f"49983-{s.id}.{DOMAIN}"), None)
        if not sandbox:
            return refusal(502, "the sandbox was not found")
        if request.headers.get("e2b-traffic-access-token") != sandbox.traffic_token:
            return refusal(403, "wrong traffic token")
        if request.headers.get("X-Access-Token") != sandbox.envd_token:
            return refusal(401, "wrong access token", code="unauthenticated")
        if request.content_type != ("application/connect+json" if name == "Start" else "application/json"):
            return refusal(415, "wrong content type")
        return await request.match_info.handler(request, sandbox)

    def _expire_in(self, sandbox, seconds):
        if sandbox.expiry:
            sandbox.expiry.cancel()
        sandbox.expiry = asyncio.get_running_loop().call_later(
            seconds, lambda: self.in_background(self.end(sandbox.id))
        )

    async def list(self, request):
        return web.json_response([sandbox.describe() for sandbox in self.sandboxes.values()])

    async def create(self, request):
        sandbox = Sandbox(await request.json())
        template = sandbox.request["templateID"]
        if not await sandbox.boot(self._snapshots.get(template, template)):
            return refusal(404, f"template {template} not found")
        if sandbox.request.get("metadata", {}).get("stand-in") == "without tokens":
            sandbox.envd_token = sandbox.traffic_token = None
        self.sandboxes[sandbox.id] = sandbox
        self._expire_in(sandbox, sandbox.request.get("timeout", 300))
        tokens = {"envdAccessToken": sandbox.envd_token, "trafficAccessToken": sandbox.traffic_token}
        return web.json_response({**sandbox.describe(), **tokens}, status=201)

    async def info(self, request):
        return web.json_response(self.sandboxes[request.match_info["id"]].describe())

    async def kill(self, request):
        await self.end(request.match_info["id"])
        return web.Response(status=204)

    async def set_timeout(self, request):
        self._expire_in(self.sandboxes[request.match_info["id"]], (await request.json())["timeout"])
        return web.Response(status=204)

    async def snapshot(self, request):
        image = await docker("commit", self.sandboxes[request.match_info["id"]].name)
        self.images.append(image)
        self._snapshots[snapshot_id := f"snap-{secrets.token_hex(6)}"] = image
        return web.json_response({"snapshotID": snapshot_id, "names": []}, status=201)

    async def rollback(self, request):
        sandbox, snapshot_id = self.sandboxes[request.match_info["id"]], (await request.json())["snapshotID"]
        if snapshot_id not in self._snapshots:
            return refusal(404, f"template {snapshot_id} not found")
        await sandbox.remove()
        sandbox.processes.clear()
        await sandbox.boot(self._snapshots[snapshot_id])
        return web.json_response({"sandboxID": sandbox.id, "snapshotID": snapshot_id, "status": "success"})

    async def delete_template(self, request):
        if not self._snapshots.pop(request.match_info["template"], None):
            return refusal(404, "template not found")
        return web.Response(status=204)

    async def Start(self, request, sandbox):
        body = json.loads((await request.read())[5:])
        user = base64.b64decode(request.headers["Authorization"].removeprefix("Basic ")).decode()[:-1]
        response = web.StreamResponse(headers={"Content-Type": "application/connect+json"})
        await response.prepare(request)
        config = body["process"]
        options = [f"--user={user}", f"--workdir={config.get('cwd') or '/'}"]
        process = await sandbox.exec(
            ["sh", "-c", 'echo $$; exec "$@"', "-", config["cmd"], *config["args"]], options
        )
        if (
            not (pid := (await process.stdout.readline()).strip()).isdigit() or user.isdigit()
        ):  # envd wants a name
            error = {"code": "invalid_argument", "message": f"error starting process: {pid.decode()}"}
            await response.write(envelope({"error": error}, 2))
            return response
        if body.get("stdin") is False:
            process.stdin.close()
        sandbox.processes[int(pid)] = process
        await response.write(envelope({"event": {"start": {"pid": int(pid)}}}))
        await asyncio.shield(self.in_background(self._relay(process, response)))
        sandbox.processes.pop(int(pid), None)
        return response

    async def _relay(self, process, response):
        """Output that nobody listens to is lost."""

        async def send(data):
            try:
                await response.write(data)
            except OSError:
                return

        async def copy(name):
            while data := await getattr(process, name).read(1 << 18):
                message = b'{"event":{"data":{"%s":"%s"}}}' % (name.encode(), base64.b64encode(data))
                await send(struct.pack(">BI", 0, len(message)) + message)

        await send(envelope({"event": {"keepalive": {}}}))
        await asyncio.gather(copy("stdout"), copy("stderr"))
        code = await process.wait()
        end = {"exited": True, "status": f"exit status {code}", **({"exitCode": code} if code else {})}
        await send(envelope({"event": {"end": end}}) + envelope({}, 2))

    async def SendInput(self, request, sandbox):
        body = await request.json()
        if not (process := sandbox.processes.get(body["process"]["pid"])):
            return refusal(404, "process not found", code="not_found")
        try:
            process.stdin.write(base64.b64decode(body["input"]["stdin"]))
            await process.stdin.drain()
        except OSError:
            return refusal(500, "error writing to stdin", code="internal")
        return web.json_response({})

    async def CloseStdin(self, request, sandbox):
        if not (process := sandbox.processes.get((await request.json())["process"]["pid"])):
            return refusal(404, "process not found", code="not_found")
        process.stdin.close()
        return web.json_response({})

    async def SendSignal(self, request, sandbox):
        body = await request.json()
        if (pid := body["process"]["pid"]) not in sandbox.processes:
            return refusal(404, "process not found", code="not_found")
        signal = body["signal"].removeprefix("SIGNAL_SIG")
        await docker("exec", sandbox.name, "sh", "-c", f"kill -s {signal} {pid}")
        return web.json_response({})
