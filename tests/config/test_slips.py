"""A misspelt key is an error where ignoring it would change the run unseen."""

import pytest

from mimoagent import InputError, load_config

MODEL = {"model": {"model_name": "m"}}


@pytest.mark.parametrize(
    "blocks",
    [
        {"enviroment": {"environment_class": "docker"}},
        {"env": {"environment_class": "docker"}},
        {"Environment": {"environment_class": "docker"}},
        {"environment": {"enviroment_class": "docker"}},
        {"agents": {"type": "cc-agent"}},
        {"agent": {"tool": ["bash"]}},
        {"reward": "exact_match"},
        {"reward_functions": ["task"]},
    ],
)
def test_a_misspelt_block_is_refused(blocks):
    with pytest.raises(InputError, match="unknown key"):
        load_config(MODEL | blocks)


@pytest.mark.parametrize(
    "blocks", [{"enviroment": {}, "environment": {}}, {"anchors": {"a": 1}}, {"agent": {"step_limt": 1}}]
)
def test_other_unknown_keys_only_warn(blocks, caplog):
    load_config(MODEL | blocks)
    assert "unknown key" in caplog.text
