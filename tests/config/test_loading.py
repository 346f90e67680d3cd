import codecs
import gzip
import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mimoagent import Config, InputError, load_config
from mimoagent.config.files import expand, merge
from mimoagent.config.secrets import Masker, mask_fields
from tests.support.engines import ROOT

BASE = "environment:\n  environment_class: local\nmodel:\n  model_name: m\n"


@pytest.fixture
def load(tmp_path):
    def load(text, name="c.yaml", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(tmp_path / name, **options)

    return load


def test_defaults(load):
    config = load(BASE + "agent:\n")
    assert config.use_dataset_env is True
    assert config.agent.type == "default"
    assert [entry.tool for entry in config.agent.tools] == ["bash", "read", "write", "edit"]
    assert (config.environment.timeout, config.environment.pass_threshold) == (30, 1.0)
    assert config.model.protocol == "chat"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("${SET}", "x"),
        ("a${SET}b${SET}", "axbx"),
        ("${UNSET:-d e}", "d e"),
        ("${EMPTY:-d}", ""),
        ("$${SET}", "${SET}"),
        ("$SET", "$SET"),
        ("${NESTED}", "${SET}"),
    ],
)
def test_variables(monkeypatch, text, value):
    for name, content in {"SET": "x", "EMPTY": "", "NESTED": "${SET}"}.items():
        monkeypatch.setenv(name, content)
    assert expand({"key": [text]}, "c") == {"key": [value]}


@given(st.text())
def test_any_text_can_be_escaped(text):
    assert expand(text.replace("$", "") + "$${A:-b}", "c") == text.replace("$", "") + "${A:-b}"


def test_overrides_come_before_variables_and_replace_lists(load, monkeypatch):
    monkeypatch.setenv("LIMIT", "7")
    overrides = {"agent": {"step_limit": "${LIMIT}", "tools": [{"tool": "read"}]}}
    config = load(
        BASE + "agent: {step_limit: '${UNSET}', token_limit: 9, tools: [bash]}", overrides=overrides
    )
    assert (config.agent.step_limit, config.agent.token_limit) == (7, 9)
    assert [entry.tool for entry in config.agent.tools] == ["read"]
    assert merge({"a": {"b": 1}}, {"a": None}) == {"a": None}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (BASE + "agent: {step_limit: many}", ["agent.step_limit", "integer"]),
        (BASE + "agent: {step_limit: -1}", ["agent.step_limit", "0"]),
        (BASE + "agent: {type: defualt}", ["agent.type", "did you mean 'default'"]),
        (BASE + "agent: {type: no.such.Class}", ["agent.type", "cannot import"]),
        (BASE + "agent: {type: pathlib.Path}", ["agent.type", "not a subclass"]),
        (BASE + "agent: {tools: [{tool: bsh}]}", ["agent.tools.0.tool", "did you mean 'bash'"]),
        (BASE + "agent: {tools: [{tool: bash, config: {timeout: x}}]}", ["agent.tools.0.config.timeout"]),
        (BASE + "agent: {tools: [bash, bash-only]}", ["agent.tools", "more than one"]),
        (BASE + "agent: {system_template: '{% if %}'}", ["agent.system_template", "line 1"]),
        (BASE + "agent: {system_template: '${UNSET}'}", ["agent.system_template", "UNSET is not set"]),
        (BASE + "agent:\n  instance_template: {{ task }}", [":6", "quotes"]),
        (BASE + "agent: [1]", ["agent", "dictionary"]),
        (BASE + "  protocol: grpc", ["model.protocol", "anthropic, chat, responses"]),
        (BASE + "model: {}", [":5", "given twice"]),
        (BASE + "\tagent: x", [":5", "not valid YAML", "not tabs"]),
        (BASE + "agent:\xa0\n  type: default", ["not valid YAML", "no-break space"]),
        (BASE + "agent: {type: ${TYPE}}", [":5", "put quotes around `${...}`"]),
        (BASE + "---\n", ["expected a single document"]),
        (BASE + "  model_kwargs: {top_p: '0,9'}", ["model.model_kwargs", "top_p must be a number"]),
        ("environment: {environment_class: local}", ["model.model_name", "MIMOAGENT_MODEL_NAME"]),
        ("environment: {environment_class: local, pass_threshold: .nan}", ["environment.pass_threshold"]),
        ("", ["empty"]),
        ("- a", ["expected the blocks"]),
        ("a: " + "[" * 100 + "]" * 100, ["64 levels"]),
        ("a: " + "[" * 3000 + "]" * 3000, ["64 levels"]),
        ("a: &a [*a]", ["64 levels"]),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_a_wrong_value_names_the_file_and_the_key(load, text, words):
    with pytest.raises(InputError) as raised:
        load(text)
    for word in ["c.yaml", *words]:
        assert word in str(raised.value)


