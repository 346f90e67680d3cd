"""The weights that a trainer is changing: which version is being served, and whether calls must wait."""

import asyncio

from mimoagent import clock


class Policy:
    """The pause and the version of the weights, which all rollouts of a model share.

    Use it on the event loop that runs them.
    """

    def __init__(self) -> None:
        self.version = 0
        self._serving = asyncio.Event()
        self._serving.set()
        self._paused_at = 0.0
        self._earlier_pauses = 0.0

    @property
    def is_paused(self) -> bool:
        return not self._serving.is_set()

    def pause(self) -> None:
        """Holds new generations, and the rest of those that the engine aborts."""
        if not self.is_paused:
            self._paused_at = clock.now()
            self._serving.clear()

    def resume(self, version: int | None = None) -> None:
        """Lets generations go on, with `version` as the current one if it is given."""
        self._earlier_pauses = self.seconds_paused()
        self.version = self.version if version is None else version
        self._serving.set()

    def seconds_paused(self) -> float:
        """The length of all pauses so far, the current one included."""
        return self._earlier_pauses + (clock.now() - self._paused_at if self.is_paused else 0.0)

    async def serving(self) -> None:
        """Returns once there is no pause."""
        while self.is_paused:
            await self._serving.wait()
