"""The acts that call no policy: nothing happens, the reference is applied, or saved work is brought back."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mimoagent.agents.base import AgentResult
from mimoagent.datasets.base import has_patches
from mimoagent.environments.base import Environment
from mimoagent.grading.grade import Grade
from mimoagent.grading.verifier import before_the_agent
from mimoagent.rollout.attempt import Act, Attempt, not_restorable
from mimoagent.rollout.outcome import (
    AGENT_MAY_HAVE_CAUSED,
    FROM_KEPT_SANDBOX,
    NO_REPOSITORY,
    Doubt,
    KeptSandbox,
    Submission,
    Work,
)
from mimoagent.worktree.repository import work_root
from mimoagent.worktree.script import encode
from mimoagent.worktree.search import find_leaks

LEAK_FLAG = "reference_found_in:"
RECALCULATED = AgentResult(status="Recalculated", stop_reason="recalculated")


class Untouched(Act):
    async def __call__(self, attempt: Attempt, environment: Environment) -> Work:
        try:
            async with attempt.worker(environment):
                with attempt.timing("agent"):
                    await self.apply(attempt, environment)
        except AGENT_MAY_HAVE_CAUSED as error:
            return Work(RECALCULATED, Doubt.of(error))
        return Work(RECALCULATED)

    async def apply(self, attempt: Attempt, environment: Environment) -> None:
        pass


class Search(Untouched):
    """Changes nothing, and flags each place where an agent could read the reference."""

    async def apply(self, attempt: Attempt, environment: Environment) -> None:
        if attempt.unit.rollout or not environment.runs_commands:  # One search for each task is enough.
            return
        dataset = attempt.dataset
        with before_the_agent():
            places = await find_leaks(
                environment, dataset._reference_patch, work_root(dataset.repository, environment)
            )
        attempt.flags |= {LEAK_FLAG + encode(place).decode(errors="replace") for place in places}


class Reference(Untouched):
    async def apply(self, attempt: Attempt, environment: Environment) -> None:
        await attempt.dataset.apply_reference(environment)


@dataclass
class Restore(Untouched):
    """Work that a patch cannot bring back gets no sandbox, so only a reward that asks for one fails."""

    submission: Submission = field()
    kept_parts: Mapping[str, Grade] = field(default_factory=dict)
    kept_flags: frozenset[str] = frozenset()
    """Those that came with the kept parts."""
    partly: bool = False
    """Whether what fits of a patch is graded, with the flag `patch_rejected`."""

    @property
    def kept_sandbox(self) -> KeptSandbox | None:
        """A whole patch is better, since it brings the work to the task's image as that is now."""
        kept = self.submission.kept
        return kept if self.submission.beyond_patch and kept and not kept.lacks else None

    def needs_sandbox(self, attempt: Attempt) -> bool:
        has_a_way = bool(self.kept_sandbox) or self._is_patch_worth_a_try(attempt)
        return bool(attempt.rewards) and has_a_way and not self.submission.wreck

    def _is_patch_worth_a_try(self, attempt: Attempt) -> bool:
        """Where sampling again is no choice, the patch is tried, and `opening.vetted` has the last word."""
        work = self.submission
        return work.may_be_whole if attempt.unit.profile.replay else not work.beyond_patch

    async def apply(self, attempt: Attempt, environment: Environment) -> None:
        attempt.flags |= self.submission.flags | self.kept_flags
        if not environment.runs_commands:
            return
        if attempt.is_reopened:
            attempt.flags.add(FROM_KEPT_SANDBOX)
            return
        if self.kept_sandbox and not self._is_patch_worth_a_try(attempt):
            attempt.environment = None
            return
        dataset = attempt.dataset
        if not (attempt.unit.profile.replay or attempt.settles):
            attempt.flags.add("graded_from_patch")
        if self.submission.patch:
            await dataset.apply_patch(environment, self.submission.patch)
        elif not has_patches(dataset):
            raise not_restorable(NO_REPOSITORY)
        if "patch_rejected" in dataset.flags and not self.partly:
            raise not_restorable("the patch does not fit the task as it is now")
