"""What the rest of the package needs of a model: a conversation goes in, one reply comes out."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, SerializeAsAny, field_validator

from mimoagent.config.block import Block, plugin_block
from mimoagent.errors import ContextOverflowError
from mimoagent.trajectory.messages import Message, ToolSchema, Usage
from mimoagent.trajectory.tokens import CallTokens

FinishReason = Literal["stop", "tool_calls", "length", "content_filter", "paused", "malformed", "unknown"]
"""`paused`: the turn goes on when the reply is sent back. `malformed`: the policy wrote a call that could not
be parsed, and the message holds its text. `unknown`: the provider gave a reason that we do not know."""

_SEEDS = ("seed", "random_seed", "sampling_seed")  # Mistral and SGLang have names of their own.


class Prices(Block):
    """Dollars per million tokens. The cache's default to `input`."""

    input: float = Field(ge=0)
    """Dollars per million input tokens."""
    output: float = Field(ge=0)
    """Dollars per million output tokens."""
    cache_read: float | None = Field(None, ge=0)
    """Dollars per million tokens read from the cache, by default as `input`."""
    cache_creation: float | None = Field(None, ge=0)
    """Dollars per million tokens written to the cache, by default as `input`."""

    def dollars(self, usage: Usage) -> float:
        read, written = (self.input if p is None else p for p in (self.cache_read, self.cache_creation))
        fresh = usage.input_tokens * self.input + usage.output_tokens * self.output
        return (fresh + usage.cache_read_tokens * read + usage.cache_creation_tokens * written) / 1e6


class ModelConfig(Block):
    protocol: str = "chat"
    """`chat`, `responses`, `anthropic`, `tokens`, or a class of your own. A coding CLI has a default of its
    own."""
    prices: Prices | None = None
    """What tokens cost, for reporting the cost of a run and for `--max-cost`."""
    model_name: str = Field(
        default_factory=lambda: os.environ.get("MIMOAGENT_MODEL_NAME", ""), validate_default=True
    )
    """Sent as it is written. By default it is `$MIMOAGENT_MODEL_NAME`, or for `tokens` the tokenizer's
    name."""

    @field_validator("model_name")
    @classmethod
    def _require_name(cls, name: str) -> str:
        if not name:
            raise ValueError("no model is named; set this key, $MIMOAGENT_MODEL_NAME or --model")
        return name

    def api_keys(self) -> set[str]:
        """Every key that this model may send. They are kept out of sandboxes and outputs."""
        return set()

    def seeded(self, sampling: Mapping[str, Any], rollout: str) -> dict[str, Any]:
        """`sampling` with a seed for the rollout of this name, derived from its own or the config's.

        Without a seed, or with a negative one (which asks for a random one), `sampling` is unchanged.
        """
        settings = flattened(getattr(self, "model_kwargs", {})) | flattened(sampling)
        seeds = {
            key: int.from_bytes(hashlib.sha256(f"{seed}/{rollout}".encode()).digest()[:4]) >> 1
            for key in _SEEDS
            if (seed := str(settings.get(key))).isdecimal()
        }
        return flattened(sampling) | seeds if seeds else dict(sampling)


def flattened(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Settings with their `extra_body` merged in."""
    own = {key: value for key, value in kwargs.items() if key != "extra_body"}
    return {**own, **(kwargs.get("extra_body") or {})}


AnyModelConfig = Annotated[SerializeAsAny[ModelConfig], plugin_block("model", "protocol", "chat")]
"""The type of a `model:` block inside another block."""


@dataclass(frozen=True, slots=True)
class Reply:
    message: Message
    usage: Usage = field(default_factory=Usage)
    finish_reason: FinishReason = "stop"
    waited: float = 0.0
    """Seconds lost to the endpoint's failures. They do not count as the agent's time."""
    raw: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """The reply in the protocol's own form. A stream is given as the body that it adds up to."""
    tokens: CallTokens | None = field(default=None, repr=False)
    """None unless `token_capture` is set."""
    flags: frozenset[str] = frozenset()
    """What the rollout's result should say of this reply."""
    discarded: Sequence["Reply"] = ()
    """The empty replies that came first, if the config has such replies sampled again."""


class WindowFilledError(ContextOverflowError):
    """The context filled up while the model wrote `reply`, which the conversation goes on without."""

    def __init__(self, reply: Reply) -> None:
        super().__init__("the model's context filled up in the middle of its reply")
        self.reply = reply


class Model(ABC):
    """One instance serves a whole run."""

    Config: ClassVar[type[ModelConfig]] = ModelConfig

    def __init__(self, config: ModelConfig) -> None:
        self.config = config

    @abstractmethod
    async def query(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSchema] = (),
        options: Mapping[str, Any] | None = None,
    ) -> Reply:
        """The next assistant message. `options` override the config's `model_kwargs` for this call.

        Raises `ContextOverflowError` or `ModelQueryError`. An empty reply is returned as it is.
        """

    def request_body(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSchema] = (),
        options: Mapping[str, Any] | None = None,
    ) -> bytes:
        """The exact bytes that `query` sends for these arguments. Sends nothing."""
        raise NotImplementedError(f"{type(self).__name__} cannot show its requests")

    async def start(self) -> None:  # noqa: B027  (optional to override)
        """Does now the slow set-up that the first `query` would do. Sends nothing, and may be left out."""

    def for_rollout(self) -> "Model":
        """This model as one rollout sees it, with that rollout's key and caches. It needs no closing."""
        return self

    def with_sampling(self, sampling: Mapping[str, Any]) -> "Model":
        """This view of the model, with settings that beat both the config's and an agent's."""
        return _WithSampling(self, sampling)

    async def close(self) -> None:  # noqa: B027  (optional to override)
        """Releases connections at the end of the run."""


class _WithSampling(Model):
    def __init__(self, model: Model, sampling: Mapping[str, Any]) -> None:
        super().__init__(model.config)
        self._model = model
        self._sampling = sampling

    async def query(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSchema] = (),
        options: Mapping[str, Any] | None = None,
    ) -> Reply:
        return await self._model.query(messages, tools, {**(options or {}), **self._sampling})
