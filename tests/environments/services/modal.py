"""Modal's control plane and command router over gRPC, as far as the SDK uses them for our calls."""

import asyncio
import base64
import io
import json
import secrets
import socket
import tarfile
import time
from collections import deque

from google.protobuf.json_format import MessageToDict
from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from grpclib.server import Server
from modal_proto import api_pb2 as api
from modal_proto import task_command_router_pb2 as router

from tests.environments.services import KEY
from tests.environments.services.base import BaseService, Container, docker

SECRETS = {"token": {"FROM_SECRET": "hush"}, "registry": {"REGISTRY_USERNAME": "u", "REGISTRY_PASSWORD": "p"}}
_LARGEST_MESSAGE = 4 << 20  # gRPC's usual limit
_UNRECORDED = ("TaskExecStdinWrite", "MountPutFile")
_CLAIMS = base64.urlsafe_b64encode(json.dumps({"exp": int(time.time()) + 86400}).encode()).decode()
_JWT = f"e30.{_CLAIMS}.signature"


class Output:
    """One output of a process, which can be read again from a recent offset."""

    def __init__(self, pipe):
        self._pipe, self._recent, self._end = pipe, deque(), 0
        self._reading = None

    async def at(self, offset):
        while offset >= self._end:
            self._reading = self._reading or asyncio.create_task(self._read())
            if not await asyncio.shield(self._reading):
                return b""
        for start, data in reversed(self._recent):
            if start <= offset:
                return data[offset - start :]
        raise GRPCError(Status.OUT_OF_RANGE, "that output is gone")

    async def _read(self):
        if data := await self._pipe.read(1 << 20):
            self._recent.append((self._end, data))
            self._end += len(data)
            while self._end - self._recent[0][0] > 80 << 20:
                self._recent.popleft()
            self._reading = None
        return data


class Execution:
    def __init__(self, process):
        self.process, self.written, self.writing = process, 0, asyncio.Lock()
        self.outputs = {
            router.TASK_EXEC_STDIO_FILE_DESCRIPTOR_STDOUT: Output(process.stdout),
            router.TASK_EXEC_STDIO_FILE_DESCRIPTOR_STDERR: Output(process.stderr),
        }


class Sandbox(Container):
    def __init__(self, tags):
        self.tags = list(tags)
        self.reason = None
        self.executions = {}


