"""Modal's exceptions, and its reasons for a sandbox's end, as ours."""

import contextlib
from collections.abc import AsyncIterator

from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError
from modal import exception
from modal.types import SandboxStatus
from modal.types import SandboxTerminationReason as Reason

from mimoagent import clock
from mimoagent.environments.remote.starting import BusyError
from mimoagent.errors import InfraError, MimoagentError, SandboxWreckedError

CALL_TIMEOUT = 30
# grpclib raises AttributeError on a closed connection, which the SDK passes on after its last retry.
SDK_ERRORS = (exception.Error, GRPCError, ProtocolError, StreamTerminatedError, OSError, AttributeError)
_REFUSALS = (exception.AuthError, exception.PermissionDeniedError, exception.VersionError)
_PASSING = (
    exception.ServiceError,
    exception.InternalError,
    exception.ConnectionError,
    exception.TimeoutError,
)

_AGENTS_DOING = {
    Reason.FAILED: "sandbox_wrecked",
    Reason.SECURITY_POLICY: "sandbox_wrecked",
    Reason.MEMORY_LIMIT: "out_of_memory",
    Reason.MEMORY_THRASHING: "out_of_memory",
}
_SERVICES_DOING = {
    Reason.EXITED: "lease_expired",  # Our main process exits with 0 only when its lease runs out.
    Reason.START_FAILED: "sandbox_start_failed",
    Reason.SCHEDULING_TIMEOUT: "no_capacity",
    Reason.PREEMPTED: "sandbox_evicted",
    Reason.MEMORY_CONTENTION: "sandbox_evicted",
    Reason.TIMEOUT: "sandbox_expired",
    Reason.IDLE_TIMEOUT: "sandbox_expired",
    Reason.SPEND_LIMIT: "spend_limit",
}


@contextlib.asynccontextmanager
async def calling(
    doing: str, *, cause: str, timeout: float | None, fatal: bool = False
) -> AsyncIterator[None]:
    """Surrounds calls of the SDK. Raises `OSError` if trying again may help, and else `InfraError`."""
    try:
        async with clock.timeout(timeout):
            yield
    except _REFUSALS as error:
        message = f"Modal refuses to {doing}: {error}"
        raise InfraError(message, cause="engine_refused", fatal=True) from None
    except exception.ResourceExhaustedError as error:
        raise BusyError(str(error)) from None
    except SDK_ERRORS as error:
        is_answer = isinstance(error, exception.Error) and not isinstance(error, _PASSING)
        # Modal refused, or a file of the task cannot be read. Trying again would not help.
        if is_answer or getattr(error, "filename", None):
            raise InfraError(f"Modal cannot {doing}: {error}", cause=cause, fatal=fatal) from None
        raise ConnectionError(str(error) or type(error).__name__) from error


def ending_of(sandbox_id: str, status: SandboxStatus) -> MimoagentError | None:
    """Why a sandbox has ended, or None if it has not begun to."""
    if (reason := status.termination_reason) is None:
        return None
    message = f"Modal reports the end of {sandbox_id}: {status.termination_reason_name}"
    message += f" ({status.message})" if status.message else ""
    if reason in _AGENTS_DOING:
        return SandboxWreckedError(message, cause=_AGENTS_DOING[reason])
    cause = _SERVICES_DOING.get(reason, "sandbox_lost")
    return InfraError(message, cause=cause, fatal=reason is Reason.SPEND_LIMIT)
