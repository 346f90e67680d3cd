"""vLLM, SGLang and llama.cpp as engines, over the connections and retries that all models use."""

import asyncio
import copy
import itertools
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

from mimoagent.errors import ModelQueryError
from mimoagent.models import wire
from mimoagent.models.chat.reply import StreamAssembler
from mimoagent.models.replicas import Replicas, Route
from mimoagent.models.retries import Retrier
from mimoagent.models.tokens.config import TokenConfig
from mimoagent.models.tokens.engine import Ending, EngineReply, EngineRequest
from mimoagent.models.transport import MALFORMED, Request, Transport, malformed
from mimoagent.models.wire import Json

# Left unsaid, each server would fill these in from the model's files or from its own taste.
_PLAIN_SAMPLING = {
    "top_k": -1,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}
_ENDINGS: dict[str, Ending] = {"stop": "stop", "length": "length", "repetition": "length", "abort": "abort"}


class Server(ABC):
    path: ClassVar[str]
    """The route, from the server's root."""
    renamed: ClassVar[dict[str, str]] = {}
    """The settings for which this server has a name of its own."""

    def __init__(self, config: TokenConfig) -> None:
        self._config = config
        roots = (_without_v1(url) for url in config.urls())
        self._transports = [Transport(config, root, self.path) for root in roots]
        self._replicas = Replicas(self._transports)
        self._route = Route(self._replicas)
        self._retrier = Retrier(config, self._transports[0].name)
        self._keys = itertools.cycle(config.keys_in_use())
        self._key = config.keys_in_use()[0]
        self._headers = config.headers_from_variables() | (config.model_kwargs.get("extra_headers") or {})

    @abstractmethod
    async def _body(self, to: Transport, request: EngineRequest, sampling: Json) -> Json: ...

    @abstractmethod
    def _read(self, body: Json, request: EngineRequest) -> EngineReply: ...

    def for_rollout(self) -> Self:
        view = copy.copy(self)
        view._route, view._key = Route(self._replicas), next(self._keys)
        return view

    async def start(self) -> None:
        await asyncio.gather(*(transport.open() for transport in self._transports))

    async def close(self) -> None:
        await asyncio.gather(*(transport.close() for transport in self._transports))

    async def __call__(self, request: EngineRequest) -> EngineReply:
        (reply, lost), waited = await self._retrier.run(
            lambda: self._route.send(lambda to: self._exchange(to, request))
        )
        return replace(reply, waited=lost + waited)

    async def _exchange(self, to: Transport, request: EngineRequest) -> EngineReply:
        settings = {**_PLAIN_SAMPLING, **request.sampling}
        sampling = {self.renamed.get(key, key): value for key, value in settings.items()}
        try:
            body = await self._post(to, await self._body(to, request, sampling), request.key)
            return self._read(body, request)
        except (*MALFORMED, OverflowError) as error:
            raise malformed(error) from None

    async def _post(self, to: Transport, body: Json, key: str, path: str = "") -> Json:
        # SGLang's router keeps the requests that share this key on one server.
        headers = {"Authorization": f"Bearer {self._key}", "X-SMG-Routing-Key": key, **self._headers}
        headers = {name: str(value).strip() for name, value in headers.items() if value is not None}
        query = self._config.model_kwargs.get("extra_query") or {}
        request = Request([wire.encode(body)], headers=headers, query=query, root_path=path)
        return await to.send(request, StreamAssembler())


