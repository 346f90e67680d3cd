import pytest

from mimoagent import load_config
from mimoagent.agents.blackbox.clis import NAMES
from tests.support.engines import ROOT
from tests.support.runs import LOCAL

NOT_MESSAGES = {"codex": "responses", "pi": "chat", "mini-swe-agent": "chat", "default": "chat"}


def protocol_of(agent, **model):
    config = {"agent": agent, "environment": LOCAL, "model": {"model_name": "m", **model}}
    return load_config(config).model.protocol


@pytest.mark.parametrize("name", [*NAMES, "default"])
def test_a_config_of_the_original_reaches_its_endpoint_in_the_same_protocol(name):
    assert protocol_of({"type": name}) == NOT_MESSAGES.get(name, "anthropic")


@pytest.mark.parametrize(
    ("agent", "protocol"),
    [
        ({"type": "codex", "wire_api": "chat"}, "chat"),
        ({"type": "pi", "api": "anthropic-messages"}, "anthropic"),
        ({"type": "mimocode", "protocol": "completions"}, "chat"),
    ],
)
def test_a_clis_own_key_sets_the_default_and_the_models_key_wins(agent, protocol):
    assert protocol_of(agent) == protocol
    assert protocol_of(agent, protocol="responses") == "responses"


@pytest.mark.parametrize("name", NAMES)
def test_each_cli_has_an_example_config(name, monkeypatch):
    monkeypatch.setenv("MIMOAGENT_MODEL_NAME", "m")
    assert load_config(ROOT / f"example_configs/{name}.yaml").agent.type == name
