import json
import os
import shlex
import subprocess

import pytest
import yaml

from mimoagent.rollout.schema import config_schema
from tests.support.engines import ROOT
from tests.support.runs import COMMAND, cli, lines


@pytest.fixture(scope="module")
def problems():
    jsonschema = pytest.importorskip("jsonschema")
    schema = json.loads(json.dumps(config_schema()))
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    return lambda text: [error.message for error in validator.iter_errors(yaml.safe_load(text))]


def test_a_new_project_runs_as_it_is_and_from_anywhere(tmp_path, problems):
    bare = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    project = tmp_path / "my project"
    command = shlex.split(cli("init", project.name, cwd=tmp_path, env=bare).stdout.splitlines()[-1])[1:]
    assert "Passed: 2 of 3" in cli(*command, cwd=tmp_path, env=bare).stdout
    rewards = {line["instance_id"]: line["reward"] for line in lines(project / "outputs/first")}
    assert rewards == {"greet": 1.1, "mean": 1.1, "roman": 0.1}

    checked = cli("validate", "-c", "config.yaml", "--dataset", "tasks.jsonl", cwd=project)
    assert "the 3 worth training on" in checked.stdout
    cli("doctor", "-c", "config.yaml", cwd=project)
    assert "set `protocol: chat`" in cli(*command[:-1], "other", "-m", "real", cwd=tmp_path, expect=2).stderr

    config = (project / "config.yaml").read_text()
    assert config.startswith("# yaml-language-server: $schema=config.schema.json\n")
    assert json.loads((project / "config.schema.json").read_text()) == config_schema()
    assert problems(config) == []


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "rewards.py").write_text("mine")
    assert "already has rewards.py" in cli("init", tmp_path, expect=2).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_schema_accepts_every_example(problems):
    examples = list((ROOT / "example_configs").rglob("*.yaml"))
    assert examples
    assert {path.name: found for path in examples if (found := problems(path.read_text()))} == {}


@pytest.mark.parametrize(
    "text",
    [
        "agent:\n  step_limit: ${STEPS:-5}\n  tools: [bash, {tool: read, config: {description: x}}]",
        "environment: {environment_class: docker, cpu_limit: 500m, env: {A: 1, B: true}, image: }",
        "agent: {type: my.Agent, own_key: 1}",
        "rewards: [task, my.reward, {function: regex, weight: 2, config: {pattern: a}}]",
    ],
)
def test_the_schema_accepts_what_the_loader_does(problems, text):
    assert problems(text) == []


@pytest.mark.parametrize(
    "text",
    [
        "agnet: {}",
        "agent: {step_limt: 5}",
        "agent: {type: claude-code, step_limit: many}",
        "environment: {environment_class: local, run_args: []}",
        "environment: {environment_class: docker, reward_mode: judge}",
        "model: {prices: {inptu: 1}}",
        "rewards: [{function: regex, config: {patern: a}}]",
    ],
)
def test_the_schema_finds_slips(problems, text):
    assert problems(text)


def test_the_schema_describes_keys():
    assert "0 is no limit" in config_schema()["$defs"]["CCConfig"]["properties"]["step_limit"]["description"]


def test_bash_completes_commands_and_flags():
    script = f"""
        mimoagent() {{ {shlex.join(COMMAND)} "$@"; }}
        mimoagent --show-completion; true
    """
    printed = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout
    assert "_MIMOAGENT_COMPLETE=complete_bash" in printed
    for words, offered in [("sea", "search"), ("run --num-r", "--num-rollouts")]:
        asked = {"COMP_WORDS": f"mimoagent {words}", "COMP_CWORD": str(len(words.split()))}
        variables = {**os.environ, **asked, "_MIMOAGENT_COMPLETE": "complete_bash"}
        assert cli(env=variables).stdout.split() == [offered]
