"""The last phase: each reward function gives its part."""

import errno
import traceback
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from mimoagent.agents.base import AgentContext
from mimoagent.datasets.base import NewSandbox
from mimoagent.environments.base import Environment
from mimoagent.errors import InconclusiveError, RewardError, RolloutError, SandboxWreckedError
from mimoagent.grading.grade import Grade
from mimoagent.grading.rewards.calling import as_grade, call
from mimoagent.grading.rewards.config import RewardEntry
from mimoagent.grading.rubric.judge import Judge, NoVerdictError
from mimoagent.grading.rubric.scoring import combine
from mimoagent.rollout.attempt import Attempt
from mimoagent.rollout.outcome import Doubt, Failure, Grading, Submission
from mimoagent.rollout.services import SERVER_LOST
from mimoagent.trajectory.messages import text_of
from mimoagent.worktree.repository import work_root

JUDGE_FAULTS = ("judge_failed", "judge_verdicts_missing")
SHORT_OF_MEMORY = "machine_short_of_memory"
_HOST_ERRORS = (
    errno.EMFILE,
    errno.ENFILE,
    errno.ENOMEM,
    errno.ENETUNREACH,
    errno.EHOSTUNREACH,
    errno.ENETDOWN,
)


async def grade(attempt: Attempt, environment: Environment, submission: Submission) -> Grading:
    """One function's failure does not stop the others, so that a resume has only that one left to do."""
    if submission.wreck:
        return Grading(doubt=submission.wreck)
    parts, failure = dict(attempt.act.kept_parts), None
    if not attempt.rewards:
        return Grading(parts)
    async with attempt.resources.limits.grading:
        attempt.watch.restart()
        # The verifier goes last, because it brings the tests in and undoes some of the agent's work.
        for entry in sorted(attempt.rewards, key=lambda entry: entry.is_task):
            try:
                parts[entry.part] = await _part(attempt, entry, submission)
            except Exception as error:  # noqa: BLE001
                if agent_may_have_caused(error, entry):
                    if isinstance(error, NoVerdictError) and error.grade:
                        parts[entry.part] = error.grade
                    await attempt.watch.check_disk(environment)
                    return Grading(parts, failure, Doubt.of(error, entry.part))
                failure = failure or Failure.of(
                    error if isinstance(error, RolloutError) else crashed(entry, error)
                )
    if attempt.unit.profile.passes(parts):
        return Grading(parts, failure)
    await attempt.watch.check_disk(environment)
    if attempt.watch.was_short_of_memory and environment.runs_commands:
        return Grading(parts, failure, Doubt(SHORT_OF_MEMORY, "the machine ran short of memory"))
    if SERVER_LOST in attempt.flags and not failure:
        return Grading(parts, doubt=Doubt(SERVER_LOST, "an MCP server stopped answering"))
    return Grading(parts, failure)


def crashed(entry: RewardEntry, error: Exception) -> RewardError:
    what = "the grader" if entry.is_task else f"the reward {entry.part}"
    failure = RewardError(f"{what} crashed: {error!r}", cause="grader_crashed")
    failure.__cause__ = error
    return failure


async def _part(attempt: Attempt, entry: RewardEntry, submission: Submission) -> Grade:
    if entry.is_task:
        return await _task_part(attempt, submission)
    with attempt.timing("grade"):
        return as_grade(await call(entry, attempt.view(submission)), f"the reward {entry.part}")


async def _task_part(attempt: Attempt, submission: Submission) -> Grade:
    """The dataset type's verifier, the judge, or both."""
    environment, dataset = attempt.sandbox(whole=False), attempt.dataset
    rubric, config = attempt.unit.rubric(dataset), dataset.config.judge_agent
    if not (rubric and config):
        return await _verify(attempt, environment)
    task = "\n\n".join(turn if isinstance(turn, str) else text_of(turn) for turn in dataset.row.user_turns())
    judge = Judge(config, rubric, task, work_root(dataset.repository, environment))
    judge_in_doubt = attempt.settles and attempt.settles.cause in JUDGE_FAULTS

    async def with_verifier(judged: Grade) -> Grade:
        if not dataset.has_verifier or dataset.config.reward_mode == "rubric" or judge_in_doubt:
            return judged
        return combine(await _verify(attempt, environment), judged, config)

    if attempt.is_control and not judge_in_doubt:
        await judge.check(environment)
        return await with_verifier(Grade(0.0))
    model, count_call = attempt.resources.model(config.model), attempt.resources.count_call
    context = AgentContext(
        model,
        environment,
        attempt.recorder,
        flags=attempt.flags,
        before_query=count_call,
        briefing=attempt.unit.briefing(),
        count_usage=partial(attempt.resources.count_usage, attempt.config),
    )
    try:
        with attempt.timing("grade"):
            judged = await judge.grade(context, submission.patch or "", submission.ending.text)
    except NoVerdictError as error:
        error.grade = await with_verifier(Grade(0.0, str(error)))
        raise
    return await with_verifier(judged)


async def _verify(attempt: Attempt, environment: Environment) -> Grade:
    async with verifying(attempt) as new_sandbox:
        return as_grade(await attempt.dataset.grade(environment, new_sandbox), "the grader")


@asynccontextmanager
async def verifying(attempt: Attempt) -> AsyncIterator[NewSandbox]:
    """Surrounds a run of the task's own tests."""
    async with AsyncExitStack() as held:
        if attempt.machine.is_shared:
            await held.enter_async_context(attempt.resources.limits.cores)
        with attempt.timing("grade"), attempt.watch.allowing_for_load():
            yield attempt.sandboxes


def agent_may_have_caused(error: Exception, entry: RewardEntry) -> bool:
    if isinstance(error, InconclusiveError | SandboxWreckedError):
        return True
    # A network library's error, a lost connection and a timeout are all an `OSError` too.
    if type(error).__module__ != "builtins" or isinstance(error, ConnectionError | TimeoutError):
        return False
    if not isinstance(error, OSError) or error.errno in _HOST_ERRORS:
        return False
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return entry.is_task or any(module.startswith("mimoagent.environments") for module in modules)
