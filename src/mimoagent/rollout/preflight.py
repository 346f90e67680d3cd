"""What can be known to fail is refused before any sandbox starts."""

import dataclasses
from collections.abc import Sequence

from mimoagent import registry
from mimoagent.errors import InputError
from mimoagent.rollout.resources import backend_for, dataset_for, rubric_for
from mimoagent.rollout.unit import Unit

_SHOWN = 10


def check_units(units: Sequence[Unit]) -> None:
    problems = []
    for unit in {(unit.task.id, unit.profile): unit for unit in units}.values():
        try:
            check_unit(unit)
        except InputError as error:
            problems.append(f"{unit.task.id}: {str(error).removeprefix(f'{unit.task.id}: ')}")
    if len(problems) > _SHOWN:
        problems[_SHOWN:] = [f"... and {len(problems) - _SHOWN} more tasks"]
    if problems:
        raise InputError("\n".join(problems))


def check_unit(unit: Unit) -> None:
    config = unit.profile.config
    backend, dataset = backend_for(config), dataset_for(unit)
    if config.model is None and unit.profile.replay is None:
        raise InputError("the config has no `model` block")
    if dataset.needs_isolation and not backend.isolated:
        raise InputError(
            f"a {unit.task.dataset_type} task needs its own image and paths like /tests, which the "
            f"{config.environment.environment_class} backend cannot give it. "
            "Use Docker: --environment-class docker"
        )
    rubric_for(unit, dataset)
    if unit.profile.replay is None:
        agent = registry.resolve("agent", config.agent.type)
        agent.check_task(config.agent, unit.task.row.briefing(), has_sandbox=backend.runs_commands)
    spec = dataset.sandbox()
    if unit.task.row.routing:
        spec = dataclasses.replace(spec, routing=unit.task.row.routing)
    backend.check_spec(config.environment, spec)
