"""slime is a stand-in here: its `Sample`, its arguments and its flag for aborting. So is SGLang."""

import asyncio
import enum
import math
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import ClassVar
from urllib.parse import urlsplit

import pytest

from mimoagent import EngineReply, InputError
from mimoagent.trainers import slime
from mimoagent.trainers.rollouts import shared
from tests.models.tokens.servers import serving
from tests.trainers.support import NO_RETRIES, RIGHT, WRONG, answer, block, logprobs_of, saved, trained

SAMPLING = {"temperature": 0.8, "top_p": 1.0, "top_k": -1, "max_new_tokens": 99, "stop": None}
SAMPLING |= {"stop_token_ids": None, "skip_special_tokens": False, "no_stop_trim": True}
ADVANTAGES = {"rewards_normalization": True, "advantage_estimator": "grpo", "grpo_std_normalization": False}


@dataclass(slots=True)
class Sample:
    Status: ClassVar = enum.Enum("Status", "PENDING COMPLETED TRUNCATED ABORTED FAILED")

    index: int
    group_index: int = 0
    metadata: dict = field(default_factory=dict)
    rollout_id: int | None = None
    tokens: list = field(default_factory=list)
    response_length: int = 0
    loss_mask: list | None = None
    rollout_log_probs: list | None = None
    reward: float | None = None
    remove_sample: bool = False
    status: object = Status.PENDING


def sample(name, index=7):
    return Sample(index, group_index=3, metadata={"instance_id": name})


@pytest.fixture(autouse=True)
def state(monkeypatch):
    monkeypatch.setattr("tests.models.tokens.servers.CONTEXT", 4096)
    state = SimpleNamespace(aborted=False)
    module = SimpleNamespace(GenerateState=lambda args: state)
    monkeypatch.setitem(sys.modules, "slime.rollout.sglang_rollout", module)
    return state


def arguments(**changes):
    given = {
        "mimoagent": {"tasks": "unread"},
        "custom_reward_post_process_path": "mimoagent.trainers.slime.advantages",
        "partial_rollout": False,
        "rollout_max_context_len": 4000,
        "eval_max_context_len": None,
    }
    return SimpleNamespace(**given | ADVANTAGES | changes)


@asynccontextmanager
async def router(folder, *replies):
    replies = [EngineReply(ids, logprobs_of(ids), None if ids else "abort") for ids in replies]
    async with serving("sglang", *replies) as (url, seen):
        args = arguments(
            mimoagent=saved(folder) | {"pool_options": NO_RETRIES},
            hf_checkpoint=str(folder / "model"),
            sglang_router_ip="127.0.0.1",
            sglang_router_port=urlsplit(url).port,
        )
        yield args, seen
        await (await shared(repr(args.mimoagent), None)).close()


async def test_several_sequences_and_a_failure(tmp_path):
    replies = block(RIGHT), answer(), answer(), block(WRONG), answer()
    async with router(tmp_path, *replies) as (args, seen):
        groups = [
            await slime.generate(args, sample(name, index), SAMPLING)
            for index, name in enumerate(["split", "plain", "broken"])
        ]
    samples = [each for group in groups for each in group]
    assert [(each.index, each.rollout_id, each.group_index) for each in samples] == [
        (index, index, 3) for index in (0, 0, 1, 2)
    ]
    expected = [block(RIGHT) + answer(), answer(), block(WRONG) + answer(), []]
    for each, ids in zip(samples, expected, strict=True):
        assert 0 < each.response_length < len(each.tokens) and each.status is Sample.Status.COMPLETED
        assert trained(each.tokens[-each.response_length :], each.loss_mask) == ids
        assert trained(each.rollout_log_probs, each.loss_mask) == logprobs_of(ids)
    assert slime.advantages(args, samples) == ([1, 1, 0, 0.5], [0.5, 0.5, -0.5, 0])
    assert {body["sampling_params"]["temperature"] for _, body in seen} == {0.8}
    assert {body["sampling_params"]["max_new_tokens"] for _, body in seen} == {99}
    assert len({headers["X-SMG-Routing-Key"] for headers, _ in seen}) == 2


async def test_an_evaluation_counts_a_rollout_once_and_a_failure_as_no_number(tmp_path):
    async with router(tmp_path, block(RIGHT), answer(), answer()) as (args, _):
        assert (await slime.generate(args, sample("split"), SAMPLING, evaluation=True)).reward == 1
        assert math.isnan((await slime.generate(args, sample("broken"), SAMPLING, evaluation=True)).reward)


async def test_an_abort_ends_the_rollout(tmp_path, state):
    async with router(tmp_path, *[[]] * 100) as (args, seen):
        running = asyncio.create_task(slime.generate(args, sample("plain"), SAMPLING))
        while not seen and not running.done():
            await asyncio.sleep(0.02)
        state.aborted = True
        aborted = await running
        stats = (await shared(repr(args.mimoagent), None)).pool.stats()
    assert (aborted.status, aborted.reward, stats["rollouts/act"]) == (Sample.Status.ABORTED, None, 0)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [1, -1, 0, 0]),
        ({"grpo_std_normalization": True}, [0.5**0.5, -(0.5**0.5), 0, 0]),
        ({"advantage_estimator": "ppo"}, [3, 1, 0, 5]),
        ({"rewards_normalization": False}, [3, 1, 0, 5]),
    ],
)
def test_advantages_are_by_group(changes, expected):
    samples = [Sample(0, reward=3), Sample(1, reward=1), Sample(2, reward=0, remove_sample=True)]
    samples.append(Sample(3, group_index=1, reward=5))
    assert slime.advantages(arguments(**changes), samples)[1] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("changes", "sampling", "message"),
    [
        ({"mimoagent": None}, {}, "needs a `mimoagent` block"),
        ({"mimoagent": {"agent_config": "a", "task": "b"}}, {}, "tasks: Field required"),
        ({"custom_reward_post_process_path": None}, {}, "a failure would count as a 0"),
        ({"partial_rollout": True}, {}, "--partial-rollout"),
        ({}, {"top_p": 0.9}, "--rollout-top-p must be 1"),
        ({}, {"stop": ["\n"]}, "--rollout-stop"),
    ],
)
async def test_what_cannot_be_exact_is_refused(changes, sampling, message):
    with pytest.raises(InputError, match=message):
        await slime.generate(arguments(**changes), sample("plain"), SAMPLING | sampling)
