"""What can be known to fail is refused before any sandbox starts."""

import dataclasses
import inspect
from collections.abc import Iterator, Sequence

from mimoagent.agents.mcp import check_mcp_servers
from mimoagent.agents.template_check import template_warnings
from mimoagent.agents.user import SimulatedUser
from mimoagent.datasets.base import Dataset
from mimoagent.datasets.skipping import ADVICE, Skipped
from mimoagent.errors import InputError
from mimoagent.grading.rewards.built_in import AgainstReference
from mimoagent.rollout.unit import Profile, Unit

_SHOWN = 10


def check_units(units: Sequence[Unit]) -> None:
    refused = _refused(units)
    if refused:
        raise _refusal(refused, advise=len(refused) < len({unit.task.id for unit in units}))


def without_invalid(
    units: Sequence[Unit], skipped: Sequence[Skipped] | None
) -> tuple[Sequence[Unit], Sequence[Skipped]]:
    """The units whose task can run, and `skipped` with the other tasks. With None, nothing is left out."""
    if skipped is None:
        return units, ()
    refused = _refused(units)
    left_out = {each.instance_id for each in refused}
    if kept := [unit for unit in units if unit.task.id not in left_out]:
        return kept, [*skipped, *refused]
    raise _refusal(refused, advise=False)


def _refused(units: Sequence[Unit]) -> list[Skipped]:
    refused: dict[str, Skipped] = {}
    task, profiles = None, set[Profile]()
    for unit in units:
        # The units of a group follow each other, and one check serves all that have the same config.
        if unit.task is not task:
            task, profiles = unit.task, set()
        if unit.profile in profiles:
            continue
        profiles.add(unit.profile)
        try:
            check_unit(unit)
        except InputError as error:
            message = f"{unit.task.id}: {str(error).removeprefix(f'{unit.task.id}: ')}"
            refused.setdefault(unit.task.id, Skipped.because(message, unit.task.id))
    return list(refused.values())


def _refusal(refused: Sequence[Skipped], *, advise: bool) -> InputError:
    lines = [each.message for each in refused[:_SHOWN]]
    if len(refused) > _SHOWN:
        lines.append(f"... and {len(refused) - _SHOWN} more tasks")
    return InputError("\n".join([*lines, *[ADVICE] * advise]))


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
    profile = unit.profile
    config, backend, dataset = profile.config, profile.backend, unit.new_dataset()
    if config.model is None and profile.replay is None:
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
    if profile.replay is None:
        agent, briefing = profile.agent, unit.briefing()
        check_mcp_servers(agent, config.agent, briefing, has_sandbox=backend.runs_commands)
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
