"""The second phase, as a rollout has it: an agent works on the task. `rollout.replay` has the other acts."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mimoagent import registry
from mimoagent.agents.base import Agent, AgentContext, AgentResult
from mimoagent.agents.budget import Budget
from mimoagent.agents.skills import find_skills, with_listing
from mimoagent.agents.user import SimulatedUser
from mimoagent.environments.base import Environment
from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import (
    ContextOverflowError,
    InfraError,
    InputError,
    LimitExceededError,
    ModelQueryError,
    SandboxWreckedError,
)
from mimoagent.models.base import Reply
from mimoagent.rollout import services
from mimoagent.rollout.attempt import Act, Attempt, before_any_agent
from mimoagent.rollout.outcome import AGENT_MAY_HAVE_CAUSED, Doubt, Failure, Work
from mimoagent.tools.mcp import SERVER_FAILED
from mimoagent.trajectory import views
from mimoagent.trajectory.messages import Message

log = logging.getLogger(__name__)

_OVERFLOWS_THAT_STOP_A_RUN = 3
_FAILED_STARTS = ("setup_failed", "install_failed", "image_unfit", "relay_start_failed", SERVER_FAILED)
"""After the first step these may be the agent's doing, since it has started in this sandbox before."""


class AgentWorks(Act):
    async def adapt(self, attempt: Attempt, spec: SandboxSpec) -> SandboxSpec:
        config = attempt.config.agent
        mounts = await registry.resolve("agent", config.type).mounts(config)
        return dataclasses.replace(spec, mounts={**spec.mounts, **mounts})

    async def __call__(self, attempt: Attempt, environment: Environment) -> Work:
        try:
            await _try_agent_user(environment)
            with environment.agent_at_work():
                async with attempt.hooks.hearing_replies(attempt.view) as tell_hooks:
                    ending = await _run(attempt, _new_agent(attempt, environment, tell_hooks))
            _check_policy_has_acted(attempt, ending)
            await services.flag_lost_servers(attempt, environment)
        except ModelQueryError as error:
            return Work(AgentResult(status="", stop_reason="error"), cut_short=Failure.of(error))
        except SandboxWreckedError as error:
            return Work(AgentResult(status="SandboxWrecked", stop_reason=error.cause), Doubt.of(error))
        except InfraError as error:
            if not (attempt.dataset.task_step and error.cause in _FAILED_STARTS):
                raise
            await services.rule_out_outside_stop(environment)
            return Work(AgentResult(status="SandboxWrecked", stop_reason=error.cause), Doubt.of(error))
        return Work(ending)


async def _try_agent_user(environment: Environment) -> None:
    """Set-up and the control may never act as that user, so its failure would be taken for the agent's."""
    with before_any_agent():
        if (user := environment.agent_user) and not (result := await environment.execute(":", user=user)).ok:
            raise InputError(f"no command runs as the user {user}: {result.output.strip() or result.reason}")


def _new_agent(attempt: Attempt, environment: Environment, tell_hooks: Callable[[Reply], None]) -> Agent:
    config, resources, unit, ticket = attempt.config, attempt.resources, attempt.unit, attempt.ticket
    assert config.model is not None, "this is checked before the run starts"

    def after_query(reply: Reply) -> None:
        resources.replies += 1
        tell_hooks(reply)

    def agents_time() -> float:
        return resources.unpaused_time() - environment.outage

    seconds = min(filter(None, [config.agent.time_limit, attempt.dataset.time_limit]), default=0)
    model, sampling = resources.model(config.model), unit.own_sampling()
    model = model.with_sampling(sampling) if sampling else model
    context = AgentContext(
        model,
        environment,
        attempt.recorder,
        Budget(config.agent.step_limit, config.agent.token_limit, seconds, agents_time),
        attempt.flags,
        row=dict(unit.task.row),
        briefing=unit.briefing(),
        folder=attempt.folder,
        before_query=resources.count_call,
        after_query=after_query,
        around_query=functools.partial(ticket.paced, resources.policy, model) if ticket else None,
        count_usage=functools.partial(resources.count_usage, config),
    )
    agent: Agent = registry.resolve("agent", config.agent.type)(config.agent, context)
    return agent


async def _run(attempt: Attempt, agent: Agent) -> AgentResult:
    with _installing(attempt):
        await agent.start()
    try:
        turns: list[str | Message] = [*attempt.dataset.user_turns()]
        with _installing(attempt):
            skills = await find_skills(agent.context.environment, attempt.dataset.skill_folders)
            if skills and not await agent.load_skills(skills):
                turns[0] = with_listing(turns[0], skills)
        async with attempt.worker(agent.context.environment):
            if not attempt.dataset.task_step:
                await services.require_sidecars(agent.context.environment)
            async with agent.context.budget.enforced():
                with attempt.timing("agent"):
                    return await _converse(attempt, agent, turns)
    except LimitExceededError as limit:
        if isinstance(limit, ContextOverflowError) and not _replies(attempt):
            raise _first_request_too_long(attempt, limit) from None
        return AgentResult(str(limit), "LimitsExceeded", limit.stop_reason)
    finally:
        try:
            await agent.stop()
        except (*AGENT_MAY_HAVE_CAUSED, LimitExceededError) as error:
            # Whatever has become of the sandbox, grading will find out.
            log.warning("The agent could not clear up: %s", error)


@contextmanager
def _installing(attempt: Attempt) -> Iterator[None]:
    try:
        with attempt.timing("setup"):
            yield
    except AGENT_MAY_HAVE_CAUSED as error:
        raise InfraError(f"the agent could not be installed: {error}", cause="install_failed") from error


async def _converse(attempt: Attempt, agent: Agent, turns: Sequence[str | Message]) -> AgentResult:
    user = attempt.config.user_agent
    if user and user.enabled and user.model:
        budget = Budget(user.step_limit, user.token_limit, user.time_limit)
        model = attempt.resources.model(user.model)
        context = dataclasses.replace(
            agent.context, model=model, budget=budget, name=user.name, role="user", around_query=None
        )
        return _checked(await SimulatedUser(user, context).converse(agent, turns[0]))
    for turn in turns:
        result = _checked(await agent.run(turn))
        if result.status not in ("Idle", "Completed"):
            break
    return result


def _checked(result: object) -> AgentResult:
    """A plug-in's slip must end its rollout here, and not the run when the result is saved."""
    if isinstance(result, AgentResult):
        result = dataclasses.replace(result, text=result.text or "")
        if all(isinstance(value, str) for value in (result.text, result.status, result.stop_reason)):
            return result
    raise TypeError(
        f"the agent's `run` must return an AgentResult whose fields are text, not {result!r:.200}"
    )


def _replies(attempt: Attempt) -> int:
    return sum(1 for _ in views.model_calls(attempt.recorder.segments, ["policy"]))


def _first_request_too_long(attempt: Attempt, overflow: ContextOverflowError) -> ModelQueryError:
    resources = attempt.resources
    resources.overflowed.add(attempt.unit.task.id)
    return ModelQueryError(
        f"the first request does not fit the model's context: {overflow}\nEngines count the limit on the "
        "reply too, so lower max_tokens in model.model_kwargs, or shorten the task.",
        cause="first_request_too_long",
        fatal=not resources.replies and len(resources.overflowed) >= _OVERFLOWS_THAT_STOP_A_RUN,
    )


def _check_policy_has_acted(attempt: Attempt, ending: AgentResult) -> None:
    if ending.stop_reason == "content_filter" and _replies(attempt) == 1:
        raise ModelQueryError(
            "the provider's filter stopped the very first reply", cause="first_reply_filtered"
        )
