"""`none`: no sandbox at all, for questions and for tools that need none."""

from collections.abc import Sequence
from typing import NoReturn, Self

from mimoagent.environments.base import Environment
from mimoagent.environments.stream import Stream
from mimoagent.errors import InfraError


class NoEnvironment(Environment):
    isolated = False
    runs_commands = False
    cwd = ""

    async def __aenter__(self) -> Self:
        return self

    async def start(self) -> None:
        pass

    async def stop(self) -> None:
        pass

    async def open_stream(self, argv: Sequence[str], user: str | None = None) -> Stream:
        self._started()

    def _started(self) -> NoReturn:
        """Every command and file passes here. Only a plug-in gets this far, and would in every rollout."""
        raise InfraError(
            "a plug-in used the sandbox, but environment.environment_class is none. Choose a backend.",
            cause="no_sandbox",
            fatal=True,
        )
