"""One running Compose project. Images are ours to pull and build, so Compose only wires and starts them."""

import json
import logging
import secrets
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mimoagent.environments.base import SIDECAR_FAILED
from mimoagent.environments.docker import facts, images
from mimoagent.environments.docker.compose import removal
from mimoagent.environments.docker.compose.plan import READY_FILE, Copy, Plan
from mimoagent.environments.docker.compose.sidecar import Sidecar
from mimoagent.environments.docker.config import DockerConfig
from mimoagent.environments.docker.container import Reachable
from mimoagent.environments.docker.engine import Engine
from mimoagent.environments.spec import MAIN_SERVICE, Compose, SandboxSpec
from mimoagent.errors import InconclusiveError, InfraError, MimoagentError, SandboxWreckedError

log = logging.getLogger(__name__)

# An entrypoint gets 10 s to come to its arguments, as it does without Compose.
_AWAIT_ENTRYPOINT = f"""i=0; until rm {READY_FILE} || [ $((i += 1)) = 100 ]; do sleep 0.1; done"""
_KILLED_OR_TERMINATED = (137, 143)


class Project(Reachable):
    """Commands go to its service `main`."""

    def __init__(self, engine: Engine, config: DockerConfig, spec: SandboxSpec, compose: Compose) -> None:
        self._project = removal.PREFIX + secrets.token_hex(6)
        super().__init__(engine, self._container_of(MAIN_SERVICE))
        self._config, self._compose = config, compose
        self._plan = Plan(config, spec, compose)
        self._clean_up = removal.when_the_owner_dies(engine, self._project)

    @property
    def has_own_processes(self) -> bool:
        """Whether `main` sees no other's."""
        return not any("pid" in service for service in self._plan.services.values())

    async def up(
        self, image: str, labels: Mapping[str, str], env: Mapping[str, str], mounts: Mapping[str, Path]
    ) -> None:
        """Returns once every service runs and is healthy. The arguments but for `labels` are `main`'s."""
        plan, engine = self._plan, await facts.of(self._engine)
        if engine.is_podman:
            raise InfraError("Compose needs Docker, and this engine is Podman")
        if plan.mounts_host_files and not engine.is_local:
            raise InfraError("the Compose file mounts files, which an engine elsewhere cannot see")
        plan.equip_main(env, mounts)
        document = plan.render(await self._images(image), labels)
        if plan.copies:
            await self._call(document, "create")
        for each in plan.copies:
            await self._copy_in(each)
        await self._call(document, "up", "--detach", "--wait", "--no-recreate")
        if plan.keeps_main_alive:
            await self._client.call("exec", self.name, "/bin/sh", "-c", _AWAIT_ENTRYPOINT)

    def sidecar(self, service: str) -> Sidecar:
        return Sidecar(service, Reachable(self._engine, self._container_of(service)))

    async def check_sidecars(self) -> None:
        reports = []
        for service in self._compose.sidecars:
            state = await self._state(service)
            if state is None or await self._was_stopped(service, state):
                await self._engine.require()
                message = f"the service {service} was stopped or removed from outside"
                raise InfraError(message, cause=SIDECAR_FAILED)
            if _has_failed(state):
                reports.append(await self._report(service, state))
        if reports:
            raise InconclusiveError("\n".join(reports), cause=SIDECAR_FAILED)

    async def explain_loss(self, detail: str) -> MimoagentError:
        state = await self._state(MAIN_SERVICE)
        if state and state["Status"] == "running":
            return SandboxWreckedError(f"the sandbox is broken: {detail}")
        if not state or state["Status"] != "exited":
            return await self._lost(f"its state is: {state['Status'] if state else 'removed'}")
        return await self._explain_end(state["ExitCode"])

    async def remove(self) -> None:
        """Never raises: a rollout's result must not be lost over what `gc` can mend."""
        try:
            await removal.remove(self._engine, self._project)
        except InfraError as error:
            log.warning("%s", error)
        else:
            self._clean_up.cancel()

    def _container_of(self, service: str) -> str:
        return f"{self._project}-{service}-1"

    async def _images(self, main_image: str) -> dict[str, str]:
        """By service. One may name as its image what another builds."""
        config, services = self._config, self._plan.services
        found = {name: await images.build(config, recipe) for name, recipe in self._compose.builds.items()}
        found[MAIN_SERVICE] = main_image
        built = {services[name].get("image"): image for name, image in found.items()}
        for name in services.keys() - found.keys():
            named = services[name]["image"]
            found[name] = built.get(named) or config.image_for(SandboxSpec(image=named)) or named
            if named not in built:
                await images.pull(config, found[name])
        return found

    async def _copy_in(self, copy: Copy) -> None:
        container = self._container_of(copy.service)
        if Path(copy.source).is_file():
            # A mount would make the directories above the file. `cp` makes them only for an archive's entry.
            entry = tarfile.TarInfo(copy.target.lstrip("/")).tobuf() + bytes(2 * tarfile.BLOCKSIZE)
            await self._client.call("cp", "-", f"{container}:/", stdin=entry)
        reply = await self._client.call("cp", copy.source, f"{container}:{copy.target}", timeout=600)
        if not reply.ok:
            raise InfraError(f"cannot copy {copy.source} into {copy.service}: {reply.complaint}")

    async def _call(self, document: bytes, *arguments: str) -> None:
        options = [
            "--project-name",
            self._project,
            "--project-directory=/",
            "--env-file=/dev/null",
            "--file=-",
        ]
        reply = await self._client.call(
            "compose", *options, "--progress=quiet", *arguments, stdin=document, timeout=self._compose.timeout
        )
        if reply.ok:
            return
        if not (await self._engine.call("compose", "version")).ok:
            probe = f"{self._client.executable} compose version"
            raise InfraError(f"the task needs Docker Compose. Install it, until `{probe}` works")
        states = {service: await self._state(service) for service in self._plan.services}
        failed = {service: state for service, state in states.items() if state and _has_failed(state)}
        reports = [await self._report(service, state) for service, state in failed.items()]
        raise InfraError("\n".join([f"the services did not start: {reply.complaint}", *reports]))

    async def _state(self, service: str) -> dict[str, Any] | None:
        inspect = ["container", "inspect", "--format={{json .State}}", self._container_of(service)]
        reply = await self._engine.call(*inspect)
        return json.loads(reply.stdout) if reply.ok else None

    async def _was_stopped(self, service: str, state: Mapping[str, Any]) -> bool:
        """By a call of the engine's API, which the agent cannot make."""
        if state["Status"] != "exited":
            return state["Status"] not in ("running", "restarting")
        ending = await facts.ending(self._engine, self._container_of(service))
        if ending and ending.status is not None:
            return ending.killed
        # The engine keeps only its latest events, so the status may be all that is left to go by.
        return state["ExitCode"] in _KILLED_OR_TERMINATED and not state["OOMKilled"]

    async def _report(self, service: str, state: Mapping[str, Any]) -> str:
        what = f"ended with status {state['ExitCode']}" if state["ExitCode"] else "is unhealthy"
        logs = await self._client.call("logs", "--tail=10", self._container_of(service))
        return f"the service {service} {what}. Its log ends with: {(logs.stdout + logs.stderr)[-500:]}"


def _has_failed(state: Mapping[str, Any]) -> bool:
    """A service that has ended with 0 has done its job, or was asked to end."""
    return bool(
        state["ExitCode"] or (state["Running"] and state.get("Health", {}).get("Status") == "unhealthy")
    )
