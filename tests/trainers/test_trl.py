"""The real `GRPOTrainer` on a tiny model with random weights, and the real loop of the async trainer."""

import asyncio
import math
import multiprocessing
import queue
from types import SimpleNamespace

import pytest

from mimoagent import InputError
from mimoagent.trainers import prompts
from mimoagent.trainers.trl import RolloutFunction, reward
from tests.trainers.support import (
    FAIL,
    NO_RETRIES,
    RIGHT,
    TASKS,
    WRONG,
    Policy,
    answer,
    block,
    config,
    logprobs_of,
    need,
    tokenizer,
    trained,
)


@pytest.fixture(autouse=True)
def _needs_trl():
    need("trl")


def make_trainer(folder, rollouts, tasks=TASKS, reward_funcs=reward, **arguments):
    import trl
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer()), initializer_range=0.3, **sizes))
    tokenizer().pad_token = tokenizer().eos_token
    tokenizer().chat_template = config()["model"]["chat_template"]
    arguments = {"num_generations": 2, "per_device_train_batch_size": 2 * len(tasks), **arguments}
    return trl.GRPOTrainer(
        model,
        args=trl.GRPOConfig(folder, max_steps=1, logging_steps=1, use_cpu=True, bf16=False, **arguments),
        train_dataset=prompts(tasks),
        processing_class=tokenizer(),
        rollout_func=rollouts,
        reward_funcs=reward_funcs,
    )


def test_a_forward_pass_gives_the_logprobs_of_a_padded_batch(tmp_path):
    import torch

    tasks = [TASKS[0], TASKS[0] | {"instance_id": "long", "problem_statement": "a much longer question"}]
    with RolloutFunction(config({"step_limit": 2}), tasks) as rollouts:
        trainer = make_trainer(tmp_path, rollouts, tasks, temperature=0.7, max_completion_length=6)
        batch = rollouts(["plain", "plain", "long", "long"], trainer)
    assert [len(ids) for ids in batch["prompt_ids"]] == sorted(len(ids) for ids in batch["prompt_ids"])
    names = "prompt_ids", "completion_ids", "env_mask", "logprobs"
    for prompt, completion, mask, logprobs in zip(*map(batch.get, names), strict=True):
        logits = trainer.model(torch.tensor([prompt + completion])).logits[0, len(prompt) - 1 : -1]
        expected = (logits / 0.7).log_softmax(-1)[range(len(completion)), completion].tolist()
        assert any(mask) and trained(logprobs, mask) == pytest.approx(trained(expected, mask), abs=1e-4)


def test_a_step_leaves_failures_out_and_keeps_the_longest_sequence(tmp_path, caplog):
    policy, batches = Policy(RIGHT), []

    def generate(prompts, images, num_generations):
        """As `VLLMGeneration.generate`, which samples on past a stop id that it does not know."""
        rows = [policy(prompt) + answer() for prompt in prompts]
        return prompts, rows, [[[each] for each in logprobs_of(row)] for row in rows], None, None

    def watched(prompts, trainer):
        trainer.args.use_vllm, trainer.vllm_generation = True, SimpleNamespace(generate=generate)
        batches.append(rollouts(prompts, trainer))
        return batches[-1]

    with RolloutFunction(config(), TASKS, **NO_RETRIES) as rollouts:
        trainer = make_trainer(tmp_path, watched, shuffle_dataset=False)
        trainer.train()
    [batch] = batches
    assert batch["mimoagent_reward"] == [1, 1, 1, 1, None, None]
    sampled = list(map(trained, batch["completion_ids"], batch["env_mask"]))
    assert sampled == [block(RIGHT) + answer()] * 4 + [[]] * 2
    logged = trainer.state.log_history[0]
    assert logged["reward"] == 1 and math.isfinite(logged["loss"])
    assert "2 shorter ones are left out" in caplog.text


def test_a_failure_of_the_model_ends_training_and_the_rollouts(tmp_path):
    with pytest.raises(ZeroDivisionError), RolloutFunction(config(), TASKS) as rollouts:
        trainer = make_trainer(tmp_path, rollouts)
        trainer.model.register_forward_pre_hook(lambda *_: 1 / 0)
        rollouts(["plain", "plain"], trainer)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"top_p": 0.9}, "leave top_p unset"), ({"reward_funcs": [reward, len]}, "reward alone")],
)
def test_what_would_train_wrongly_is_refused(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message), RolloutFunction(config(), TASKS) as rollouts:
        rollouts(["plain", "plain"], make_trainer(tmp_path, rollouts, **arguments))


def test_the_async_loop_scores_a_group(tmp_path):
    from accelerate import PartialState
    from trl import AsyncGRPOConfig
    from trl.trainer.async_grpo_trainer import TurnRecord

    from mimoagent.trainers.trl_async import RolloutLoop

    policy = Policy(RIGHT, WRONG, FAIL)

    class Loop(RolloutLoop):
        """Only what talks to vLLM is replaced."""

        agent_config, tasks, pool_options = config(), TASKS, NO_RETRIES

        async def generate_one_turn(self, prompt_ids):
            ids = policy(prompt_ids) + answer()
            return TurnRecord(
                prompt_ids, ids, logprobs_of(ids), output_sampling_mask=[[each] for each in ids]
            )

        async def _check_sampling_replay(self):
            pass

        async def _init_kv_cap(self):
            pass

        async def _control_loop(self, stop_event):
            while samples.qsize() < 4:
                await asyncio.sleep(0.02)
            stop_event.set()

    PartialState(cpu=True)
    samples = queue.Queue()
    tokenizer().chat_template = config()["model"]["chat_template"]
    settings = AsyncGRPOConfig(
        tmp_path, num_generations=3, max_concurrent_rollouts=1, use_cpu=True, bf16=False
    )
    Loop(
        *(settings, "policy", prompts(TASKS[1:2]), [], tokenizer(), [tokenizer().eos_token_id], samples),
        model_version_value=multiprocessing.Value("i", 5),
        token_allowance=multiprocessing.Value("q", 10**9),
        heartbeat_value=multiprocessing.Value("d", 0),
        failed_event=multiprocessing.Event(),
        exception_info_queue=queue.Queue(),
        metrics_queue=queue.Queue(),
    )._run()
    group = [each for each in samples.queue if getattr(each, "group_id", None) == 0]
    assert [each.advantage for each in group] == pytest.approx([1, 1, -1, -1])
    expected = [block(RIGHT) + answer(), answer(), block(WRONG) + answer(), answer()]
    for each, ids in zip(group, expected, strict=True):
        assert trained(each.input_ids, each.completion_mask) == each.sampling_mask.tolist() == ids
        assert trained(each.old_log_probs, each.completion_mask) == logprobs_of(ids)
