"""The keys of the token-in model."""

import functools
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainSerializer, PlainValidator, PositiveInt, field_validator, model_validator

from mimoagent.config.block import parse_block
from mimoagent.errors import InputError
from mimoagent.models.base import flattened
from mimoagent.models.config import CLIENT_KEYS, OUTPUT_LIMITS, HttpModelConfig

SERVERS = ("vllm", "sglang", "llamacpp")
_PER_REQUEST = ("engine", "max_sequence_length")
"""Keys of the config that a request's `sampling` may set too."""
_NOT_SAMPLING = {*CLIENT_KEYS, *OUTPUT_LIMITS, "extra_body", "extra_headers", "extra_query"}
_REFUSED = {
    key: reason
    for keys, reason in {
        "stop stop_sequences stop_regex": "a string can end inside a token, so text and ids would differ",
        "stop_token_ids ignore_eos": "a turn ends where the chat template ends it",
        "n best_of use_beam_search": "each call must be one plain sample, or its logprobs would be wrong",
        "truncate_prompt_tokens echo": "the recorded ids would not be those that the engine read and sampled",
        "stream logprobs top_logprobs": "each reply is read whole, with the logprob of every id",
        "tools tool_choice parallel_tool_calls": "the engine sees only ids, and knows nothing of tools",
        "chat_template chat_template_kwargs enable_thinking reasoning_effort": (
            "the engine renders nothing; use model.chat_template or model.chat_template_kwargs"
        ),
    }.items()
    for key in keys.split()
}


class Given:
    """A function or tokenizer given in Python. It is never copied, and is saved and digested by its name."""

    def __init__(self, value: Any, name: str) -> None:
        self.value = value
        self._name = name

    def __repr__(self) -> str:
        return self._name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Given) and self.value == other.value

    def __hash__(self) -> int:
        return hash(self._name)

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _read_engine(engine: Any) -> str | Given:
    if isinstance(engine, Given) or (isinstance(engine, str) and engine in SERVERS):
        return engine
    if not callable(engine):
        raise ValueError(f"must be one of {', '.join(SERVERS)}, or in Python an async function")
    named = engine
    while isinstance(named, functools.partial):
        named = named.func
    named = named if hasattr(named, "__qualname__") else type(named)
    return Given(engine, f"<{named.__module__}.{named.__qualname__}>")


def _read_tokenizer(tokenizer: Any) -> str | Given:
    if isinstance(tokenizer, os.PathLike):
        return str(tokenizer)
    if isinstance(tokenizer, Given) or (isinstance(tokenizer, str) and tokenizer):
        return tokenizer
    if not hasattr(tokenizer, "apply_chat_template"):
        raise ValueError("must be a name on the hub, a folder, or in Python a tokenizer of `transformers`")
    return Given(tokenizer, tokenizer.name_or_path or f"<{type(tokenizer).__name__}>")


_BY_NAME = PlainSerializer(str, return_type=str, when_used="json-unless-none")


class TokenConfig(HttpModelConfig):
    engine: Annotated[Any, PlainValidator(_read_engine), _BY_NAME] = None
    """`vllm`, `sglang` or `llamacpp`, with `base_url`; in Python also a function. Without one, each request's
    `sampling` has to bring it."""
    tokenizer: Annotated[Any, PlainValidator(_read_tokenizer), _BY_NAME]
    """A name on the Hugging Face hub, or a folder; in Python also a tokenizer of `transformers`."""
    renderer: str | None = None
    """A renderer of the `renderers` package, such as `qwen3`. By default the tokenizer's name chooses it, so
    set it for a local checkpoint."""
    chat_template: str | None = Field(None, repr=False)
    """A Jinja chat template, as text, in place of the tokenizer's. With it, no renderer is used."""
    chat_template_kwargs: dict[str, Any] = Field({})
    """Arguments for the renderer or the template, such as `{enable_thinking: false}`."""
    tool_format: Literal["hermes", "qwen3_xml", "glm"] | None = None
    """How calls are written. A chat template needs it if the agent has tools. With a renderer, it replaces
    that renderer's parser."""
    keep_thinking: bool = True
    """With false, a user message drops the thinking before it, as many templates do in serving. That starts a
    new sequence."""
    max_sequence_length: PositiveInt | None = None
    """The most ids in a sequence. Set it to the server's context or less."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        filled = dict(data)
        if not (data.get("model_name") or os.environ.get("MIMOAGENT_MODEL_NAME")):
            tokenizer = data.get("tokenizer")
            filled["model_name"] = str(getattr(tokenizer, "name_or_path", tokenizer) or "policy")
        # With these in the config, the gateway lets no CLI choose how the policy is sampled.
        if isinstance(kwargs := data.get("model_kwargs") or {}, Mapping):
            given = {key: value for key, value in kwargs.items() if value is not None}
            filled["model_kwargs"] = {"temperature": 1.0, "top_p": 1.0, **given}
        return filled

    @field_validator("token_capture")
    @classmethod
    def _refuse_capture(cls, _: object) -> None:
        raise ValueError("`protocol: tokens` always records ids; name the server as `engine`")

    @model_validator(mode="after")
    def _check_exact(self) -> Self:
        for key in self.sampling():
            if key in _REFUSED:
                raise ValueError(
                    f"model_kwargs.{key} cannot be used with `protocol: tokens`: {_REFUSED[key]}"
                )
        limit = self.max_tokens()
        if limit is not None and (not isinstance(limit, int) or limit < 1):
            raise ValueError(f"model_kwargs.max_tokens must be a whole number above 0, not {limit!r}")
        if self.resample_empty_replies:
            raise ValueError("resample_empty_replies would train only on the samples that looked better")
        if self.renderer and self.chat_template:
            raise ValueError("set either renderer or chat_template: a renderer does not use a template")
        if isinstance(self.engine, str) and self.urls() == [self.default_base_url]:
            raise ValueError(f"engine {self.engine} needs base_url, the address of that server")
        if self.base_url and not isinstance(self.engine, str):
            raise ValueError(f"base_url needs an engine that is a server: one of {', '.join(SERVERS)}")
        return self

    def sampling(self) -> dict[str, Any]:
        """What goes to the engine, but for the limit on a reply."""
        return {key: value for key, value in flattened(self.model_kwargs).items() if key not in _NOT_SAMPLING}

    def max_tokens(self) -> int | None:
        return output_limit(flattened(self.model_kwargs))

    def with_sampling(self, sampling: Mapping[str, Any]) -> Self:
        """Also takes `engine` and `max_sequence_length`."""
        config = super().with_sampling({key: sampling[key] for key in sampling if key not in _PER_REQUEST})
        data = {name: getattr(config, name) for name in config.model_fields_set}
        data |= {key: sampling[key] for key in _PER_REQUEST if sampling.get(key) is not None}
        if callable(sampling.get("engine")):
            data.pop("base_url", None)
        elif sampling.get("engine") is not None:
            raise InputError("sampling: engine must be an async function; a server belongs in the config")
        return parse_block(type(self), data, "sampling")


def output_limit(settings: Mapping[str, Any]) -> int | None:
    return next((settings[key] for key in OUTPUT_LIMITS if settings.get(key) is not None), None)
