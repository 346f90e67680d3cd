"""Stand-ins for vLLM 0.36 and SGLang 1.0, with the fields and defaults of their sources."""

from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import TestServer

CONTEXT = 500
_SHARED = {"temperature", "top_p", "top_k", "min_p", "stop_token_ids"}
_SHARED |= {"frequency_penalty", "presence_penalty", "repetition_penalty"}
_VLLM = {"model", "prompt", "max_tokens", "seed", "logprobs", "return_token_ids", "return_weight_versions"}


def _refused(message):
    return web.json_response({"error": {"message": message, "code": 400}}, status=400)


def _sample(reply, limit):
    ids = reply.ids[:limit]
    ending = "length" if ids != reply.ids else reply.ending or "stop"
    spans = [{"version": str(version), "start": 0, "end": len(ids)} for version in reply.policy_versions]
    return ids, reply.logprobs[:limit], ending, spans or [{"version": "default", "start": 0, "end": len(ids)}]


def _vllm(body, replies):
    if unknown := body.keys() - _SHARED - _VLLM:
        return _refused(f"unknown fields {unknown}")
    limit = body.get("max_tokens") or 16
    if len(body["prompt"]) + limit > CONTEXT:
        return _refused(f"This model's maximum context length is {CONTEXT} tokens.")
    ids, logprobs, ending, spans = _sample(replies.pop(0), limit)
    choice = {
        "finish_reason": ending,
        "token_ids": ids if body.get("return_token_ids") else None,
        "logprobs": None if body.get("logprobs") is None else {"token_logprobs": logprobs},
        "weight_versions": spans if body.get("return_weight_versions") else None,
    }
    return web.json_response({"choices": [choice]})


def _sglang(body, replies):
    sampling, length = body["sampling_params"], len(body["input_ids"])
    if sampling.keys() - _SHARED - {"max_new_tokens", "sampling_seed"} or sampling.get("top_k") == 0:
        return _refused(f"bad sampling_params {sampling}")
    if length >= CONTEXT:
        return _refused(f"The input ({length} tokens) is longer than the model's context length.")
    ids, logprobs, ending, spans = _sample(replies.pop(0), sampling.get("max_new_tokens", 128))
    meta = {"finish_reason": {"type": ending}, "prompt_tokens": length, "weight_versions": spans}
    if body.get("return_logprob"):
        meta["output_token_logprobs"] = [[*entry, None] for entry in zip(logprobs, ids, strict=True)]
    return web.json_response({"output_ids": ids, "meta_info": meta})


@asynccontextmanager
async def serving(engine, *replies):
    """Each reply is an `EngineReply` or an HTTP status. Gives the URL, and each call's headers and body."""
    replies, seen = list(replies), []
    path, answer = {"vllm": ("/v1/completions", _vllm), "sglang": ("/generate", _sglang)}[engine]

    async def generate(request):
        seen.append((request.headers, await request.json()))
        if replies and isinstance(replies[0], int):
            return web.Response(status=replies.pop(0))
        return answer(seen[-1][1], replies)

    async def tokenize(request):
        return web.json_response({"count": 1, "max_model_len": CONTEXT, "tokens": [1]})

    app = web.Application()
    app.add_routes([web.post(path, generate), web.post("/tokenize", tokenize)])
    async with TestServer(app, host="127.0.0.1") as server:
        yield str(server.make_url("")), seen
