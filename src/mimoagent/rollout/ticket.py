"""Follows one request's rollouts while they run, so that a pool can hold them back or cut them short."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable

from mimoagent.models.base import Model, Reply
from mimoagent.models.policy import Policy

PAST_DEADLINE, STALE = "group_deadline", "stale"
REASONS = {
    PAST_DEADLINE: "the group's deadline passed before this rollout had its reward",
    STALE: "the weights that sampled this group are older than max_staleness allows",
}


class Ticket:
    def __init__(self, rollouts: int, deadline: float | None = None) -> None:
        self.unfinished = rollouts
        self.deadline = deadline
        """In seconds from `began`."""
        self.began = asyncio.Event()
        """Set when the first agent gets to work."""
        self.reason: str | None = None
        """Why the rollouts were cut short."""
        self.tasks: set[asyncio.Task[object]] = set()
        self._replied: int | None = None
        self._asking: list[int] = []

    @property
    def oldest_version(self) -> int | None:
        """Of the weights that have sampled for it, or are sampling now."""
        return min((each for each in (self._replied, *self._asking) if each is not None), default=None)

    def note_version(self, version: int | None) -> None:
        self._replied = min((each for each in (self._replied, version) if each is not None), default=None)

    def cut(self, reason: str) -> None:
        """Ends the unfinished rollouts. Each still gets a result, with no reward."""
        if self.reason is None:
            self.reason = reason
            for task in self.tasks:
                task.cancel()

    async def paced(self, policy: Policy, model: Model, query: Callable[[], Awaitable[Reply]]) -> Reply:
        """Makes a call once the policy is being served, and notes which of its versions answered."""
        await policy.serving()
        before, paused_before = policy.version, policy.seconds_paused()
        self._asking.append(before)
        try:
            reply = await query()
        finally:
            self._asking.remove(before)
        versions = (reply.tokens and reply.tokens.policy_versions) or (before, policy.version)
        self.note_version(versions[0])
        tokens = reply.tokens and dataclasses.replace(reply.tokens, policy_versions=versions)
        # A model that follows the policy counts a pause as waiting, and the agent's clock has skipped it too.
        twice = policy.seconds_paused() - paused_before if getattr(model, "policy", None) is policy else 0
        return dataclasses.replace(reply, tokens=tokens, waited=max(0, reply.waited - twice))
