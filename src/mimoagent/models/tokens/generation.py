"""Samples one reply, in as many requests as it takes: an engine that loads new weights aborts its work."""

import asyncio
from array import array
from dataclasses import dataclass, field, replace

from mimoagent import clock
from mimoagent.errors import MimoagentError, ModelQueryError
from mimoagent.models.failures import Kind
from mimoagent.models.policy import Policy
from mimoagent.models.tokens.config import TokenConfig
from mimoagent.models.tokens.engine import Ending, Engine, EngineReply, EngineRequest
from mimoagent.trajectory.tokens import Versions, span


@dataclass(slots=True)
class Generation:
    ids: "array[int]" = field(default_factory=lambda: array("I"))
    logprobs: list[float] = field(default_factory=list)
    ending: Ending = "abort"
    versions: Versions | None = None
    waited: float = 0.0


async def generate(
    engine: Engine, request: EngineRequest, policy: Policy, config: TokenConfig, so_far: Generation
) -> None:
    """Samples a reply into `so_far`, where a pool can read its versions while it is held half-way."""
    rest, fruitless = request, 0.0
    while True:
        started, paused = clock.now(), policy.seconds_paused()
        await policy.serving()
        version = policy.version
        reply = await engine(rest)
        _add(so_far, reply, request, assumed=(version, policy.version))
        if not reply.ids and not policy.is_paused:
            await asyncio.sleep(config.retry_wait)
        elapsed, paused = clock.now() - started, policy.seconds_paused() - paused
        so_far.waited += min(elapsed, paused + reply.waited) if reply.ids else elapsed
        if so_far.ending != "abort":
            return
        fruitless = 0.0 if reply.ids else fruitless + elapsed - paused
        if fruitless > config.outage_timeout:
            message = f"the engine has aborted every request for {fruitless:.0f} s (model.outage_timeout)"
            raise ModelQueryError(message, cause=Kind.BUSY.value)
        left = request.max_tokens and request.max_tokens - len(so_far.ids)
        rest = replace(request, prompt=array("I", request.prompt) + so_far.ids, max_tokens=left)


def _add(so_far: Generation, reply: EngineReply, request: EngineRequest, assumed: Versions) -> None:
    if not reply.ids and reply.ending != "abort":
        raise _broken("it has no ids")
    so_far.ids.extend(reply.ids)
    so_far.logprobs += reply.logprobs
    if request.max_tokens and len(so_far.ids) > request.max_tokens:
        raise _broken(f"it has {len(so_far.ids)} ids, where at most {request.max_tokens} were asked for")
    if not reply.ids:
        return
    so_far.versions = span([*(so_far.versions or ()), *(reply.policy_versions or assumed)])
    if reply.ids[-1] in request.stop_ids:
        so_far.ending = "stop"
    elif reply.ending == "abort" and len(so_far.ids) == request.max_tokens:
        so_far.ending = "length"
    else:
        so_far.ending = reply.ending or "length"


def guarded(function: Engine, policy: Policy, timeout: float) -> Engine:
    """A trainer's function, such that whatever goes wrong in it leaves the rollout without a reward."""

    async def engine(request: EngineRequest) -> EngineReply:
        try:
            async with clock.timeout(timeout, policy.seconds_paused):
                return _checked(await function(request))
        except MimoagentError:
            raise
        except Exception as error:
            message = f"the engine's function failed: {type(error).__name__}: {error}"
            raise ModelQueryError(message, cause="model_engine_failed") from error

    return engine


def _checked(reply: EngineReply) -> EngineReply:
    """The engine's reply, checked and in plain numbers, since a function may give NumPy's or PyTorch's."""
    if not isinstance(reply, EngineReply):
        raise _broken(f"it is a {type(reply).__name__}, not an EngineReply")
    if reply.ending not in (None, "stop", "length", "abort"):
        raise _broken(f"its ending is {reply.ending!r}, not stop, length, abort or None")
    if len(reply.ids) != len(reply.logprobs):
        raise _broken(f"it has {len(reply.ids)} ids and {len(reply.logprobs)} logprobs")
    return replace(
        reply,
        ids=array("I", list(reply.ids)),
        logprobs=list(map(float, reply.logprobs)),
        policy_versions=list(map(int, reply.policy_versions)),
    )


def _broken(why: str) -> ModelQueryError:
    return ModelQueryError(f"the engine's reply cannot be used: {why}", cause=Kind.BROKEN_REPLY.value)
