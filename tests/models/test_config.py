import json
import subprocess
import sys

import pytest
from pydantic import ValidationError

from mimoagent.testing import ScriptedModel
from tests.models.support import HELLO, make_model


def config(**block):
    return make_model(block).config


def test_client_keys_in_model_kwargs_win():
    kwargs = {"api_key": "inner", "api_base": "http://inner/v1", "timeout": 5}
    made = config(api_key="outer", base_url="http://outer/v1", timeout=9, model_kwargs=kwargs)
    assert (made.keys_in_use(), made.urls(), made.timeout) == (["inner"], ["http://inner/v1"], 5)


def test_defaults():
    chat, anthropic = config(api_key=None), config(protocol="anthropic")
    assert (chat.urls(), chat.timeout, chat.keys_in_use()) == (["https://api.openai.com/v1"], 3600, ["EMPTY"])
    assert (anthropic.urls(), anthropic.timeout) == (["https://api.anthropic.com"], 3600)
    assert chat.api_keys() == set()


async def test_an_empty_key_and_url_fall_to_the_protocol_s_variables(connect, protocol, monkeypatch):
    prefix = "ANTHROPIC" if protocol == "anthropic" else "OPENAI"
    with ScriptedModel(api_key="from-the-variable") as server:
        monkeypatch.setenv(f"{prefix}_API_KEY", "from-the-variable\n")
        monkeypatch.setenv(f"{prefix}_BASE_URL", f"{server.base_url}/")
        model = connect({"protocol": protocol, "api_key": "", "base_url": ""})
        assert (await model.query(HELLO)).message["content"] == "Done."
    assert "from-the-variable" in model.config.api_keys()


async def test_a_proxy_is_not_asked_for_loopback(serve, monkeypatch):
    proxy, _ = serve(["From the proxy."])
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", proxy.base_url.removesuffix("/v1"))
    _, model = serve(["Direct."])
    assert (await model.query(HELLO)).message["content"] == "Direct."


def test_every_key_is_listed_and_none_is_in_the_repr(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret-1")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: rl\nX-Token: secret-2")
    made = config(
        api_key_pool=["secret-3", "secret-4", "secret-5"],
        model_kwargs={
            "api_key": "secret-6",
            "extra_headers": {"Authorization": "Bearer secret-7", "X-A": "b"},
        },
    )
    assert made.api_keys() == {f"secret-{number}" for number in range(1, 8)}
    assert "secret" not in f"{made!r} {made}"


@pytest.mark.parametrize(
    ("block", "named"),
    [
        ({"base_url": "localhost:8000"}, "base_url"),
        ({"base_url": "http://host:port/v1"}, "base_url"),
        ({"base_url": "http://[secret/v1"}, "base_url"),
        ({"base_url": "http://me:secret@host/v1"}, "password"),
        ({"api_key": "secret\u200b"}, "API key"),
        ({"api_key_pool": ["secret", ""]}, "API key"),
        ({"max_tries": 0}, "max_tries"),
        ({"model_kwargs": {"timeout": "long"}}, "timeout"),
        ({"model_kwargs": {"stream": "false"}}, "stream"),
        ({"model_kwargs": {"extra_body": "x"}}, "extra_body"),
        ({"model_kwargs": {"extra_headers": {"X-Key": "secret\nmore"}}}, "X-Key"),
        ({"model_kwargs": {"stop": object()}}, "JSON"),
    ],
)
def test_a_bad_value_is_named_and_not_shown(block, named):
    with pytest.raises(ValidationError, match=named) as caught:
        config(**block)
    assert "secret" not in str(caught.value)


def test_no_sdk_is_loaded_before_the_first_query():
    code = """
import sys
from mimoagent import registry
for protocol in ("chat", "responses", "anthropic"):
    model = registry.resolve("model", protocol)
    model(model.Config(model_name="m")).for_rollout().request_body([{"role": "user", "content": "Hi."}])
print(sorted({"openai", "anthropic", "httpx2", "aiohttp"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("configured", "sampling", "key"),
    [
        ({"seed": 7}, {}, "seed"),
        ({"extra_body": {"random_seed": "7"}}, {}, "random_seed"),
        ({"seed": 1}, {"extra_body": {"seed": 7}}, "seed"),
    ],
)
def test_each_rollout_gets_a_seed_of_its_own(configured, sampling, key):
    model = make_model({"model_kwargs": configured})
    views = [model.with_sampling(model.config.seeded(sampling, name)) for name in ("a/0", "a/1", "a/0")]
    first, second, again = (json.loads(view.request_body(HELLO))[key] for view in views)
    assert first == again != second
    assert first == make_model({}).config.seeded({"seed": 7}, "a/0")["seed"] < 2**31


@pytest.mark.parametrize("configured", [{}, {"seed": -1}, {"seed": None}])
def test_no_seed_is_made_up(configured):
    assert make_model({"model_kwargs": configured}).config.seeded({"top_p": 1}, "a/0") == {"top_p": 1}
