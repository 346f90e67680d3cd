"""The token-in model with a function as its engine."""

import asyncio
import copy
import dataclasses
import json
import subprocess
import sys
import threading
import time

import pytest

from mimoagent import run_rollouts
from mimoagent.agents.base import AgentContext
from mimoagent.config.block import parse_block
from mimoagent.errors import ContextOverflowError, InputError, LimitExceededError, ModelQueryError
from mimoagent.models.tokens import EngineReply, TokenConfig
from mimoagent.models.tokens.vocabulary import Vocabulary
from mimoagent.rollout.config import behaviour, digest, load_config, masked
from mimoagent.trajectory.sequences import Merges, merge
from tests.models.tokens.support import (
    BASH,
    Script,
    block,
    ids_of,
    make_model,
    reply_of,
    results,
    spelled,
    tokenizer_of,
    user,
    written,
)
from tests.support.runs import LOCAL, task
from tests.training.support import calls_in, exported

GO = [user("Go.")]


def done():
    return written("chatml", "Done.")


def test_a_native_rollout_is_one_sequence_of_what_the_engine_read_and_sampled(tmp_path):
    turns = [written("chatml", "So.", [f"echo {n} > answer"], encode=spelled) for n in range(39, 43)]
    script = Script(*(reply_of(ids, policy_versions=[n + 2]) for n, ids in enumerate([*turns, done()])))
    config = {"agent": {"tools": [{"tool": "bash"}]}, "environment": LOCAL, "model": block(engine=script)}
    [result] = run_rollouts(config, [task()], output=tmp_path / "run")
    assert (result.reward, result.steps) == (1, 5), result.error
    [row], _ = exported(tmp_path / "run")
    assert calls_in([row]) == [
        (list(request.prompt), ids, reply_of(ids).logprobs)
        for request, ids in zip(script.requests, [*turns, done()], strict=True)
    ]
    assert row["policy_versions"] == [2, 6]
    assert len({request.key for request in script.requests}) == 1


def test_the_sequence_limit_ends_a_rollout_that_is_then_graded(tmp_path):
    script = Script(written("chatml", "", ["echo 42 > answer; seq 2000"]))
    agent = {"tools": [{"tool": "bash"}], "system_template": "Hi.", "instance_template": "{{task}}"}
    config = {"agent": agent, "environment": LOCAL, "model": block(engine=script, max_sequence_length=2000)}
    [result] = run_rollouts(config, [task()], output=tmp_path / "run")
    assert (result.reward, result.stop_reason) == (1, "sequence_limit")
    [row], _ = exported(tmp_path / "run")
    assert row["loss_mask"][-1] == 1 and len(row["input_ids"]) <= 2000


async def test_a_reply_is_cut_at_the_sequence_limit_and_a_first_prompt_past_it_overflows():
    model = make_model(engine=Script(done(), done())).for_rollout()
    length = (await model.query(GO)).usage.input_tokens
    with pytest.raises(ContextOverflowError):
        await model.with_sampling({"max_sequence_length": length}).query(GO)
    model = model.with_sampling({"max_sequence_length": length + 2})
    reply = await model.query(GO, options={"max_completion_tokens": 50})
    assert (reply.finish_reason, reply.usage.total_tokens) == ("length", length + 2)
    with pytest.raises(LimitExceededError) as caught:
        await model.query([*GO, reply.message, *GO])
    assert caught.value.stop_reason == "sequence_limit"
    with pytest.raises(ContextOverflowError):  # On this, compaction asks again with less history.
        await model.query([*GO, reply.message, *GO], options={"tool_choice": "none"})


async def test_given_turns_are_context_and_branches_keep_their_own_ids():
    usual, odd = done(), written("chatml", "Done.", encode=spelled)
    script = Script(usual, odd, *[done()] * 5)
    model = make_model(engine=script).for_rollout()
    start = [*GO, {"role": "assistant", "content": "Given."}, *GO]
    first, second = await model.query(start), await model.query(start)
    assert (first.message, list(first.tokens.sampled)) == (second.message, usual) and usual != odd

    async def extends(reply, *messages, tools=()):
        known = reply.tokens.prompt + reply.tokens.sampled
        return (await model.query(messages, tools)).tokens.prompt[: len(known)] == known

    assert await extends(first, *start, first.message, user("One."))
    assert await extends(second, *start, second.message, user("Two."))
    assert await extends(second, *copy.deepcopy([*start, second.message]), user("Three."))
    assert "Two." not in tokenizer_of("chatml").decode(list(script.requests[-1].prompt))
    assert not await extends(second, user("Changed."), *start[1:], second.message, *GO)
    assert not await extends(second, *start, second.message, *GO, tools=[BASH])