class Service(BaseService):
    def __init__(self):
        super().__init__()
        self._images, self._files, self._mounts = {"im-debian": "testbed/debian"}, {}, {}
        self._connections = []

    async def listen(self):
        listener = socket.create_server(("127.0.0.1", 0))
        self._url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._server = Server([self])
        new_protocol = self._server._protocol_factory

        def remember():
            self._connections.append(protocol := new_protocol())
            return protocol

        self._server._protocol_factory = remember
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await self._server.start(sock=listener)
        return {
            "MODAL_SERVER_URL": self._url,
            "MODAL_STREAMS_URL": self._url,
            "MODAL_TOKEN_ID": "ak-test",
            "MODAL_TOKEN_SECRET": KEY,
            "MODAL_CONFIG_PATH": "/no/such/file",
            "MODAL_DISABLE_API_PROXY": "1",
        }

    def cut(self):
        while self._connections:
            if transport := getattr(self._connections.pop().connection, "_transport", None):
                transport.abort()

    async def end(self, sandbox_id, reason):
        """`reason` is one of the SDK's `SandboxTerminationReason`s."""
        sandbox = self._sandbox(sandbox_id)
        sandbox.reason = sandbox.reason or reason
        await sandbox.remove()

    def __mapping__(self):
        """The SDK's own descriptors say what each of our methods takes and gives."""
        services = [*api.DESCRIPTOR.services_by_name.values(), *router.DESCRIPTOR.services_by_name.values()]
        return {
            f"/{service.full_name}/{method.name}": self._handler(method)
            for service in services
            for method in service.methods
            if hasattr(self, method.name)
        }

    def _handler(self, method):
        reply_type = method.output_type._concrete_class

        async def handle(stream):
            request, metadata = await stream.recv_message(), stream.metadata
            if (
                metadata.get("x-modal-token-secret") != KEY
                and metadata.get("authorization") != f"Bearer {_JWT}"
            ):
                raise GRPCError(Status.UNAUTHENTICATED, "wrong token")
            if request.ByteSize() > _LARGEST_MESSAGE:
                raise GRPCError(Status.RESOURCE_EXHAUSTED, "message too large")
            seen = (
                {} if method.name in _UNRECORDED else MessageToDict(request, preserving_proto_field_name=True)
            )
            if fault := self.note(method.name, seen):
                raise GRPCError(Status[fault], f"a test asked for {fault}")
            if method.server_streaming:
                async for fields in getattr(self, method.name)(request):
                    await stream.send_message(reply_type(**fields))
            else:
                fields = await asyncio.shield(self.in_background(getattr(self, method.name)(request)))
                await stream.send_message(reply_type(**fields or {}))

        cardinality = Cardinality.UNARY_STREAM if method.server_streaming else Cardinality.UNARY_UNARY
        return Handler(handle, cardinality, method.input_type._concrete_class, reply_type)

    def _sandbox(self, sandbox_or_task_id):
        if sandbox := self.sandboxes.get(f"sb-{sandbox_or_task_id[3:]}"):
            return sandbox
        raise GRPCError(Status.NOT_FOUND, "no such sandbox")

    async def AuthTokenGet(self, request):
        return {"token": _JWT}

    async def AppGetOrCreate(self, request):
        return {"app_id": f"ap-{request.app_name}"}

    async def EnvironmentGetOrCreate(self, request):
        return {"environment_id": "en-1", "metadata": {"settings": {"image_builder_version": "2025.06"}}}

    async def SecretGetOrCreate(self, request):
        if request.deployment_name not in SECRETS:
            raise GRPCError(Status.NOT_FOUND, f"Secret '{request.deployment_name}' not found")
        name = request.deployment_name
        return {"secret_id": f"st-{name}", "metadata": {"keys": list(SECRETS[name])}}

    async def MountPutFile(self, request):
        self._files[request.sha256_hex] = request.data
        return {"exists": True}

    async def MountBatchedCheckExistence(self, request):
        return {"missing_sha256_hex_hashes": set(request.sha256_hex_hashes) - set(self._files)}

    async def MountGetOrCreate(self, request):
        self._mounts[mount_id := f"mo-{len(self._mounts)}"] = list(request.files)
        return {"mount_id": mount_id}

    async def ImageFromId(self, request):
        if request.image_id not in self._images:
            raise GRPCError(Status.NOT_FOUND, "no such image")
        return {"image_id": request.image_id}

    async def ImageGetOrCreate(self, request):
        image_id, image = f"im-{secrets.token_hex(6)}", await self._build(request.image)
        if not image:
            return {
                "image_id": image_id,
                "result": {"status": "GENERIC_STATUS_FAILURE", "exception": "no luck"},
            }
        self._images[image_id] = image
        return {"image_id": image_id, "result": {"status": "GENERIC_STATUS_SUCCESS"}}

    async def _build(self, image):
        """Only from images that the engine has. Modal's own Python and entry points are left out."""
        ignored = ("ENTRYPOINT", "COPY /python/", "ENV TERMINFO_DIRS", "RUN ln -s /usr/local/bin/python3")
        first, *steps = [line for line in image.dockerfile_commands if line and not line.startswith(ignored)]
        base = self._images[image.base_images[0].image_id] if image.base_images else first.split()[1]
        if not image.base_images and not await docker("image", "inspect", "--format=ok", base):
            return None
        if not steps:
            return base
        files = {
            f.filename[1:]: self._files[f.sha256_hex] for f in self._mounts.get(image.context_mount_id, [])
        }
        context = io.BytesIO()
        with tarfile.open(fileobj=context, mode="w") as archive:
            for name, data in {**files, "Dockerfile": "\n".join([f"FROM {base}", *steps]).encode()}.items():
                (member := tarfile.TarInfo(name)).size = len(data)
                archive.addfile(member, io.BytesIO(data))
        if built := await docker(
            "build", "--quiet", "--force-rm", "--network=none", "-", stdin=context.getvalue()
        ):
            self.images.append(built)
        return built

    async def SandboxCreateV2(self, request):
        reply = await self.SandboxCreate(request)
        access = {"url": self._url, "jwt": _JWT}
        return {**reply, "task_id": f"ta-{reply['sandbox_id'][3:]}", "command_router_access": access}

    async def SandboxCreate(self, request):
        """The first generation, which the SDK uses for GPUs. Modal ignores an image's USER."""
        definition, sandbox = request.definition, Sandbox(request.tags)
        variables = [item for secret in definition.secret_ids for item in SECRETS[secret[3:]].items()]
        options = ["--user=0", *self.extra_options, *(f"--env={name}={value}" for name, value in variables)]
        if not await sandbox.start(self._images[definition.image_id], definition.entrypoint_args, options):
            sandbox.reason = "start_failed"
        self.sandboxes[sandbox_id := f"sb-{secrets.token_hex(12)}"] = sandbox
        return {"sandbox_id": sandbox_id}

    async def SandboxListPage(self, request):
        running = {name: it for name, it in self.sandboxes.items() if not it.reason}
        found = [name for name, it in running.items() if all(tag in it.tags for tag in request.tags)]
        return {"sandboxes": [{"sandbox": {"id": name}} for name in found]}

    async def SandboxGetTaskId(self, request):
        return {"task_id": f"ta-{request.sandbox_id[3:]}"}

    async def TaskGetCommandRouterAccess(self, request):
        return {"url": self._url, "jwt": _JWT}

    async def SandboxTerminate(self, request):
        await self.end(request.sandbox_id, "user_terminated")
        self._sandbox(request.sandbox_id).executions.clear()

    SandboxTerminateV2 = SandboxTerminate

    async def SandboxGetStatus(self, request):
        sandbox = self._sandbox(request.sandbox_id)
        if not sandbox.reason and await sandbox.is_running():
            return {"status": {"state": "STATE_READY", "is_running": True}}
        sandbox.reason = sandbox.reason or ("exited" if await sandbox.exit_code() == "0" else "failed")
        reason = f"TERMINATION_REASON_{sandbox.reason.upper()}"
        return {"status": {"state": "STATE_TERMINATED", "termination_reason": reason}}

    async def TaskExecStart(self, request):
        sandbox = self._sandbox(request.task_id)
        if sandbox.reason:
            raise GRPCError(Status.NOT_FOUND, "the sandbox has ended")
        if request.exec_id not in sandbox.executions:
            options = [f"--workdir={request.workdir}"] if request.workdir else []
            sandbox.executions[request.exec_id] = Execution(await sandbox.exec(request.command_args, options))

    def _execution(self, request):
        if execution := self._sandbox(request.task_id).executions.get(request.exec_id):
            return execution
        raise GRPCError(Status.NOT_FOUND, "no such process")

    async def TaskExecStdinWrite(self, request):
        execution = self._execution(request)
        async with execution.writing:
            if request.offset > execution.written:
                raise GRPCError(Status.FAILED_PRECONDITION, "a gap in the input")
            new, stdin = request.data[execution.written - request.offset :], execution.process.stdin
            execution.written += len(new)
            try:
                if new:
                    stdin.write(new)
                    await stdin.drain()
            except OSError:
                raise GRPCError(Status.FAILED_PRECONDITION, "the input is closed") from None
            if request.eof:
                stdin.close()

    async def TaskExecStdioRead(self, request):
        output, offset = self._execution(request).outputs[request.file_descriptor], request.offset
        while data := await output.at(offset):
            offset += len(data)
            yield {"data": data}