@pytest.mark.parametrize("body", ["[{0}, {0}, {0}, {0}]", "{{<<: [{0}, {0}, {0}, {0}]}}"])
def test_an_alias_bomb_is_refused_quickly(load, body):
    text = "k0: &k0 {a: b}\n" + "".join(f"k{n + 1}: &k{n + 1} {body.format(f'*k{n}')}\n" for n in range(25))
    started = time.process_time()
    with pytest.raises(InputError, match="100,000 values"):
        load(text)
    assert time.process_time() - started < 5


def test_unknown_keys_warn_with_the_nearest(load, caplog):
    text = """
agnet: {}
agent: {step_limt: 3, tools: [{tool: bash, config: {timout: 1, max_timeout: 5}}]}
environment: {environment_class: local, pass_treshold: 0.5, timeout: 4}
model: {model_name: m}
"""
    config = load(text)
    assert (config.agent.step_limit, config.environment.timeout) == (0, 4)
    assert config.agent.tools[0].config.max_timeout == 5
    for expected in [
        "c.yaml: unknown key 'agnet' (did you mean 'agent'?)",
        "agent: unknown key 'step_limt' (did you mean 'step_limit'?)",
        "agent.tools.0.config: unknown key 'timout' (did you mean 'timeout'?)",
        "environment: unknown key 'pass_treshold' (did you mean 'pass_threshold'?)",
    ]:
        assert expected in caplog.text


def test_a_key_in_the_wrong_place_is_told_where_it_belongs(load, caplog):
    load(BASE + "  temperature: 0\nagent: {tools: [{tool: bash, timeout: 1}]}\nagent.type: x\n\xa0\xa0a: 1")
    for expected in [
        "model: unknown key 'temperature' (settings of the request go under `model_kwargs:`)",
        "agent.tools.0: unknown key 'timeout' (write `tool: NAME`, and its settings under `config:`)",
        "unknown key 'agent.type' (nest the keys",
        r"unknown key '\xa0\xa0a'",
    ]:
        assert expected in caplog.text


def test_text_that_looks_like_a_number_keeps_its_spelling(load):
    config = load("""
agent: {step_limit: &mode 010}
environment:
  environment_class: docker
  env: {<<: {PY: 3.10}, MODE: *mode, BAR: off, CI: true, AT: 12:30, DAY: 2024-01-01}
  run_args: [--cpus, 1.50]
model: {model_name: 4.10, model_kwargs: {extra_body: {version: 2, tags: [1]}}}
""")
    assert list(config.environment.env.values()) == ["3.10", "010", "off", "true", "12:30", "2024-01-01"]
    assert (config.environment.run_args, config.model.model_name) == (["--cpus", "1.50"], "4.10")
    assert (config.agent.step_limit, config.model.model_kwargs) == (
        8,
        {"extra_body": {"version": 2, "tags": [1]}},
    )


def test_sampling_numbers_that_come_as_text_are_sent_as_numbers(load):
    kwargs = "{temperature: '${UNSET:-0.6}', max_tokens: '9', stop: '1', extra_body: {min_p: 1e-5}}"
    assert json.dumps(load(f"{BASE}  model_kwargs: {kwargs}").model.model_kwargs) == (
        '{"temperature": 0.6, "max_tokens": 9, "stop": "1", "extra_body": {"min_p": 1e-05}}'
    )


@pytest.mark.parametrize(
    ("templates", "warns"),
    [
        ("instance_template: 'Do {task} {{ problem_statement }}'", True),
        ("instance_template: 'Do {{task | trim}}'", False),
        ("instance_template: Begin., system_template: '{{ task }}'", False),
    ],
)
def test_templates_that_leave_the_task_out_get_a_warning(load, caplog, templates, warns):
    load(f"{BASE}agent: {{{templates}}}")
    assert ("will not see the task" in caplog.text) == warns


