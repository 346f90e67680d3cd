"""The one implementation of running a model's command."""

from pydantic import PositiveFloat

from mimoagent.environments.base import Environment
from mimoagent.environments.spec import CommandResult
from mimoagent.errors import ToolError
from mimoagent.tools.base import ToolConfig
from mimoagent.tools.text import encode


class ShellConfig(ToolConfig):
    timeout: PositiveFloat = 30
    max_timeout: PositiveFloat = 600
    cwd: str = ""

    def seconds(self, asked: float | None) -> float:
        """The model's wish, within bounds. It may well ask for -1."""
        if asked is None or asked <= 0:
            return self.timeout
        return min(max(asked, 1), max(self.max_timeout, self.timeout))


async def run_command(environment: Environment, command: str, seconds: float, cwd: str = "") -> CommandResult:
    if b"\0" in encode(command + cwd):
        raise ToolError("a command cannot contain a NUL character.")
    return await environment.execute(command, timeout=seconds, cwd=cwd or None)


def with_ending(result: CommandResult, seconds: float) -> str:
    """The output, and why it stops if the command did not exit by itself."""
    endings = {
        "timeout": f"[The command was stopped after {seconds:g} s, its time limit.]",
        "stream_lost": "[The command killed the shell that ran it, so its exit code is unknown.]",
    }
    if result.reason == "ok":
        return result.output
    return "\n".join(filter(None, [result.output.removesuffix("\n"), endings[result.reason]]))
