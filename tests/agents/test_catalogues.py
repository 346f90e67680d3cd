"""Trained models depend on these names and parameters. `*` marks a required one."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from mimoagent import load_config, registry
from mimoagent.agents.base import AgentContext
from mimoagent.testing import Call
from tests.support.agents import need_ripgrep, play
from tests.support.engines import RUN_ARGS, docker_block
from tests.support.runs import LOCAL

EDIT = "file_path* old_string* new_string* replace_all:boolean"
DEFAULT_TOOLS = {
    "default": {
        "bash": "command* timeout:integer",
        "read": "path* view_range:array",
        "write": "path* file_text*",
        "edit": "path* old_str* new_str",
    },
    "cc-agent": {
        "Bash": "command* description timeout:number run_in_background:boolean",
        "Read": "file_path* offset:integer limit:integer",
        "Write": "file_path* content*",
        "Edit": EDIT,
        "Agent": "description* prompt* subagent_type",
    },
    "mimocode-agent": {
        "bash": "command* timeout:number workdir description*",
        "read": "file_path* offset:integer limit:integer",
        "write": "file_path* content*",
        "edit": EDIT,
        "grep": "pattern* path include",
        "glob": "pattern* path",
        "task": "operation*:object",
    },
    "codex-agent": {
        "exec_command": "cmd* max_output_tokens:number workdir yield_time_ms:number",
        "apply_patch": "input*",
    },
}
OPTIONAL_TOOLS = {
    "default": {"agent": "subagent_type* prompt*"},
    "cc-agent": {
        "Grep": "pattern* path glob type output_mode -i:boolean -n:boolean multiline:boolean -A:number "
        "-B:number -C:number context:number head_limit:number offset:number",
        "Glob": "pattern* path",
        "Compact": "instructions",
    },
    "mimocode-agent": {"actor": "operation*:object", "compact": "instructions"},
    "codex-agent": {"view_image": "path* detail", "update_plan": "explanation plan*:array"},
}
SHELL = {"timeout": 30, "max_timeout": 300}
LIMITS = {
    "default": (
        {"step_limit": 0, "max_observation_length": 40_000, "show_tool_metadata": True},
        {
            "bash": {"timeout": 30, "max_timeout": 600},
            "read": {"enable_media": False, "max_image_bytes": 5 << 20, "max_media_bytes": 20 << 20},
        },
    ),
    "bashonly-agent": ({"step_limit": 500}, {"bash-only": {"timeout": 60, "max_timeout": 300}}),
    "cc-agent": (
        {"context_budget": 90_000, "show_context_usage": True, "context_usage_warn_fraction": 0.8},
        {"Bash": SHELL, "Read": {"max_view_lines": 500, "max_depth": 2}, "Grep": {"default_head_limit": 250}},
    ),
    "mimocode-agent": (
        {"context_budget": 990_000, "max_observation_length": 0, "actor_max_concurrency": 1},
        {
            "bash": SHELL | {"max_output_lines": 2000, "max_output_bytes": 51_200},
            "read": {"max_view_lines": 2000, "max_line_length": 2000, "max_output_bytes": 51_200},
        },
    ),
    "codex-agent": (
        {"ptc": True, "max_observation_length": 48_000, "compaction_user_message_tokens": 20_000},
        {"exec_command": SHELL, "view_image": {"max_image_bytes": 5 << 20}},
    ),
}


def functions(agent_type, **keys):
    kind = registry.resolve("agent", agent_type)
    direct = {"ptc": False} if agent_type == "codex-agent" else {}
    agent = kind(kind.Config(**direct, **keys), AgentContext(None, SimpleNamespace()))
    return {tool["function"]["name"]: tool["function"] for tool in agent.toolbox.schemas}


def signature(function):
    schema = function["parameters"]
    return " ".join(
        f"{name}{'*' * (name in schema.get('required', ()))}:{item['type']}".removesuffix(":string")
        for name, item in schema["properties"].items()
    )


@pytest.mark.parametrize("agent_type", DEFAULT_TOOLS)
def test_names_and_parameters(agent_type):
    optional = OPTIONAL_TOOLS[agent_type]
    for expected, keys in [(DEFAULT_TOOLS[agent_type], {}), (optional, {"tools": list(optional)})]:
        found = functions(agent_type, **keys)
        assert {name: signature(function) for name, function in found.items()} == expected
        assert not any(
            f'"{word}"' in json.dumps(found) for word in ("$ref", "title", "null", "oneOf", "const")
        )


@pytest.mark.parametrize("agent_type", LIMITS)
def test_default_limits(agent_type):
    keys, tools = LIMITS[agent_type]
    config = registry.resolve("agent", agent_type).Config(tools=list(tools))
    assert {key: getattr(config, key) for key in keys} == keys
    for entry, expected in zip(config.tools, tools.values(), strict=True):
        assert {key: getattr(entry.config, key) for key in expected} == expected


def test_subagent_types_are_enums():
    agent = functions(
        "cc-agent", subagents={"review": {"description": "d", "system_template": "", "tools": []}}
    )
    types = agent["Agent"]["parameters"]["properties"]["subagent_type"]["enum"]
    assert types == ["explore", "plan", "general-purpose", "review"]
    operation = functions("mimocode-agent", tools=["actor"])["actor"]["parameters"]["properties"]["operation"]
    assert operation["properties"]["subagent_type"]["enum"] == ["explore", "general"]


def test_a_config_replaces_descriptions_and_mixes_catalogues():
    texts = {"description": "Mine.", "parameter_descriptions": {"-i": "Any case."}}
    grep = functions("default", tools=["bash", {"tool": "cc/grep", "config": texts}])["Grep"]
    assert (grep["description"], grep["parameters"]["properties"]["-i"]["description"]) == (
        "Mine.",
        "Any case.",
    )
    assert "Any case." not in json.dumps(functions("cc-agent", tools=["GREP"]))
    with pytest.raises(ValueError, match="has no parameter '-i'"):
        functions("default", tools=[{"tool": "bash", "config": texts}])


def test_on_the_host_tools_leave_nothing_behind(tmp_path):
    need_ripgrep()
    job = Call("Bash", {"command": "sleep 600", "run_in_background": True})
    played = play(tmp_path, [job, Call("Grep", {"pattern": "^0$"})], type="cc-agent", tools=["Bash", "Grep"])
    started, found = played.answers()
    assert found.endswith("/answer")
    assert not Path(re.search(r"(/\S+)/job-1\.log", started)[1]).exists()


def test_tools_work_for_a_user_who_is_not_root(tmp_path):
    need_ripgrep()
    patch = "*** Begin Patch\n*** Add File: /tmp/new\n+x\n*** Update File: /etc/passwd\n+x\n*** End Patch"
    script = [Call("apply_patch", {"input": patch}), Call("Grep", {"pattern": "^root|^x$", "path": "/etc"})]
    played = play(
        tmp_path,
        [*script, Call("Glob", {"pattern": "/tmp/n*"})],
        environment=docker_block(image="testbed/debian", run_args=[*RUN_ARGS, "--user", "nobody"]),
        blocks={"use_dataset_env": False},
        tools=["apply_patch", "cc/grep", "cc/glob"],
    )
    refused, found, left = played.answers()
    assert "no file was changed" in refused and "/etc/passwd: Permission denied" in refused
    assert "/etc/passwd" in found and "shadow" not in found and left == "(no matches)"


def test_a_saved_config_loads_as_the_same_config():
    tools = [{"tool": "BASH", "config": {"timeout": 5}}, "agent"]
    agent = {"type": "cc-agent", "tools": tools, "subagents": {"plan": {"tools": ["Read"]}}}
    config = load_config({"agent": agent, "environment": LOCAL, "model": {"model_name": "m"}})
    assert load_config(config.model_dump(mode="json", exclude_unset=True)).agent == config.agent
