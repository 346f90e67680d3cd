"""The keys of a model that is reached over HTTP."""

import os
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from mimoagent.models import wire
from mimoagent.models.base import ModelConfig

# The entries of `model_kwargs` that set up the client, and the keys that they override.
CLIENT_KEYS = {
    "api_key": "api_key",
    "api_base": "base_url",
    "base_url": "base_url",
    "timeout": "timeout",
    "max_retries": "max_retries",
}
_SECRET_NAME = re.compile(r"auth|key|token|secret|cookie", re.IGNORECASE)


class HttpModelConfig(ModelConfig):
    variable_prefix: ClassVar[str] = "OPENAI"
    default_base_url: ClassVar[str] = "https://api.openai.com/v1"

    api_key: str = Field("", repr=False)
    api_key_pool: list[str] = Field([], repr=False)
    base_url: str = Field("", repr=False)
    model_kwargs: dict[str, Any] = Field({}, repr=False)
    timeout: float = Field(3600, gt=0)
    stall_timeout: float = Field(600, gt=0)
    max_tries: int = Field(10, ge=1)
    max_retries: int = Field(0, ge=0)
    retry_wait: float = Field(0.5, gt=0)
    max_retry_wait: float = Field(30, gt=0)
    outage_timeout: float = Field(600, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _lift_client_keys(cls, data: Any) -> Any:
        kwargs = data.get("model_kwargs") if isinstance(data, Mapping) else None
        if not isinstance(kwargs, Mapping):
            return data
        return {**data, **{key: kwargs[name] for name, key in CLIENT_KEYS.items() if kwargs.get(name)}}

    @model_validator(mode="after")
    def _check_usable(self) -> Self:
        if not _is_http_url(self.url()):
            raise ValueError(
                f"base_url (or ${self.variable_prefix}_BASE_URL) must look like http://host:port/v1"
            )
        if "@" in urlsplit(self.url()).netloc:  # the SDKs' transport cannot send it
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

    def url(self) -> str:
        return (self.base_url or self._variable("BASE_URL") or self.default_base_url).strip().rstrip("/")

    def keys_in_use(self) -> list[str]:
        """The keys that rollouts take in turn."""
        keys = self.api_key_pool or [self.api_key or self._variable("API_KEY") or "EMPTY"]
        return [key.strip() for key in keys]

    def api_keys(self) -> set[str]:
        keys = {self.api_key, *self.api_key_pool, self._variable("API_KEY")}
        # The SDKs add the headers in this variable by themselves.
        named = [line.partition(":")[::2] for line in self._variable("CUSTOM_HEADERS").splitlines()]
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
