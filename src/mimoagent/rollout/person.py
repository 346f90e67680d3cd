"""The act of `mimoagent shell`: a person works in the sandbox."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from mimoagent.agents.base import AgentResult
from mimoagent.environments import terminal
from mimoagent.environments.base import Environment
from mimoagent.errors import InputError, SandboxWreckedError
from mimoagent.rollout.attempt import Act, Attempt
from mimoagent.rollout.outcome import Doubt, KeptSandbox, Submission, Work
from mimoagent.trajectory.messages import text_of

log = logging.getLogger(__name__)


@dataclass
class Person(Act):
    say: Callable[[str], object]
    earlier: Submission | None = None
    """An agent's work, to go on from."""

    @property
    def kept_sandbox(self) -> KeptSandbox | None:
        return self.earlier.kept if self.earlier else None

    def accepts(self, kept: KeptSandbox, origin: str) -> bool:
        if kept.origin != origin:
            log.warning("The task's set-up has not given the same as before, so the grade may be off.")
        return True

    async def __call__(self, attempt: Attempt, environment: Environment) -> Work:
        if not environment.runs_commands:
            raise InputError("this task has no sandbox to open a shell in")
        if self.earlier:
            await self._bring_back(attempt, environment, self.earlier)
        else:
            turns = attempt.dataset.user_turns()
            self.say("\n\n".join(turn if isinstance(turn, str) else text_of(turn) for turn in turns) + "\n")
        self.say(f"Leave with `exit`{', and the work is graded' if attempt.rewards else ''}.")
        try:
            with environment.agent_at_work(), attempt.timing("agent"):
                await terminal.attach(environment)
        except SandboxWreckedError as error:
            return Work(AgentResult(status="SandboxWrecked", stop_reason=error.cause), Doubt.of(error))
        return Work(self.earlier.ending if self.earlier else AgentResult())

    async def _bring_back(self, attempt: Attempt, environment: Environment, work: Submission) -> None:
        # The work holds all the steps that the agent got to, so none follows.
        attempt.dataset.task_step = attempt.dataset.task_step_count - 1
        if attempt.is_reopened and work.kept:
            self.say("These are the files that the agent left.")
            lacks = work.kept.lacks
        else:
            await attempt.dataset.apply_patch(environment, work.patch or "")
            self.say("This is the task with the agent's patch.")
            lacks = work.wreck.message if work.wreck else work.beyond_patch
            if "patch_rejected" in attempt.dataset.flags:
                lacks = "some of the patch does not fit"
        if lacks:
            log.warning("It may not be all of the work: %s", lacks)
