"""Calls a reward function, and checks what it gives. Whatever goes wrong here is no reward, never a 0."""

import asyncio
import inspect
import logging
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, SupportsFloat

from mimoagent import clock
from mimoagent.errors import RewardError
from mimoagent.grading.grade import Grade
from mimoagent.grading.rewards.config import RewardEntry
from mimoagent.grading.rewards.threads import in_thread
from mimoagent.grading.rewards.view import Rollout
from mimoagent.trajectory.storage import to_json

log = logging.getLogger(__name__)


async def call(entry: RewardEntry, subject: Rollout | Sequence[Rollout]) -> Any:
    function: Any
    function, keywords = (entry.scorer.score, {}) if entry.scorer else (entry.implementation, entry.config)
    started = clock.now()
    try:
        async with contained(), clock.timeout(entry.timeout):
            if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__):
                return await function(subject, **keywords)
            value = await in_thread(lambda: function(subject, **keywords))
            return await value if inspect.isawaitable(value) else value
    except TimeoutError as error:
        if clock.now() - started < entry.timeout:
            raise
        message = f"the reward {entry.part} did not end within its `timeout` of {entry.timeout:g} s"
        raise RewardError(message, cause="reward_timeout") from error


@asynccontextmanager
async def contained() -> AsyncIterator[None]:
    """Makes an ordinary error of an exit or a stray cancellation, which would end the whole run."""
    try:
        yield
    except (SystemExit, asyncio.CancelledError) as error:
        if (
            isinstance(error, asyncio.CancelledError)
            and (task := asyncio.current_task())
            and task.cancelling()
        ):
            raise
        raise RuntimeError(repr(error)) from error


def as_grade(value: Any, grader: str) -> Grade:
    """The details may come from the sandbox, so a fault in them costs neither the reward nor the run."""
    grade = value if isinstance(value, Grade) else Grade(value)
    if not (isinstance(grade.reward, SupportsFloat) and math.isfinite(grade.reward)):
        raise RewardError(f"{grader} gave the reward {grade.reward!r:.80}", cause="reward_not_finite")
    try:
        extra = dict(grade.extra or {})
        to_json(extra, indent=2)
    except (TypeError, ValueError, RecursionError) as error:
        log.warning("The details from %s cannot be saved as JSON: %s", grader, error)
        extra = {"extra_error": str(error)}
    return Grade(float(grade.reward), str(grade.output or ""), extra)
