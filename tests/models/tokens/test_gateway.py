"""The token-in model behind the gateway, with the official SDKs as the CLI."""

import sys
from contextlib import asynccontextmanager

import pytest

from mimoagent.agents.base import AgentContext
from mimoagent.agents.blackbox.connection import connect
from mimoagent.environments.local import LocalEnvironment
from mimoagent.environments.local.environment import LocalConfig
from mimoagent.environments.spec import SandboxSpec
from mimoagent.trajectory.sequences import Merges, merge
from tests.gateway.support import PROTOCOLS, Bench
from tests.models.tokens.support import Script, make_model, spelled, written


@asynccontextmanager
async def gateway_to(script):
    async with LocalEnvironment(LocalConfig(), SandboxSpec(scratch=True)) as sandbox:
        context = AgentContext(make_model("qwen3", engine=script).for_rollout(), sandbox)
        async with connect(context, (sys.executable,), None) as gateway:
            bench = Bench(gateway, context, None)
            try:
                yield bench
            finally:
                for client in bench.clients:
                    await client.close()


def rows_of(bench):
    return [sequence.row() for sequence in merge(bench.segments.values(), Merges())]


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_clis_copies_of_the_replies_leave_one_sequence_and_a_side_call_has_its_own(protocol):
    turns = [
        written("qwen3", " So. ", ["ls", "id"], "Hm.", spelled),
        written("qwen3", "Done.", encode=spelled),
    ]
    title = written("qwen3", "A title.")
    script = Script(turns[0], title, turns[1], turns[1])
    async with gateway_to(script) as bench:
        cli = bench.cli(protocol, stream=True).say("Go.")
        said = await cli.ask(extra_body={"temperature": 0.1})
        await bench.cli(protocol, tools=(), system="Name it.").say("Go.").ask()
        cli.answer([(call[0], "a") for call in said.calls])
        await cli.ask()
        await cli.say("Again.").ask()
    sampled = [
        [token for token, on in zip(r["input_ids"], r["loss_mask"], strict=True) if on]
        for r in rows_of(bench)
    ]
    assert sampled == [turns[0] + turns[1] * 2, title]
    assert script.requests[0].sampling == {"temperature": 1.0, "top_p": 1.0}
