"""Drives a dataset type through one rollout, with a shell script for an agent."""

import difflib
from contextlib import asynccontextmanager

from mimoagent import registry
from mimoagent.datasets.config import GradingConfig
from mimoagent.datasets.generic import Generic
from mimoagent.environments.spec import SandboxSpec
from tests.support import daemonless, engines

GIT = """
export GIT_AUTHOR_NAME=t GIT_AUTHOR_EMAIL=t@localhost GIT_COMMITTER_NAME=t GIT_COMMITTER_EMAIL=t@localhost
export GIT_CONFIG_GLOBAL=/dev/null
"""


def sandbox(backend, spec=None, **keys):
    """`backend` is local, bubblewrap, or the image for Docker: debian or busybox."""
    block = {"environment_class": "local", **keys}
    if backend == "bubblewrap":
        block = daemonless.bubblewrap_block(image="testbed/debian", **keys)
    elif backend != "local":
        block = engines.docker_block(image=engines.need_image(f"testbed/{backend}"), **keys)
    kind = registry.resolve("environment", block["environment_class"])
    return kind(kind.Config(**block), spec or SandboxSpec(default_cwd="/testbed"))


async def shell(environment, script, **options):
    result = await environment.execute(f"set -e\n{GIT}{script}", timeout=120, **options)
    assert result.ok, result.output
    return result.output


def make(row, kind=Generic, **config):
    return kind(kind.Row.model_validate({"instance_id": "task", **row}), GradingConfig(**config))


@asynccontextmanager
async def started(backend, dataset, image="", **keys):
    """A sandbox after set-up. The script `image` stands for what the task's image holds."""
    async with sandbox(backend, dataset.sandbox(), **keys) as environment:
        if image:
            await shell(environment, image)
        await dataset.setup(environment)
        yield environment


async def finish(dataset, environment):
    await environment.stop_processes()
    await dataset.take_patch(environment)
    return await dataset.grade(environment, None)


async def rollout(backend, dataset, agent, image="", **keys):
    async with started(backend, dataset, image, **keys) as environment:
        await shell(environment, agent)
        return await finish(dataset, environment)


def unified(path, before, after):
    names = f"a/{path}" if before else "/dev/null", f"b/{path}"
    return "".join(difflib.unified_diff(before.splitlines(True), after.splitlines(True), *names))
