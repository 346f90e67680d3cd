"""Pulls or builds each image once, however many rollouts wait for it."""

import asyncio
import hashlib
import json
import logging
import os
import shutil
import time
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mimoagent.environments.docker import facts, rate_limit
from mimoagent.environments.docker.config import DockerConfig
from mimoagent.environments.docker.engine import Engine
from mimoagent.environments.fetching import fetching
from mimoagent.environments.spec import ImageBuild
from mimoagent.errors import InfraError

log = logging.getLogger(__name__)

_PROGRESS_INTERVAL = 15


@dataclass(slots=True)
class _Job:
    task: asyncio.Task[None]
    waiters: int = 0


_jobs: dict[tuple[asyncio.AbstractEventLoop, str, str], _Job] = {}
_present: set[tuple[str, str]] = set()
_entrypoints: dict[tuple[str, str], list[str]] = {}
# The images that the engine lacked until this process pulled them, least recently wanted first.
_pulled: dict[tuple[str, str], None] = {}


def forget(config: DockerConfig, image: str) -> None:
    """Has the next rollout ask the engine again, in case the image was removed."""
    _present.discard((config.executable, image))
    _entrypoints.pop((config.executable, image), None)


async def pull(config: DockerConfig, image: str) -> None:
    if (key := (config.executable, image)) in _pulled:
        _pulled[key] = _pulled.pop(key)
    await _share(config, image, lambda: _pull(config, image))


async def entrypoint(config: DockerConfig, image: str) -> list[str]:
    if (key := (config.executable, image)) not in _entrypoints:
        inspect = ["image", "inspect", "--format={{json .Config}}", "--", image]
        if not (reply := await Engine.of(config).call(*inspect)).ok:
            raise InfraError(f"cannot inspect {image}: {reply.complaint}", cause="sandbox_start_failed")
        _entrypoints[key] = (json.loads(reply.stdout) or {}).get("Entrypoint") or []
    return _entrypoints[key]


async def build(config: DockerConfig, recipe: ImageBuild) -> str:
    """The tag of the built image, which is named after its content."""
    arguments = [*_platform(config), *config.build_args, *recipe.options]
    try:
        tag = f"mimoagent-build:{await asyncio.to_thread(_digest, recipe.context, arguments)}"
    except OSError as error:
        raise InfraError(f"cannot read the build context: {error}", cause="image_build_failed") from error
    await _share(config, tag, lambda: _build(Engine.of(config), recipe, tag, arguments))
    return tag


async def _share(config: DockerConfig, image: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """All who ask meanwhile get the same outcome. The work is cancelled only with the last of them."""
    if (config.executable, image) in _present:
        return
    key = (asyncio.get_running_loop(), config.executable, image)
    job = _jobs.get(key) or _jobs.setdefault(key, _Job(asyncio.create_task(work())))
    job.waiters += 1
    try:
        await asyncio.shield(job.task)
        _present.add((config.executable, image))
    finally:
        job.waiters -= 1
        if not job.waiters:
            del _jobs[key]
            if job.task.cancel():
                await asyncio.wait([job.task])


async def _is_present(engine: Engine, image: str) -> bool:
    return (await engine.call("image", "inspect", "--format={{.Id}}", "--", image)).ok


async def _pull(config: DockerConfig, image: str) -> None:
    engine, policy = Engine.of(config), config.run_option("--pull")
    was_present = await _is_present(engine, image)
    if was_present and policy != "always":
        return
    if policy == "never":
        raise InfraError(
            f"the engine has no image {image}, and run_args says --pull never", cause="image_pull_failed"
        )
    await _make_room(config, engine)
    log.info("Pulling %s", image)
    progress = _PullProgress(image)
    arguments = ["pull", *_platform(config), "--", image]
    with fetching(f"pulling {image}"):
        reply = await rate_limit.wait_out(
            engine, lambda: engine.call(*arguments, timeout=config.pull_timeout, progress=progress.add)
        )
    if not reply.ok:
        raise InfraError(f"cannot pull {image}: {reply.complaint}", cause="image_pull_failed")
    log.info("Pulled %s in %.0f s", image, time.monotonic() - progress.began)
    if not was_present:
        _pulled[config.executable, image] = None


async def _make_room(config: DockerConfig, engine: Engine) -> None:
    """Removes only images that we pulled. Without --force, the engine keeps any that a container uses."""
    for executable, image in list(_pulled):
        disks = [await asyncio.to_thread(shutil.disk_usage, root) for root in await facts.storage(engine)]
        if all(disk.free >= config.min_free_bytes for disk in disks):
            return
        if executable == config.executable and (await engine.call("rmi", "--", image, timeout=300)).ok:
            _pulled.pop((executable, image), None)
            forget(config, image)
            log.info("Removed %s, which this run had pulled, because the disk is nearly full", image)


async def _build(engine: Engine, recipe: ImageBuild, tag: str, arguments: Sequence[str]) -> None:
    if await _is_present(engine, tag):
        return
    log.info("Building %s from %s", tag, recipe.context)
    began, context = time.monotonic(), str(recipe.context.absolute())
    call = ["build", "--force-rm", *arguments, "--tag", tag, context]
    with fetching(f"building {recipe.context}"):
        reply = await rate_limit.wait_out(engine, lambda: engine.call(*call, timeout=recipe.timeout))
    if not reply.ok:
        output = f"{reply.stdout[-1500:]}\n{reply.stderr[-1500:]}".strip()
        raise InfraError(f"cannot build {recipe.context}:\n{output}", cause="image_build_failed")
    log.info("Built %s in %.0f s", tag, time.monotonic() - began)


def _platform(config: DockerConfig) -> list[str]:
    platform = config.run_option("--platform")
    return [f"--platform={platform}"] if platform else []


def _digest(context: Path, arguments: Sequence[str]) -> str:
    digest = hashlib.sha256(repr(list(arguments)).encode())
    if not any(argument.startswith("--file=") for argument in arguments):
        (context / "Dockerfile").stat()
    for path in sorted(context.rglob("*")):
        content = os.fsencode(path.readlink()) if path.is_symlink() else b""
        if not content and path.is_file():
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").digest()
        digest.update(repr((str(path.relative_to(context)), path.lstat().st_mode, content)).encode())
    return digest.hexdigest()[:32]


class _PullProgress:
    def __init__(self, image: str) -> None:
        self.began = self._reported = time.monotonic()
        self._image = image
        self._text = b""

    def add(self, data: bytes) -> None:
        self._text += data
        if time.monotonic() - self._reported >= _PROGRESS_INTERVAL:
            self._reported = time.monotonic()
            done, layers = self._text.count(b": Pull complete"), self._text.count(b": Pulling fs layer")
            log.info("Pulling %s: %d of %d layers", self._image, done, layers)
