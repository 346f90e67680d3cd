"""The token-in model: it renders messages to ids, has an engine continue them, and parses what was sampled.

It only appends. A request that goes on from one of its replies is that call's prompt, the sampled ids and a
bridge, so history is tokenized once, and a rollout is one sequence however oddly the policy sampled.
"""

import asyncio
import copy
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, Self

from mimoagent import clock
from mimoagent.errors import ContextOverflowError, LimitExceededError, ModelQueryError
from mimoagent.models.base import FinishReason, Model, Reply, flattened
from mimoagent.models.calls import CallReader, assistant_message, finish_reason, parts_of
from mimoagent.models.config import OUTPUT_LIMITS
from mimoagent.models.policy import Policy
from mimoagent.models.tokens import servers
from mimoagent.models.tokens.codec import Codec
from mimoagent.models.tokens.config import Given, TokenConfig, output_limit
from mimoagent.models.tokens.conversations import Conversations
from mimoagent.models.tokens.engine import Engine, EngineReply, EngineRequest
from mimoagent.models.tokens.generation import Generation, generate, guarded
from mimoagent.models.tokens.parsing import Parsed
from mimoagent.trajectory.messages import Message, ToolSchema, Usage
from mimoagent.trajectory.tokens import CallTokens

__all__ = ["Engine", "EngineReply", "EngineRequest", "TokenConfig", "TokenModel"]

_SAMPLING_OPTIONS = {"temperature", "top_p", "top_k", "min_p"}
"""What an agent may set for one call. A CLI's other options are meant for a chat server."""
_HARMLESS_OPTIONS = {
    *OUTPUT_LIMITS,
    *("metadata", "user", "safety_identifier", "prompt_cache_key", "prompt_cache_retention"),
    # Nearly every CLI sends some of these. How much the policy thinks and says is up to its chat template.
    *("reasoning", "reasoning_effort", "thinking", "enable_thinking", "verbosity"),
}


