"""Drives a task folder's dataset type on real Docker, in the runner's order, with a command for an agent."""

from dataclasses import dataclass

from mimoagent import registry
from mimoagent.datasets.config import GradingConfig
from mimoagent.datasets.loading import load_tasks
from mimoagent.environments.docker import DockerEnvironment
from tests.support import engines

REFERENCE = object()


@dataclass
class Outcome:
    reward: float
    output: str
    extra: dict
    patch: str
    flags: set
    said: str


async def roll_out(source, agent="true", *, patch=None, **grading):
    [task] = load_tasks(source)
    dataset = registry.resolve("dataset", task.dataset_type)(task.row, GradingConfig(**grading))
    config = DockerEnvironment.Config(**engines.docker_block(cwd="/not/the/tasks"))
    said = ""
    async with DockerEnvironment(config, dataset.sandbox()) as environment:
        await dataset.setup(environment)
        environment.keep_processes()
        if patch is not None:
            await dataset.apply_patch(environment, patch)
        elif agent is REFERENCE:
            await dataset.apply_reference(environment)
        else:
            result = await environment.execute(f"set -e\n{agent}", timeout=120)
            assert result.ok, result.output
            said = result.output
        if not dataset.keeps_processes:
            await environment.stop_processes()
        patch = await dataset.take_patch(environment)
        grade = await dataset.grade(environment, lambda spec: DockerEnvironment(config, spec))
    return Outcome(grade.reward, grade.output, grade.extra, patch, dataset.flags, said)
