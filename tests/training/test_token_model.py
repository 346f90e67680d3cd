"""The token-in model on the real llama.cpp, for a native agent and for a real CLI."""

import json

import pytest

from mimoagent import run_rollouts
from mimoagent.errors import ContextOverflowError
from mimoagent.models.tokens import TokenConfig, TokenModel
from mimoagent.trajectory.tokens import TokenDiffer
from tests.agents.blackbox.support import need_cli
from tests.models.tokens.support import CHATML, need_extra, user
from tests.support import engines
from tests.training.support import calls_in, exported, needs, run_peer
from tests.training.test_llama import AGENTS, TOLERANCE
from tests.training.witness import witnessed

pytestmark = pytest.mark.timeout(1200)

MODEL = {
    "protocol": "tokens",
    "engine": "llamacpp",
    "tokenizer": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "chat_template": CHATML,
    "tool_format": "hermes",
}
# So small a model makes no call unaided. The grammar leaves it the spelling in ids, and what to echo.
CALL = json.dumps('<tool_call>{"name":"bash","arguments":{"command":"echo ')
GRAMMAR = f"""root ::= {CALL} [a-z]{{1,6}} {json.dumps('"}}</tool_call>')}"""
ROW = {"instance_id": "echo", "files": {"README": ""}, "problem_statement": "Echo.", "test_command": "true"}
TURNS = 5


@needs("MIMOAGENT_TEST_TORCH_PYTHON")
@pytest.mark.parametrize("agent", AGENTS)
def test_a_rollout_is_one_sequence_whose_logprobs_a_forward_pass_gives(
    agent, llama_url, tmp_path, monkeypatch
):
    monkeypatch.setenv("MIMOAGENT_CACHE_DIR", "")  # This takes back what `need_cli` sets.
    if agent == "pi":
        need_cli("pi")
    with witnessed(llama_url, tmp_path) as (url, calls):
        config = {
            "agent": {"type": agent, "step_limit": TURNS, **AGENTS[agent]},
            "environment": engines.docker_block(image="testbed/debian", block_network=True),
            "model": {**MODEL, "base_url": url, "model_kwargs": {"seed": 1, "grammar": GRAMMAR}},
        }
        [result] = run_rollouts(config, [ROW], output=tmp_path / "run", retries=0)
    assert (result.reward, result.steps) == (1, TURNS), result.error
    [row], summary = exported(tmp_path / "run")
    print(len(row["input_ids"]), "tokens")
    for (prompt, sampled, _), (cached, reply) in zip(calls_in([row]), calls, strict=True):
        assert (prompt + sampled[:-1], sampled) == (cached, reply["tokens"])
    found = run_peer("MIMOAGENT_TEST_TORCH_PYTHON", "forward_pass.py", *summary.written)
    assert found["tokens"] == sum(len(reply["tokens"]) for _, reply in calls)
    assert found["max"] < TOLERANCE < found["control"]


async def test_llama_cpp_stops_cuts_overflows_and_withholds_a_split_characters_logprobs(llama_url):
    need_extra()
    model = TokenModel(TokenConfig(**MODEL, base_url=llama_url))

    async def ask(text, said, **sampling):
        return await model.with_sampling({"grammar": f'root ::= "{said}"', **sampling}).query([user(text)])

    try:
        whole, split = await ask("Hi.", "Yes"), await ask("Hi.", "🦀")
        cut = await ask("Hi.", "a b c d", max_tokens=2)
        with pytest.raises(ContextOverflowError):
            await ask("a b " * 3000, "Yes")
    finally:
        await model.close()
    assert (whole.message["content"], whole.finish_reason, whole.tokens.fault(whole.usage)) == (
        "Yes",
        "stop",
        "",
    )
    assert (cut.finish_reason, cut.usage.output_tokens) == ("length", 2)
    assert split.message["content"] == "🦀"
    assert "logprobs, but the usage counts" in TokenDiffer().note(split.tokens, split.usage)["error"]