async def test_an_aborted_generation_is_held_and_goes_on_from_its_ids():
    whole = written("chatml", "", ["ls"])
    script, aborted = Script(reply_of(whole[:4], "abort"), reply_of([], "abort"), whole[4:]), asyncio.Event()

    async def engine(request):
        if not aborted.is_set():
            model.policy.pause()
            aborted.set()
        return await script(request)

    model = make_model(engine=engine, retry_wait=0.01, model_kwargs={"max_tokens": 99})
    model.policy.resume(3)
    view = model.for_rollout()
    assert view.oldest_version is None
    asking = asyncio.create_task(view.query(GO, [BASH]))
    await aborted.wait()
    await asyncio.sleep(0.2)
    assert (len(script.requests), view.oldest_version) == (1, 3)
    model.policy.resume(4)
    reply = await asking
    first, _, last = script.requests
    assert (list(last.prompt), last.max_tokens) == ([*first.prompt, *whole[:4]], 95)
    assert (list(reply.tokens.sampled), reply.tokens.logprobs) == (whole, reply_of(whole).logprobs)
    assert (reply.finish_reason, reply.tokens.policy_versions) == ("tool_calls", (3, 4))
    assert reply.waited >= model.policy.seconds_paused() > 0


async def test_an_abort_at_the_last_id_ends_the_reply():
    script = Script(reply_of(done(), "abort"), reply_of(done()[:2], "abort"))
    model = make_model(engine=script)
    assert (await model.query(GO)).finish_reason == "stop"
    assert (await model.query(GO, options={"max_tokens": 2})).finish_reason == "length"


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (KeyError("lost"), "KeyError: 'lost'"),
        (([1], [0.0]), "not an EngineReply"),
        (EngineReply([1, 2], [0.0]), "2 ids and 1 logprobs"),
        (EngineReply([], [], "stop"), "no ids"),
        (EngineReply([-1], [0.0]), "OverflowError"),
        (EngineReply([1], [0.0], "aborted"), "'aborted'"),
        (EngineReply([1] * 4, [0.0] * 4), "at most 3"),
        (EngineReply([], [], "abort"), "aborted every request"),
    ],
)
async def test_a_function_that_fails_leaves_no_reward(reply, said):
    model = make_model(
        engine=Script(reply), outage_timeout=0, retry_wait=0.01, model_kwargs={"max_tokens": 3}
    )
    with pytest.raises(ModelQueryError, match=said):
        await model.query(GO)


async def test_a_request_brings_its_own_engine_and_sampling():
    model, script = make_model(model_kwargs={"top_k": 5, "max_tokens": 50}), Script(done())
    with pytest.raises(ModelQueryError, match="there is no engine"):
        await model.query(GO)
    view = model.for_rollout().with_sampling({"engine": script, "temperature": 0.5, "max_tokens": 40})
    reply = await view.query(GO, options={"temperature": 0, "min_p": 0.1, "max_tokens": 9, "stop": ["a"]})
    [request] = script.requests
    assert request.sampling == {"temperature": 0.5, "top_p": 1.0, "top_k": 5, "min_p": 0.1}
    assert (request.max_tokens, request.key, reply.flags) == (40, view.key, {"tokens_dropped_option"})
    assert view.key != model.for_rollout().key


@pytest.mark.parametrize(("commands", "flags"), [(["ls"], set()), (["ls", "id"], {"tokens_dropped_option"})])
async def test_a_clis_usual_options_are_flagged_only_if_the_reply_goes_against_them(commands, flags):
    model = make_model("qwen3", engine=Script(written("qwen3", "So.", commands)))
    options = {"reasoning_effort": "high", "verbosity": "low", "parallel_tool_calls": False}
    assert (await model.query(GO, [BASH], options)).flags == flags