def test_an_unknown_key_in_python_is_an_error():
    with pytest.raises(ValueError, match="did you mean 'step_limit'"):
        Config(agent={"step_limt": 1}, environment={"environment_class": "local"})


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("c.yaml", lambda text: codecs.BOM_UTF8 + text.encode()),
        ("c.yaml", lambda text: text.replace("\n", "\r\n").encode()),
        ("c.yaml", lambda text: text.encode("utf-16")),
        ("c.yaml.gz", lambda text: gzip.compress(text.encode())),
        ("c.yml", str.encode),
        ("mon été.YAML", str.encode),
    ],
)
def test_a_config_as_people_save_it(load, name, save):
    text = BASE + "agent:\n  system_template: |\n    é\n    b\n"
    assert load(save(text), name) == load(text, "clean.yaml")


def test_where_a_config_is_looked_for(tmp_path, monkeypatch):
    (tmp_path / "mine.yaml").write_text(BASE)
    monkeypatch.setenv("MIMOAGENT_CONFIG_DIR", str(tmp_path))
    monkeypatch.chdir("/")
    assert load_config("mine").model.model_name == "m"
    for name in ("swe_docker", "example_configs/swe_docker.yaml"):
        assert load_config(name, agent=False).environment.environment_class == "docker"
    with pytest.raises(InputError, match="absent: no such config file"):
        load_config("absent")
    with pytest.raises(InputError, match="did you mean 'example_configs/swe_docker'"):
        load_config("example_configs/swe-docker.yaml")


@pytest.mark.parametrize("name", ["qwen2.5", "qwen2.yml", "qwen2.json", "./swe_docker.yaml"])
def test_a_near_name_is_not_taken_for_the_one_given(tmp_path, monkeypatch, name):
    (tmp_path / "qwen2.yaml").write_text(BASE)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="no such config file"):
        load_config(name)


def test_a_name_with_a_dot_finds_its_own_file(tmp_path):
    (tmp_path / "qwen2.yaml").write_text(BASE)
    (tmp_path / "qwen2.5.yml").write_text(BASE.replace(": m", ": newer"))
    assert load_config(tmp_path / "qwen2.5").model.model_name == "newer"


def test_too_many_values_are_refused_before_the_rest_is_parsed(load, monkeypatch):
    monkeypatch.setattr("mimoagent.config.files.MAX_VALUES", 50)
    with pytest.raises(InputError, match="values, with aliases expanded"):
        load("a: [" + "1, " * 60 + "}")


def test_unclosed_variables_take_no_longer_than_other_text():
    assert expand("${A:-" * 800_000, "c") == "${A:-" * 800_000


@pytest.mark.parametrize(
    "path", sorted((ROOT / "example_configs").glob("*.yaml")), ids=lambda path: path.name
)
def test_every_example_config_is_valid(path, monkeypatch, caplog):
    for name in ("MIMOAGENT_MODEL_NAME", "MIMOAGENT_JUDGE_MODEL_NAME", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, "m")
    assert load_config(path).model.model_name == "m"
    assert not caplog.text


@pytest.mark.parametrize("tail", ["  api_key: [sk-0123456789abcdef]", "  api_key: 'sk-0123456789abcdef"])
def test_an_error_does_not_quote_a_key(load, tail):
    with pytest.raises(InputError) as raised:
        load(BASE + tail)
    assert "0123456789" not in str(raised.value)


def test_secret_fields_are_known_by_name():
    found = set()
    given = {
        "api_key_pool": ["a", "b"],
        "headers": {"Authorization": "Bearer c", "x-api-key": "d"},
        "env": {"HF_TOKEN": "e", "https_proxy": "http://me:f@proxy:1", "TOKENIZERS_PARALLELISM": "false"},
        "run_args": ["-e", "DB_PASSWORD=g", "--env=GH_TOKEN=h", "--memory=1g"],
        "max_tokens": "5",
    }
    assert mask_fields(given, found) == {
        "api_key_pool": ["***", "***"],
        "headers": {"Authorization": "***", "x-api-key": "***"},
        "env": {"HF_TOKEN": "***", "https_proxy": "http://me:***@proxy:1", "TOKENIZERS_PARALLELISM": "false"},
        "run_args": ["-e", "DB_PASSWORD=***", "--env=GH_TOKEN=***", "--memory=1g"],
        "max_tokens": "5",
    }
    assert found == {*"abcdefgh", "Bearer c"}


def test_only_long_secrets_are_masked_by_value():
    mask = Masker(["EMPTY", 'a"quoted-secret-value'])
    assert mask('EMPTY a"quoted-secret-value a\\"quoted-secret-value') == "EMPTY *** ***"
