"""The keys of a model that is reached over HTTP."""

import os
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

import msgspec
from pydantic import Field, field_validator, model_validator

from mimoagent.config.block import parse_block
from mimoagent.errors import InputError
from mimoagent.models import wire
from mimoagent.models.base import ModelConfig, flattened

# The entries of `model_kwargs` that set up the client, and the keys that they override.
CLIENT_KEYS = {
    "api_key": "api_key",
    "api_base": "base_url",
    "base_url": "base_url",
    "timeout": "timeout",
    "max_retries": "max_retries",
}
OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_NUMBERS = {
    *OUTPUT_LIMITS,
    *("temperature", "top_p", "top_k", "min_p", "seed", "budget_tokens"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty"),
}
_SECRET_NAME = re.compile(r"auth|key|token|secret|cookie", re.IGNORECASE)


class HttpModelConfig(ModelConfig):
    variable_prefix: ClassVar[str] = "OPENAI"
    header_variables: ClassVar[dict[str, str]] = {
        "ORG_ID": "OpenAI-Organization",
        "PROJECT_ID": "OpenAI-Project",
    }
    default_base_url: ClassVar[str] = "https://api.openai.com/v1"
    gives_token_ids: ClassVar[bool] = False
    unknown_key_hint = "settings of the request go under `model_kwargs:`"

    api_key: str = Field("", repr=False)
    """By default `$OPENAI_API_KEY` or `$ANTHROPIC_API_KEY`, else `EMPTY`."""
    api_key_pool: list[str] = Field([], repr=False)
    """Keys that rollouts take in turn. They win over every other key."""
    base_url: str | list[str] = Field("", repr=False)
    """The endpoint, or a list of replicas. By default it is `$OPENAI_BASE_URL` or `$ANTHROPIC_BASE_URL`, else
    the provider's. `anthropic` drops a trailing `/v1`."""
    token_capture: Literal["vllm", "sglang", "llamacpp"] | None = None
    """Records the token ids and logprobs that this kind of server reports. It needs the `chat` protocol."""
    model_kwargs: dict[str, Any] = Field({}, repr=False)
    """Fields of the request, such as `temperature` and `max_tokens`."""
    timeout: float = Field(3600, gt=0)
    """Seconds for one try. A stream that keeps sending gets at least 3600."""
    stall_timeout: float = Field(600, gt=0)
    """Seconds that a stream may send nothing but pings, or `timeout` if that is less."""
    max_tries: int = Field(10, ge=1)
    """Tries for one call."""
    max_retries: int = Field(0, ge=0)
    """Raises `max_tries` to this plus one."""
    retry_wait: float = Field(0.5, gt=0)
    """Seconds before the first retry. Each further wait is twice as long."""
    max_retry_wait: float = Field(30, gt=0)
    """The longest wait between tries, in seconds."""
    outage_timeout: float = Field(600, ge=0)
    """Seconds to wait for an endpoint that has answered before."""
    max_reply_bytes: int = Field(100_000_000, gt=0)
    """The largest reply or stream, after decompression. One made of tiny JSON values is refused sooner, when
    decoding it would take about eight times this much memory."""
    resample_empty_replies: int = Field(0, ge=0)
    """How often an empty reply is sampled again. That hides a failure of the policy, so the rollout is
    flagged `reply_resampled`."""

    @model_validator(mode="before")
    @classmethod
    def _lift_client_keys(cls, data: Any) -> Any:
        kwargs = data.get("model_kwargs") if isinstance(data, Mapping) else None
        if not isinstance(kwargs, Mapping):
            return data
        return {**data, **{key: kwargs[name] for name, key in CLIENT_KEYS.items() if kwargs.get(name)}}

    @field_validator("model_kwargs")
    @classmethod
    def _read_numbers(cls, kwargs: dict[str, Any]) -> dict[str, Any]:
        """`${VAR}` and YAML's `1e-5` are text, which some servers answer with their own default."""
        read = dict(kwargs)
        for key, value in kwargs.items():
            if key in ("extra_body", "thinking") and isinstance(value, dict):
                read[key] = cls._read_numbers(value)
            elif key in _NUMBERS and isinstance(value, str):
                try:
                    read[key] = msgspec.json.decode(value, type=int | float)
                except ValueError:
                    raise ValueError(f"{key} must be a number such as 0.5, not {value[:40]!r}") from None
        return read

    @model_validator(mode="after")
    def _check_usable(self) -> Self:
        if self.token_capture and not self.gives_token_ids:
            raise ValueError("token_capture needs `protocol: chat`; engines give token ids on no other")
        if not self.urls() or not all(map(_is_http_url, self.urls())):
            raise ValueError(
                f"base_url (or ${self.variable_prefix}_BASE_URL) must look like http://host:port/v1"
            )
        # A login in the URL would clash with the header that carries the key.
        if any("@" in urlsplit(url).netloc for url in self.urls()):
            raise ValueError("base_url cannot hold a user or password; use model_kwargs.extra_headers")
        if not all(key and key.isascii() and key.isprintable() for key in self.keys_in_use()):
            raise ValueError("an API key is empty, or has characters that an HTTP header cannot hold")
        for name in ("extra_body", "extra_headers", "extra_query"):
            if not isinstance(self.model_kwargs.get(name) or {}, Mapping):
                raise ValueError(f"model_kwargs.{name} must be a mapping")
        for name, value in (self.model_kwargs.get("extra_headers") or {}).items():
            line = f"{name}: {str(value).strip()}"
            if not (line.isascii() and line.isprintable()):
                raise ValueError(
                    f"model_kwargs.extra_headers.{name} has characters that a header cannot hold"
                )
        if not isinstance(self.model_kwargs.get("stream") or False, bool):
            raise ValueError("model_kwargs.stream must be true or false")
        try:
            wire.encode(self.model_kwargs)
        except TypeError as error:
            raise ValueError(f"model_kwargs must be JSON: {error}") from None
        return self

    def urls(self) -> list[str]:
        given = self.base_url
        if isinstance(given, str):
            given = [given or self._variable("BASE_URL") or self.default_base_url]
        return [url.strip().rstrip("/") for url in given]

    def with_sampling(self, sampling: Mapping[str, Any]) -> Self:
        """Raises `InputError` for what is no setting of a request."""
        if not isinstance(sampling.get("extra_body") or {}, Mapping):
            raise InputError("sampling: extra_body must be a mapping")
        if named := sorted(flattened(sampling).keys() & {*CLIENT_KEYS, "extra_headers", "extra_query"}):
            raise InputError(f"sampling: {named[0]} belongs to the connection, which all requests share")
        # An `extra_body` beats the keys beside it, so the config's would beat these.
        own, asked = flattened(self.model_kwargs), flattened(sampling)
        # A new output limit replaces the config's under any name, since a server that gets two picks either.
        replaced = OUTPUT_LIMITS if asked.keys() & OUTPUT_LIMITS else ()
        kwargs = {key: value for key, value in own.items() if key not in replaced} | asked
        data = {name: getattr(self, name) for name in self.model_fields_set}
        return parse_block(type(self), {**data, "model_kwargs": kwargs}, "sampling")

    def keys_in_use(self) -> list[str]:
        """The keys that rollouts take in turn."""
        keys = self.api_key_pool or [self.api_key or self._variable("API_KEY") or "EMPTY"]
        return [key.strip() for key in keys]

    def headers_from_variables(self) -> dict[str, str]:
        """Those that the provider's official SDK would send."""
        named = [(header, self._variable(name)) for name, header in self.header_variables.items()]
        named += [line.partition(":")[::2] for line in self._variable("CUSTOM_HEADERS").splitlines()]
        return {name.strip(): value.strip() for name, value in named if value.strip()}

    def api_keys(self) -> set[str]:
        keys = {self.api_key, *self.api_key_pool, self._variable("API_KEY")}
        named = [*self.headers_from_variables().items()]
        for name in ("extra_headers", "extra_query"):
            named += (self.model_kwargs.get(name) or {}).items()
        for name, value in named:
            if value and _SECRET_NAME.search(str(name)):
                keys.add(re.sub(r"(?i)^(bearer|basic) +", "", str(value).strip()))
        return {form for key in keys if key for form in (key, key.strip()) if form}

    def _variable(self, name: str) -> str:
        return os.environ.get(f"{self.variable_prefix}_{name}", "")


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return (
            parts.scheme in ("http", "https")
            and bool(parts.hostname)
            and parts.port != 0
            and url.isprintable()
        )
    except ValueError:
        return False
