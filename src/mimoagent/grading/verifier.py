"""What DeepSWE's and Harbor's verifiers share: `/tests/test.sh` leaves its verdict in `/logs/verifier`."""

import os
import re
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any

from mimoagent.environments.base import Environment
from mimoagent.errors import InconclusiveError, InfraError, InputError, SandboxWreckedError

ROLE_LABEL = "mimoagent-role"
RESULTS = "/logs/verifier"
MAX_REWARD_FILE = 1 << 20

_HOST_VARIABLE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")


def resolve_variables(variables: Mapping[str, str], allowed: Collection[str]) -> dict[str, str]:
    """Fills in each value that is `${NAME}` or `${NAME:-default}`. To the task, only `allowed` are set."""
    resolved = dict(variables)
    for key, value in variables.items():
        if not (reference := _HOST_VARIABLE.fullmatch(value)):
            continue
        name, default = reference.groups()
        found = os.environ.get(name, default) if name in allowed else default
        if found is None:
            why = (
                "which is not set"
                if name in allowed
                else "which environment.task_env_allowlist does not list"
            )
            raise InputError(f"the task asks for the host's variable {name}, {why}")
        resolved[key] = found
    return resolved


@asynccontextmanager
async def separate_verifier(sandbox: Environment) -> AsyncIterator[Environment]:
    """Starts `sandbox`. Its start cannot be the agent's fault, but what happens in it afterwards can."""
    async with AsyncExitStack() as stack:
        try:
            await stack.enter_async_context(sandbox)
        except (InfraError, SandboxWreckedError) as error:
            raise _infra_error(error, "eval_env_start_failed") from error
        try:
            yield sandbox
        except SandboxWreckedError as error:
            raise InconclusiveError(f"the verifier's sandbox: {error}", cause="eval_env_error") from error
        except InfraError as error:
            raise _infra_error(error, "eval_env_error") from error


@contextmanager
def before_the_agent() -> Iterator[None]:
    """For steps in a sandbox that nothing of the agent's has reached, whose failures are ours."""
    try:
        yield
    except (InconclusiveError, SandboxWreckedError) as error:
        raise InfraError(str(error), cause=error.cause) from error
    except OSError as error:
        raise InfraError(f"set-up failed: {error}", cause="setup_failed") from error


async def run_tests(environment: Environment, command: str, **options: Any) -> tuple[str, int]:
    """The output and the exit status. Raises `InconclusiveError` unless the command ran to its end."""
    result = await environment.execute(command, **options)
    if result.returncode is None:
        timed_out = result.reason == "timeout"
        raise InconclusiveError(
            f"the tests did not end in {options['timeout']:g} s" if timed_out else "the tests were cut off",
            cause="verifier_timeout" if timed_out else "verifier_killed",
            output=result.output,
        )
    return result.output, result.returncode


async def read_result(environment: Environment, name: str, max_bytes: int = MAX_REWARD_FILE) -> str | None:
    """None if the verifier left no such file, and empty if it left one that cannot be read."""
    try:
        data = await environment.read_file(f"{RESULTS}/{name}", max_bytes=max_bytes, user="root")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        return ""
    return data.decode("utf-8-sig", "replace").strip()


def _infra_error(error: InfraError | SandboxWreckedError, cause: str) -> InfraError:
    fatal = isinstance(error, InfraError) and error.fatal
    return InfraError(f"the verifier's sandbox: {error}", cause=cause, fatal=fatal)
