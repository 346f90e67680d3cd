import asyncio
import subprocess
import sys

import pytest

from mimoagent import EngineReply, InputError, group_reward
from mimoagent.trainers import prompts
from mimoagent.trainers.calls import Calls
from mimoagent.trainers.rollouts import Rollouts, id_in, shared
from tests.trainers.support import (
    FAIL,
    RIGHT,
    TASKS,
    WRONG,
    Policy,
    answer,
    block,
    config,
    logprobs_of,
    tokenizer,
    trained,
)


def make(settings=None):
    return Rollouts(settings or config(), TASKS, {"tokenizer": tokenizer()}, retries=0, workers=1)


def engine_of(policy, delay=0):
    async def engine(request):
        await asyncio.sleep(delay)
        ids = policy(request.prompt)[: request.max_tokens]
        return EngineReply(ids, logprobs_of(ids))

    return engine


async def run(rollouts, name, engine, **options):
    await rollouts.open()
    try:
        return await rollouts.run(name, {}, engine=engine, **options)
    finally:
        await rollouts.close()


async def test_a_failure_has_no_sequence_and_a_wrong_answer_has_one(caplog):
    right, wrong, failed = await run(make(), "plain", engine_of(Policy(RIGHT, WRONG, FAIL)), count=3)
    assert [each.result.reward for each in (right, wrong, failed)] == [1, 0, None]
    [sequence] = wrong.sequences
    assert trained(sequence.response, sequence.mask) == block(WRONG) + answer()
    assert trained(sequence.logprobs, sequence.mask) == logprobs_of(block(WRONG) + answer())
    assert tokenizer().decode(sequence.prompt).endswith("plain<|im_end|>\n<|im_start|>assistant\n")
    assert failed.sequences == []
    assert "left out of training" in caplog.text and "the engine is gone" in failed.why_left_out


async def test_a_prompt_that_leaves_no_room_is_left_out():
    [outcome] = await run(make(), "plain", engine_of(Policy(RIGHT)), max_sequence_length=3)
    assert outcome.sequences == [] and outcome.why_left_out


async def test_a_slow_engine_does_not_use_up_the_agents_time():
    def policy(prompt):
        return block(RIGHT) if "<tool_call>" in tokenizer().decode(list(prompt)) else block("true")

    async def engine(request):
        return await engine_of(policy, delay=0 if policy(request.prompt) == block(RIGHT) else 3.1)(request)

    [outcome] = await run(make(config({"time_limit": 3, "step_limit": 2})), "plain", engine)
    assert (outcome.result.stop_reason, outcome.result.reward) == ("step_limit", 1)


@pytest.mark.parametrize(("ours", "theirs"), [(5, 9), (9, 5), (None, 5), (5, None)])
async def test_the_lower_limit_holds(ours, theirs):
    settings = config({"step_limit": 1}, model_kwargs={"max_tokens": ours})
    [outcome] = await run(make(settings), "plain", engine_of(Policy(RIGHT)), max_tokens=theirs)
    assert outcome.sequences[0].response == block(RIGHT)[:5]


async def test_each_rollout_gets_its_own_calls_back():
    calls, policy = Calls(), Policy(WRONG, RIGHT)

    async def engine(request):
        reply = await engine_of(policy)(request)
        calls.add(request.prompt, reply.ids, reply.ids)
        return reply

    _, second = await run(make(), "split", engine, count=2)
    assert len(second.sequences) == 2
    assert list(calls.take(second)) == [block(RIGHT), answer(), answer()]


async def test_a_group_reward_is_refused_for_a_part_of_a_group():
    settings = config() | {"rewards": [group_reward(lambda rollouts: [len(rollouts)] * len(rollouts))]}
    with pytest.raises(InputError, match="needs the whole group"):
        await run(make(settings), "plain", engine_of(Policy(RIGHT)))
    outcomes = await run(make(settings), "plain", engine_of(Policy(RIGHT)), count=2, is_whole_group=True)
    assert [outcome.result.reward for outcome in outcomes] == [2, 2]


@pytest.mark.parametrize("setting", [{"temperature": 0.5}, {"logit_bias": {"1": 2}}])
def test_sampling_settings_in_the_config_are_refused(setting):
    with pytest.raises(InputError, match=f"sets {min(setting)}, but the trainer decides"):
        make(config(model_kwargs=setting))


async def test_a_config_for_evaluation_trains_too():
    settings = config(protocol="tokens", engine="vllm", base_url="http://127.0.0.1:9", tokenizer="other")
    [outcome] = await run(make(settings), "plain", engine_of(Policy(RIGHT)))
    assert outcome.result.reward == 1


async def test_prompts_name_their_tasks():
    assert [id_in(row["prompt"]) for row in prompts(TASKS)] == ["plain", "split", "broken"]
    with pytest.raises(InputError, match="no task has the id 'Fix it'"):
        await run(make(), "Fix it", None)


async def test_rollouts_that_start_together_share_a_pool():
    tokenizer()
    first, second = await asyncio.gather(shared("key", make), shared("key", make))
    await first.close()
    assert first is second


def test_importing_loads_no_trainer():
    modules = "mimoagent.trainers.trl, mimoagent.trainers.verl, mimoagent.trainers.slime"
    check = "assert not {'torch', 'trl', 'verl', 'slime', 'tinker'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; {check}"], check=True)
