"""The bodies of the service's requests and answers. The OpenAPI description is made from these types."""

import os
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from mimoagent.errors import InfraError, InputError, MimoagentError, ModelQueryError, RewardError
from mimoagent.runner.pool.groups import Group
from mimoagent.runner.pool.site import Weights
from mimoagent.trajectory.storage import from_json

T = TypeVar("T")
TOKEN_VARIABLE = "MIMOAGENT_SERVICE_TOKEN"
STREAM_TYPE = "application/x-ndjson"
_SHORTEST_TOKEN = 16
_FAILURES = {kind.__name__: kind for kind in (InfraError, ModelQueryError, RewardError)}
Count = Annotated[int, Meta(ge=0, le=2**53)]


class Submission(Struct, forbid_unknown_fields=True):
    """One group. `request` is a number of the client's choice, which names it within the session."""

    request: Count
    row: dict[str, Any]
    num_rollouts: Annotated[int, Meta(ge=1)] = 1
    sampling: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    deadline: Annotated[float, Meta(gt=0)] | None = None
    min_graded: Count = 0
    dataset: Annotated[str, Meta(description="A name for the row's source, for the results.")] = ""
    task_digest: Annotated[str, Meta(description="If given, the task must have this digest.")] = ""


class Resumption(Struct, forbid_unknown_fields=True):
    """Without `policy_version`, the version stays as it is."""

    policy_version: Count | None = None


class Problem(Struct):
    """Why a request was refused or failed. `kind` is the name of one of mimoagent's errors."""

    kind: str
    message: str
    cause: str = ""

    def error(self) -> MimoagentError:
        if self.kind == InputError.__name__:
            return InputError(self.message)
        return _FAILURES.get(self.kind, InfraError)(self.message, cause=self.cause)


class Health(Struct):
    version: str


class State(Struct):
    """`unfinished` counts the rollouts of each of the session's requests. The rest is the whole service's."""

    weights: Weights
    activity: dict[str, float]
    unfinished: dict[int, int]


class Opened(Struct, tag="opened"):
    """The first line of a stream. The session ends if no request names it for `lease` seconds."""

    session: str
    capacity: int
    lease: float
    state: State


class Completed(Struct, tag="group"):
    """The group's own `request` is its number in the service's saved run."""

    request: int
    group: Group


class Failed(Struct, tag="error"):
    """A failure that all rollouts would share, in a group's place."""

    request: int
    problem: Problem


Event = Opened | Completed | Failed


def read(data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.convert(from_json(data), kind, str_keys=True)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the body cannot be used: {str(error)[:300]}") from None


def checked_token(given: str | None) -> str:
    """Space around it is a slip of copying, or the line end of a file."""
    token = (os.environ.get(TOKEN_VARIABLE, "") if given is None else given).strip()
    if len(token) < _SHORTEST_TOKEN or not (token.isascii() and token.isprintable()):
        raise InputError(
            f"the service needs a token of at least {_SHORTEST_TOKEN} ASCII characters, the same on both "
            f"sides. Make one with: export {TOKEN_VARIABLE}=$(openssl rand -hex 32)"
        )
    return token
