"""What can be known to fail is refused before any sandbox starts."""

import dataclasses
import inspect
from collections.abc import Iterator, Sequence

from mimoagent import registry
from mimoagent.agents.template_check import template_warnings
from mimoagent.agents.user import SimulatedUser
from mimoagent.datasets.base import Dataset
from mimoagent.errors import InputError
from mimoagent.grading.rewards.built_in import AgainstReference
from mimoagent.rollout.config import backend_for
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


def template_slips(units: Sequence[Unit]) -> Iterator[str]:
    """A warning for each variable that a template will not get, and for answers that nothing reads."""
    for profile in dict.fromkeys(unit.profile for unit in units):
        yield from template_warnings(profile.config, (unit.briefing().row for unit in units))
    unit = units[0]
    is_fine = (
        unit.profile.skip_reward
        or unit.profile.replay
        or "answer" not in unit.task.row
        or unit.rewards(unit.new_dataset())
    )
    if not is_fine:
        yield "The rows have an `answer`, but nothing grades them. Add `rewards: [exact_match]` or `[math]`."


def check_unit(unit: Unit) -> None:
    config = unit.profile.config
    backend, dataset = backend_for(config), unit.new_dataset()
    if config.model is None and unit.profile.replay is None:
        raise InputError("the config has no `model` block")
    if dataset.needs_isolation and not backend.isolated:
        raise InputError(
            f"a {unit.task.dataset_type} task needs its own image and paths like /tests, which the "
            f"{config.environment.environment_class} backend cannot give it. "
            "Use Docker: --environment-class docker"
        )
    rewards = unit.rewards(dataset)
    for entry in rewards:
        if isinstance(entry.scorer, AgainstReference):
            entry.scorer.references(unit.task.row)
    if not backend.runs_commands:
        _check_needs_no_sandbox(unit, dataset, is_graded=bool(rewards))
    if unit.profile.replay is None:
        agent = registry.resolve("agent", config.agent.type)
        briefing = unit.briefing()
        # A plug-in may have a method of its own by this name.
        if inspect.ismethod(agent.check_task):
            agent.check_task(config.agent, briefing, has_sandbox=backend.runs_commands)
        if config.user_agent:
            SimulatedUser.check_task(config.user_agent, briefing, has_sandbox=backend.runs_commands)
    spec = dataset.sandbox()
    if unit.task.row.routing:
        spec = dataclasses.replace(spec, routing=unit.task.row.routing)
    backend.check_spec(config.environment, spec)


def _check_needs_no_sandbox(unit: Unit, dataset: Dataset, *, is_graded: bool) -> None:
    grading = dataset.config
    needs = {
        f"this {unit.task.dataset_type} task": dataset.needs_sandbox,
        "the judge": is_graded and unit.rubric(dataset),
        "environment.anti_hack_cleanup": grading.anti_hack_cleanup,
        "environment.answer_leak_blocklist": grading.answer_leak_blocklist,
    }
    if needy := next((name for name, is_set in needs.items() if is_set), None):
        raise InputError(
            f"{needy} needs a sandbox, and environment.environment_class is none. Choose a backend"
        )