class TokenModel(Model):
    Config = TokenConfig
    config: TokenConfig

    def __init__(self, config: TokenConfig) -> None:
        super().__init__(config)
        self.policy = Policy()
        """A pool pauses it and sets its version. A rollout's view has the one that the model had then."""
        self.key = uuid.uuid4().hex
        """The `key` of this view's requests."""
        self._server = servers.BY_NAME[config.engine](config) if isinstance(config.engine, str) else None
        self._loader = _Loader(config)
        self._fixed_options: set[str] = set()
        # Only a rollout's view has these: the run's model would keep every conversation for ever.
        self._conversations: Conversations | None = None
        self._generations: list[Generation] | None = None

    @property
    def oldest_version(self) -> int | None:
        """Of the weights that have sampled for this rollout so far, also in a reply that is unfinished."""
        return min((each.versions[0] for each in self._generations or () if each.versions), default=None)

    def for_rollout(self) -> Self:
        view = copy.copy(self)
        view.key = uuid.uuid4().hex
        view._server = self._server and self._server.for_rollout()
        view._conversations, view._generations = Conversations(), []
        return view

    def with_sampling(self, sampling: Mapping[str, Any]) -> Self:
        """`sampling` may also hold an `engine` function and a `max_sequence_length`."""
        view = copy.copy(self)
        view.config = self.config.with_sampling(sampling)
        view._fixed_options = {*self._fixed_options, *flattened(sampling)}
        return view

    async def start(self) -> None:
        await self._loader.codec()
        if self._server:
            await self._server.start()

    async def close(self) -> None:
        if self._server:
            await self._server.close()

    async def query(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSchema] = (),
        options: Mapping[str, Any] | None = None,
    ) -> Reply:
        engine, messages, options = self._engine(), list(messages), options or {}
        conversations = self._conversations or Conversations()
        started = clock.now()
        codec = await self._loader.codec()
        generation = Generation(waited=clock.now() - started)

        earlier = conversations.continued_by(messages, tools)
        prompt, extends = await asyncio.to_thread(codec.prompt, messages, tools, earlier)
        # A request for a summary forbids calls, and begins a sequence of its own.
        is_aside = options.get("tool_choice") == "none"
        limit = self._limit(len(prompt), options, is_first=is_aside or earlier is None)
        chosen = {key: options[key] for key in options.keys() & _SAMPLING_OPTIONS - self._fixed_options}
        request = EngineRequest(prompt, limit, self.config.sampling() | chosen, codec.stop_ids, self.key)

        if self._generations is not None:
            self._generations.append(generation)
        await generate(engine, request, self.policy, self.config, generation)

        sampled, stopped = generation.ids, generation.ending == "stop"
        parsed = await asyncio.to_thread(
            codec.parse, prompt, sampled, () if is_aside else tools, stopped=stopped
        )
        message, reason = _as_message(parsed, CallReader((), tools), stopped=stopped)
        conversations.add(earlier if extends else None, [*messages, message], tools, prompt, sampled)
        return Reply(
            message,
            Usage(len(prompt), len(sampled)),
            reason,
            max(0, generation.waited),  # A difference of two readings of a stopped clock can round below 0.
            tokens=CallTokens(prompt, sampled, generation.logprobs, policy_versions=generation.versions),
            flags=_flags(messages[earlier.message_count if earlier else 0 :], options, len(parsed.calls)),
        )

    def _engine(self) -> Engine:
        if isinstance(self.config.engine, Given):
            return guarded(self.config.engine.value, self.policy, self.config.timeout)
        if self._server is None:
            message = "there is no engine: set model.engine, or give one in the request's `sampling`"
            raise ModelQueryError(message, cause="model_has_no_engine", fatal=True)
        return self._server

    def _limit(self, prompt_length: int, options: Mapping[str, Any], *, is_first: bool) -> int | None:
        """The most ids that the reply may have. Raises if there is room for none."""
        asked = None if self._fixed_options.intersection(OUTPUT_LIMITS) else output_limit(options)
        if asked is not None and not (isinstance(asked, int) and asked > 0):
            raise ValueError(f"the limit on a reply must be a whole number above 0, not {asked!r}")
        limit, longest = asked or self.config.max_tokens(), self.config.max_sequence_length
        if longest is None:
            return limit
        if prompt_length >= longest:
            message = f"The prompt has {prompt_length} tokens, and model.max_sequence_length is {longest}."
            if is_first:
                raise ContextOverflowError(message)
            raise LimitExceededError(message, stop_reason="sequence_limit")
        return min(limit or longest, longest - prompt_length)


class _Loader:
    """Loads the tokenizer once, for a model and all its views."""

    def __init__(self, config: TokenConfig) -> None:
        self._config = config
        self._loading: asyncio.Future[Codec] | None = None

    async def codec(self) -> Codec:
        if self._loading is None:
            self._loading = asyncio.get_running_loop().run_in_executor(None, Codec, self._config)
        return self._loading.result() if self._loading.done() else await asyncio.shield(self._loading)


def _as_message(parsed: Parsed, reader: CallReader, *, stopped: bool) -> tuple[Message, FinishReason]:
    calls = [reader.read(None, name, arguments) for name, arguments in parsed.calls]
    message = assistant_message(parsed.text, calls, reasoning_content=parsed.reasoning)
    if not stopped:
        return message, "length"
    return message, finish_reason("malformed" if parsed.is_malformed else None, calls)


def _flags(new: Sequence[Message], options: Mapping[str, Any], calls: int) -> frozenset[str]:
    unused = {key for key, value in options.items() if value not in (None, "auto", "none")}
    unused -= {"parallel_tool_calls"} if options.get("parallel_tool_calls") or calls < 2 else set()
    found = {
        "tokens_dropped_option": unused - _SAMPLING_OPTIONS - _HARMLESS_OPTIONS,
        "tokens_dropped_media": any(part.get("type") != "text" for m in new for part in parts_of(m)),
    }
    return frozenset(flag for flag, happened in found.items() if happened)
