"""The one implementation of running a model's command."""

from shlex import quote

from pydantic import PositiveFloat

from mimoagent.environments.base import Environment
from mimoagent.environments.spec import CommandResult
from mimoagent.errors import ToolError
from mimoagent.tools.base import ToolConfig
from mimoagent.tools.context import ToolContext
from mimoagent.tools.text import encode


class ShellConfig(ToolConfig):
    timeout: PositiveFloat = 30
    """Seconds for a command whose call names no timeout."""
    max_timeout: PositiveFloat = 600
    """The most seconds that a call may ask for."""
    cwd: str = ""
    """Where commands start, by default in the task's working directory."""

    def seconds(self, asked: float | None) -> float:
        """The timeout that the model asked for, kept within bounds, since it may ask for -1."""
        if asked is None or not asked > 0:
            return self.timeout
        return min(max(asked, 1), max(self.max_timeout, self.timeout))

    def limits(self, unit: str = "s") -> str:
        """The sentence of a tool's description that states its timeouts."""
        scale = 1000 if unit == "ms" else 1
        default, most = (f"{seconds * scale:.10g} {unit}" for seconds in (self.timeout, self.seconds(1e99)))
        return f"The time limit is {default} unless you ask for more, up to {most}."


class MillisecondShellConfig(ShellConfig):
    max_timeout: PositiveFloat = 300

    def from_ms(self, asked: float | None) -> float:
        return self.seconds(max(min(asked, 1e15) // 1000, 1) if asked and asked > 0 else None)


async def run_command(environment: Environment, command: str, seconds: float, cwd: str = "") -> CommandResult:
    if b"\0" in encode(command + cwd):
        raise ToolError("a command cannot contain a NUL character.")
    return await environment.execute(command, timeout=seconds, cwd=cwd or None)


async def start_job(context: ToolContext, command: str, cwd: str = "") -> str:
    """Starts a command that outlives the call, and tells the model how to follow and to stop it."""
    log = await context.engine.scratch.new_path("job", ".log")
    job = f"""shell=${{BASH:-sh}} setsid=$(command -v setsid)
mkdir -p {quote(log.rpartition("/")[0])} && true >{quote(log)} || exit
$setsid "$shell" -c '"$0" -c "$1"; echo "[exit code $?]"' "$shell" {quote(command)} >>{quote(log)} 2>&1 &
echo "${{setsid:+-}}$!"
"""
    result = await run_command(context.environment, job, 30, cwd)
    if not result.ok or not result.output.strip():
        raise ToolError(f"the command could not be started: {result.output.strip()}")
    return (
        f"Started in the background. Its output goes to {log}, whose last line will be its exit code. "
        f"To stop it, run `kill -TERM {result.output.split()[-1]}`."
    )


def with_ending(result: CommandResult, seconds: float) -> str:
    """The output, and why it stops if the command did not exit by itself."""
    endings = {
        "timeout": f"[The command was stopped after {seconds:g} s, its time limit.]",
        "stream_lost": "[The command killed the shell that ran it, so its exit code is unknown.]",
    }
    if result.reason == "ok":
        return result.output
    return "\n".join(filter(None, [result.output.removesuffix("\n"), endings[result.reason]]))
