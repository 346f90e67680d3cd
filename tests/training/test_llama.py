"""Capture against a real engine, for a native agent and for a real CLI."""

import json

import pytest

from mimoagent import run_rollouts
from mimoagent.trajectory.tokens import TokenDiffer
from tests.agents.blackbox.support import need_cli
from tests.models.support import HELLO, make_model
from tests.support import engines
from tests.training.support import calls_in, exported, needs, run_peer
from tests.training.witness import witnessed

pytestmark = pytest.mark.timeout(1200)

TOLERANCE = 0.002
AGENTS = {
    "default": {
        "tools": [{"tool": "bash"}],
        "system_template": "Use the shell.",
        "instance_template": "{{task}}",
    },
    "pi": {},
}
ROW = {
    "instance_id": "list",
    "dataset_type": "generic",
    "files": {"README": "A task.\n"},
    "queries": [f'Call bash with {{"command": "{command}"}}' for command in ("ls", "pwd", "id")],
    "test_command": "true",
}


@pytest.fixture(scope="module", params=AGENTS)
def rolled_out(request, llama_url, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    environment = engines.docker_block(image="testbed/debian", block_network=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MIMOAGENT_CACHE_DIR", "")  # so that what `need_cli` sets is taken back
        if request.param == "pi":
            need_cli("pi")
        with witnessed(llama_url, folder) as (url, calls):
            sampling = {
                "temperature": 0.6,
                "seed": 1,
                "max_tokens": 40,
                "tool_choice": "required",
                "stream": True,
            }
            model = {"model_name": "smol", "base_url": url, "api_key": "EMPTY", "token_capture": "llamacpp"}
            config = {
                "agent": {"type": request.param, "step_limit": 3, **AGENTS[request.param]},
                "environment": environment,
                "model": {**model, "model_kwargs": sampling},
            }
            [result] = run_rollouts(config, [ROW], output=folder / "run", retries=0)
    assert (result.reward, result.steps) == (1, 3), result.error
    return folder / "run", calls


def test_the_exported_ids_are_the_engines_own(rolled_out):
    run, witnessed_calls = rolled_out
    rows, summary = exported(run)
    print(json.dumps({"lengths": [len(row["input_ids"]) for row in rows]}), summary.merges)
    calls = calls_in(rows)
    assert len(calls) == len(witnessed_calls) == 3
    for (prompt, sampled, logprobs), (cached, reply) in zip(calls, witnessed_calls, strict=True):
        entries = reply["choices"][0]["logprobs"]["content"]
        assert prompt + sampled[:-1] == cached
        assert (sampled, logprobs) == ([e["id"] for e in entries], [e["logprob"] for e in entries])
    assert (summary.merges.turns, len(rows)) == (2, 3 - summary.merges.merged)


@needs("MIMOAGENT_TEST_TORCH_PYTHON")
def test_a_forward_pass_gives_the_recorded_logprobs(rolled_out):
    _, summary = exported(rolled_out[0])
    found = run_peer("MIMOAGENT_TEST_TORCH_PYTHON", "forward_pass.py", *summary.written)
    assert found["tokens"] == sum(reply["usage"]["completion_tokens"] for _, reply in rolled_out[1])
    assert found["max"] < TOLERANCE < found["control"]


async def test_a_character_split_over_tokens_is_not_guessed_at(llama_url):
    """llama.cpp reports only the last token of such a character."""
    model = make_model({"model_name": "smol", "base_url": llama_url, "token_capture": "llamacpp"})
    try:
        reply = await model.query(HELLO, options={"grammar": 'root ::= "🦀"', "temperature": 0})
    finally:
        await model.close()
    assert reply.message["content"] == "🦀"
    assert "sampled ids, but the usage counts" in TokenDiffer().note(reply.tokens, reply.usage)["error"]
