"""An engine is an async function from ids to ids. These are its argument and its result."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Ending = Literal["stop", "length", "abort"]


@dataclass(frozen=True, slots=True)
class EngineRequest:
    prompt: Sequence[int] = field(repr=False)
    """The ids, as a compact array that must not be changed. Use `list(prompt)` where a list is needed."""
    max_tokens: int | None
    """The most ids to sample. None leaves it to the engine's context."""
    sampling: Mapping[str, Any]
    """`temperature` and `top_p`, and any other setting that was given, such as `top_k` or `seed`."""
    stop_ids: Sequence[int]
    """Sampling ends with any of these, and the reply includes it."""
    key: str
    """The same for all requests of one rollout, so that they can go to the server that has its cache."""


@dataclass(frozen=True, slots=True)
class EngineReply:
    ids: Sequence[int]
    """What was sampled."""
    logprobs: Sequence[float]
    """One for each id."""
    ending: Ending | None = None
    """After `abort` the engine is asked for the rest. None is `stop` after a stop id, and else `length`."""
    policy_versions: Sequence[int] = ()
    """The versions of the weights that sampled the ids, in any order, if the engine knows them."""
    waited: float = 0.0
    """Seconds lost to failures, which do not count as the agent's time."""


Engine = Callable[[EngineRequest], Awaitable[EngineReply]]