class VLLM(Server):
    path = "/v1/completions"

    def __init__(self, config: TokenConfig) -> None:
        super().__init__(config)
        self._contexts: dict[Transport, int] = {}

    async def _body(self, to: Transport, request: EngineRequest, sampling: Json) -> Json:
        model = {"model": self._config.model_name}
        if request.max_tokens is None and to not in self._contexts:  # vLLM takes no limit to mean 16.
            answer = await self._post(to, {**model, "prompt": "a"}, request.key, "/tokenize")
            self._contexts[to] = int(answer["max_model_len"])
        return {
            **model,
            **sampling,
            "prompt": list(request.prompt),
            "max_tokens": request.max_tokens or max(self._contexts[to] - len(request.prompt), 1),
            "stop_token_ids": request.stop_ids,
            "logprobs": 0,
            "return_token_ids": True,
            "return_weight_versions": True,
        }

    def _read(self, body: Json, request: EngineRequest) -> EngineReply:
        choice = body["choices"][0]
        ending = _ENDINGS[choice["finish_reason"]]
        if choice.get("token_ids") is None and ending != "abort":
            raise _unusable("vLLM gave no token ids. Check its version, and that no proxy drops fields")
        logprobs = (choice.get("logprobs") or {}).get("token_logprobs") or ()
        ids = array("I", choice.get("token_ids") or ())
        return EngineReply(ids, list(map(float, logprobs)), ending, _versions(choice))


class SGLang(Server):
    path = "/generate"
    renamed: ClassVar[dict[str, str]] = {"seed": "sampling_seed", "min_tokens": "min_new_tokens"}

    async def _body(self, to: Transport, request: EngineRequest, sampling: Json) -> Json:
        sampling |= {"max_new_tokens": request.max_tokens, "stop_token_ids": request.stop_ids}
        sampling["top_k"] = sampling["top_k"] or -1  # The others take 0 for no limit too.
        return {"input_ids": list(request.prompt), "sampling_params": sampling, "return_logprob": True}

    def _read(self, body: Json, request: EngineRequest) -> EngineReply:
        meta = body["meta_info"]
        entries = meta.get("output_token_logprobs") or ()
        ids, logprobs = array("I", [entry[1] for entry in entries]), [float(entry[0]) for entry in entries]
        if meta.get("prompt_tokens", len(request.prompt)) < len(request.prompt) and ids:
            raise _unusable("SGLang cut the prompt. Start it without --allow-auto-truncate")
        return EngineReply(ids, logprobs, _ENDINGS[meta["finish_reason"]["type"]], _versions(meta))


class LlamaCpp(Server):
    path = "/completion"
    renamed: ClassVar[dict[str, str]] = {"repetition_penalty": "repeat_penalty"}

    async def _body(self, to: Transport, request: EngineRequest, sampling: Json) -> Json:
        return {
            "model": self._config.model_name,
            **sampling,
            "prompt": list(request.prompt),
            "n_predict": request.max_tokens or -1,
            "n_probs": 1,
            "return_tokens": True,
        }

    def _read(self, body: Json, request: EngineRequest) -> EngineReply:
        ids = array("I", body["tokens"])
        if body.get("truncated") and body["tokens_cached"] < len(request.prompt) + len(ids) - 1:
            raise _unusable("llama.cpp dropped part of the context. Start it without --context-shift")
        # It gives no logprob for a token that ends inside a character. Such a call is not trained on.
        logprobs = [float(entry["logprob"]) for entry in body.get("completion_probabilities") or ()]
        return EngineReply(ids, logprobs, "length" if body["stop_type"] == "limit" else "stop")


BY_NAME: dict[str, Callable[[TokenConfig], Server]] = {"vllm": VLLM, "sglang": SGLang, "llamacpp": LlamaCpp}


def _without_v1(url: str) -> str:
    address, mark, query = url.partition("?")
    return address.rstrip("/").removesuffix("/v1") + mark + query


def _versions(fields: Json) -> list[int]:
    """Versions are labels. Before the first numbered one, the weights have one such as `default`."""
    spans: list[Any] = fields.get("weight_versions") or [{"version": fields.get("weight_version")}]
    labels = [str(span["version"]) for span in spans]
    if not any(label.isdecimal() for label in labels):
        return []
    return [int(label) if label.isdecimal() else 0 for label in labels]


def _unusable(why: str) -> ModelQueryError:
    return ModelQueryError(f"{why}.", cause="model_gives_no_token_ids", fatal=True)
