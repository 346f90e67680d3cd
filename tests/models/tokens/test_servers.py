"""The engines that are reached over HTTP. The real llama.cpp is in tests/training/test_token_model.py."""

from contextlib import asynccontextmanager

import pytest

from mimoagent.errors import ContextOverflowError
from tests.models.tokens.servers import serving
from tests.models.tokens.support import ids_of, make_model, reply_of, user, written

pytestmark = pytest.mark.parametrize("engine", ["vllm", "sglang"])


@asynccontextmanager
async def closing(model):
    try:
        yield model
    finally:
        await model.close()


@pytest.mark.parametrize("suffix", ["", "/v1"])
async def test_a_long_reply_survives_a_failure_and_an_abort(engine, suffix):
    whole = written("chatml", "q" * 200)
    first, rest = (
        reply_of(whole[:5], "abort", policy_versions=[7]),
        reply_of(whole[5:], policy_versions=[8, 9]),
    )
    async with serving(engine, 503, first, rest) as (url, seen):
        keys = {"engine": engine, "base_url": url + suffix, "api_key": "sesame", "retry_wait": 0.01}
        async with closing(make_model(**keys, model_kwargs={"seed": 4, "top_k": 0})) as model:
            view = model.for_rollout()
            reply = await view.query([user("Go.")])
    assert (list(reply.tokens.sampled), reply.tokens.logprobs) == (whole, reply_of(whole).logprobs)
    assert (reply.finish_reason, reply.tokens.policy_versions) == ("stop", (7, 9))
    assert reply.waited > 0
    headers, body = seen[-1]
    assert (headers["Authorization"], headers["X-SMG-Routing-Key"]) == ("Bearer sesame", view.key)
    assert (body.get("prompt") or body["input_ids"]) == [*reply.tokens.prompt, *whole[:5]]
    sampling = body.get("sampling_params", body)
    assert sampling["stop_token_ids"] == ids_of("chatml", "<|im_end|><|endoftext|>")
    assert (sampling.get("seed") or sampling["sampling_seed"], sampling["top_p"], sampling["min_p"]) == (
        4,
        1,
        0,
    )


async def test_an_unnumbered_version_is_the_pools_and_a_full_context_is_an_overflow(engine):
    async with (
        serving(engine, reply_of(written("chatml", "qqqq"))) as (url, _),
        closing(make_model(engine=engine, base_url=url)) as model,
    ):
        model.policy.resume(2)
        reply = await model.query([user("Go.")], options={"max_tokens": 3})
        assert (reply.finish_reason, reply.tokens.policy_versions) == ("length", (2, 2))
        with pytest.raises(ContextOverflowError):
            await model.query([user("q" * 600)])


async def test_a_reply_that_is_stopped_for_repeating_itself_is_cut_and_not_sampled_again(engine):
    ids = written("chatml", "a a a")[:-1]
    async with (
        serving(engine, reply_of(ids, "repetition")) as (url, _),
        closing(make_model(engine=engine, base_url=url, max_tries=1)) as model,
    ):
        reply = await model.query([user("Go.")])
    assert (reply.finish_reason, list(reply.tokens.sampled)) == ("length", ids)
