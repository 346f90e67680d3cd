"""A real LiteLLM proxy between a rollout and a strict Anthropic. `scripts/check_litellm.sh` runs these."""

import os
import socket
import subprocess
from pathlib import Path

import pytest
import yaml

from mimoagent import run_rollouts
from mimoagent.testing import Call, Fault, ScriptedModel, Turn
from mimoagent.trajectory.messages import text_of
from tests.models.support import PROTOCOLS
from tests.support.runs import LOCAL, task, wait_until

VENV = os.environ.get("MIMOAGENT_TEST_LITELLM")
KEY = "sk-dummy-key-of-the-proxy"
pytestmark = [
    pytest.mark.skipif(not VENV, reason="only scripts/check_litellm.sh runs a LiteLLM proxy"),
    pytest.mark.timeout(600),
]


def policy(request):
    said = "".join(text_of(message) for message in request.messages)
    if "Your context is about to be cleared" in said:
        is_whole = "first-round" in said
        return (
            Fault.overflow() if is_whole else Turn("<summary>All but done.</summary>", reasoning="Briefly.")
        )
    if "All but done." in said:
        return "Done."
    if request.turn == 2:
        return Fault.overflow() if "Solve long." in said else Turn("Done.", reasoning="It worked.")
    command = ["echo first-round", "echo 42 > answer"][request.turn]
    return Turn("Next.", [Call("bash", {"command": command})], f"This is thought {request.turn}.")


@pytest.fixture(scope="module")
def upstream():
    with ScriptedModel(policy, strict="anthropic") as server:
        yield server


@pytest.fixture(scope="module")
def proxy(upstream, tmp_path_factory):
    home = tmp_path_factory.mktemp("litellm")
    route = {"model": "anthropic/claude-sonnet-4-5", "api_base": upstream.base_url[:-3], "api_key": "dummy"}
    settings = {
        "model_list": [{"model_name": "claude", "litellm_params": route}],
        "general_settings": {"master_key": KEY},
    }
    (home / "proxy.yaml").write_text(yaml.safe_dump(settings))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        Path(VENV, "bin/litellm"),
        "--config",
        "proxy.yaml",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True"}
    log = home / "log"
    with (
        log.open("w") as file,
        subprocess.Popen(
            command, cwd=home, env={"HOME": home, **offline}, stdout=file, stderr=file
        ) as process,
    ):
        try:
            wait_until(lambda: "Uvicorn running" in log.read_text() or process.poll() is not None, 400)
            assert process.poll() is None, log.read_text()
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.terminate()


@pytest.mark.parametrize("name", ["short", "long"])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_rollout_with_thinking_and_tools(upstream, proxy, tmp_path, protocol, stream, name):
    """The long one overflows, and so does its first request for a summary."""
    upstream.requests.clear()
    upstream.rejections.clear()
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    kwargs = {"reasoning": {"effort": "low"}} if protocol == "responses" else thinking
    model = {"protocol": protocol, "model_name": "claude", "base_url": proxy, "api_key": KEY}
    config = {
        "agent": {"compaction_enabled": True},
        "environment": LOCAL,
        "model": {**model, "model_kwargs": {"stream": stream, **kwargs}},
    }

    [result] = run_rollouts(config, [task(name)], output=tmp_path, retries=0)

    assert (result.exit_status, result.flags, upstream.rejections) == ("Idle - Pass", [], []), result.error
    replayed = [m.get("reasoning_content") for m in upstream.requests[2].messages if m["role"] == "assistant"]
    assert replayed == ["This is thought 0.", "This is thought 1."]
    assert all(request.body["thinking"]["type"] == "enabled" for request in upstream.requests)
    assert len(upstream.requests) == {"short": 3, "long": 6}[name]