async def test_an_image_becomes_a_note_and_half_a_character_is_replaced():
    parts = [{"type": "text", "text": "a\ud83d"}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    reply = await make_model(engine=Script(done())).query([user(parts)])
    assert "a\ufffd\n[image left out" in tokenizer_of("chatml").decode(list(reply.tokens.prompt))
    assert reply.flags == {"tokens_dropped_media"}


@dataclasses.dataclass
class Uncopyable:
    lock: object = dataclasses.field(default_factory=threading.Lock)

    async def __call__(self, request):
        raise AssertionError


def test_a_config_with_a_function_and_a_tokenizer_is_saved_by_their_names():
    engines = Uncopyable(), Uncopyable()
    first, second = (load_config({"environment": LOCAL, "model": block(engine=each)}) for each in engines)
    assert digest(behaviour(first)) == digest(behaviour(second))
    assert json.loads(json.dumps(masked(first)))["model"]["engine"].endswith("test_model.Uncopyable>")
    again = load_config(copy.deepcopy(first.model_dump(exclude_unset=True))).model
    assert again.engine.value is engines[0] and again.tokenizer.value is tokenizer_of("chatml")


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"engine": "vlm"}, "one of vllm, sglang, llamacpp"),
        ({"engine": "vllm"}, "needs base_url"),
        ({"base_url": "http://127.0.0.1:1"}, "base_url needs an engine"),
        ({"tokenizer": None}, "tokenizer: Field required"),
        ({"tokenizer": 5}, "a name on the hub"),
        ({"resample_empty_replies": 2}, "looked better"),
        ({"token_capture": "vllm"}, "always records ids"),
        ({"renderer": "qwen3", "chat_template": "a"}, "either renderer or chat_template"),
        ({"model_kwargs": {"stop": ["a"]}}, "inside a token"),
        ({"model_kwargs": {"extra_body": {"n": 2}}}, "one plain sample"),
        ({"model_kwargs": {"max_tokens": 0}}, "above 0"),
    ],
)
def test_a_setting_that_cannot_hold_is_refused(keys, said, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    with pytest.raises(InputError, match=said):
        parse_block(TokenConfig, {"tokenizer": "name", **keys}, "model")


def test_the_extra_is_not_imported_before_a_model_starts():
    code = (
        "import sys, mimoagent.models.tokens as t; t.TokenModel(t.TokenConfig(tokenizer='a'));"
        "assert not {'transformers', 'renderers', 'tokenizers', 'torch'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


async def test_a_tokenizer_is_loaded_from_a_folder_with_its_own_template(tmp_path):
    tokenizer = copy.deepcopy(tokenizer_of("chatml"))
    tokenizer.chat_template = block()["chat_template"]
    tokenizer.save_pretrained(tmp_path)
    model = make_model(tokenizer=tmp_path, chat_template=None, engine=Script(done()))
    expected = ids_of("chatml", "<|im_start|>user\nGo.<|im_end|>\n<|im_start|>assistant\n")
    assert list((await model.query(GO)).tokens.prompt) == expected


@pytest.mark.parametrize("name", ["chatml", "qwen3"])
async def test_a_step_costs_little_more_after_a_long_history_and_tokenizes_off_the_loop(name, monkeypatch):
    call, threads, encode = written(name, "", ["ls"]), set(), Vocabulary.encode
    model = make_model(name, engine=Script(*[call] * 1000))

    def watched(*arguments, **keys):
        threads.add(threading.current_thread())
        return encode(*arguments, **keys)

    async def seconds_a_step(history):
        context = AgentContext(model.for_rollout(), None)
        segment, length, times = context.recorder.segment(tools=[BASH]), 0, []
        context.recorder.append(segment, user("Go."))
        while len(times) < 15:
            started = time.process_time()
            reply = await context.query(segment)
            times += [time.process_time() - started] * (length >= history)
            length = reply.usage.total_tokens
            context.recorder.append(segment, *results(reply, "q" * (400 if length < history else 1)))
        assert len(list(merge([segment], Merges()))) == 1
        return min(times)

    monkeypatch.setattr(Vocabulary, "encode", watched)
    short, long = await seconds_a_step(1000), await seconds_a_step(100_000)
    print(f"{short * 1000:.2f} ms at 1,000 tokens, {long * 1000:.2f} ms at 100,000")
    assert long < 3 * short
    assert threads and threading.current_thread() not in threads
