import itertools
import json

import pytest_asyncio

from mimoagent import registry
from mimoagent.agents.base import AgentContext
from mimoagent.environments.docker import DockerEnvironment
from mimoagent.trajectory.messages import text_of
from tests.support.engines import RUN_ARGS

_numbers = itertools.count()


class Bench:
    """Calls an agent type's tools as a model would, and counts the round trips that each call costs."""

    def __init__(self, environment):
        self.environment = environment
        self.cwd = environment.cwd
        self.trips = 0

    async def use(self, agent_type, **keys):
        kind = registry.resolve("agent", agent_type)
        self.agent = kind(kind.Config(**keys), AgentContext(None, self.environment))
        await self.agent.start()
        return self

    async def call(self, name, arguments=None, /, **keys):
        text = arguments if isinstance(arguments, str) else json.dumps({**(arguments or {}), **keys})
        answers, self.trips = [], 0
        await self.agent.toolbox.answer(
            [{"id": "c", "function": {"name": name, "arguments": text}}], answers.append
        )
        self.cost, self.answer = self.trips, answers[0]
        return text_of(self.answer.message)

    async def sh(self, command):
        result = await self.environment.execute(command)
        assert result.ok, result.output
        return result.output

    async def put(self, path, data, mode=None):
        await self.environment.write_file(path, data, mode=mode)

    async def get(self, path):
        return await self.environment.read_file(path)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def container(busybox):
    async with DockerEnvironment(DockerEnvironment.Config(image=busybox, run_args=RUN_ARGS)) as environment:
        yield environment


@pytest_asyncio.fixture(loop_scope="module")
async def bench(container, monkeypatch):
    """In a new directory of a busybox container."""
    directory = f"/work/{next(_numbers)}"
    await container.execute(f"mkdir -p {directory}")
    monkeypatch.setattr(container, "cwd", directory)
    bench, run = Bench(container), container._runner.run

    async def counted(command):
        bench.trips += 1
        return await run(command)

    monkeypatch.setattr(container._runner, "run", counted)
    return bench
