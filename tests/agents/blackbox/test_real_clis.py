"""The real programs, each in a container with no network."""

import json
import re
import shutil

import pytest

from mimoagent import registry
from mimoagent.agents.blackbox.clis import NAMES
from mimoagent.testing import ScriptedModel
from mimoagent.trajectory.messages import text_of
from tests.agents.blackbox.support import IN_CI, KEY, MODEL, need_cli, roll_out, worker

pytestmark = pytest.mark.timeout(900)

REAL = [name for name in NAMES if name != "mimocode"]
PAIRS = [
    (name, protocol)
    for name in REAL
    for protocol in ("chat", "responses", "anthropic")
    if name in IN_CI or protocol in registry.resolve("agent", name).protocols
]
FIRST, SECOND = "Run the script look.sh.", "Now write the second file."
TASK_ENV = {
    "PATH": "/task/bin:/usr/local/bin:/usr/bin:/bin",
    "TASK_SETTING": "on",
    "DECOY": "sk-the-decoy-key",
}
# The pattern fits the decoy too, which shows that the search works.
LOOK = """
mkdir -p /task/bin && ln -s /bin/true /task/bin/python3
echo "seen=$TASK_SETTING,$HOME,$(command -v python3),$(command -v node),$XDG_CACHE_HOME$XDG_DATA_HOME,$PWD."
{
    cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline
    find / /dev/shm -xdev -type f -cnewer /etc/hostname -exec cat {} +
} 2>/dev/null | grep -aoE 'sk-the-[a-z]+-key' | sort -u | sed 's/sk-the-/found=/'
rm /task/bin/python3; echo one > first.txt
"""
HOME_IS_CLEAN = "! find /root /var/tmp -mindepth 1 -cnewer /etc/hostname | grep ."


@pytest.mark.parametrize(
    ("name", "protocol", "backend"),
    [
        *((name, protocol, "docker") for name, protocol in PAIRS),
        ("codex", "responses", "bubblewrap"),
        *(
            pytest.param(name, "anthropic", "bubblewrap", marks=pytest.mark.slow)
            for name in ("claude-code", "pi")
        ),
    ],
)
async def test_solves_a_task_in_two_turns_and_all_is_recorded(name, protocol, backend, tmp_path):
    need_cli(name)
    row = {
        "queries": [FIRST, SECOND],
        "files": {"look.sh": LOOK},
        "test_command": f"cat first.txt second.txt && {HOME_IS_CLEAN}",
    }
    script = worker({FIRST: "sh look.sh", SECOND: "echo two > second.txt"})
    with ScriptedModel(script, api_key=KEY, model_name=MODEL) as server:
        environment = {"environment_class": backend, "env": TASK_ENV}
        rollout = await roll_out(tmp_path, {"type": name}, server.config(protocol), row, environment)

    trajectory = rollout.trajectory
    assert rollout.result.exit_status == "Completed - Pass", (rollout, trajectory["info"].get("test_output"))
    assert server.rejections == []
    assert rollout.result.steps == len(server.requests) == 4
    assert rollout.changed_files == ["first.txt", "second.txt"]
    assert trajectory["info"]["submission"] == "That is done."
    assert rollout.log(name).strip()

    main = trajectory["trajs"]["main"]["messages"]
    output = next(text_of(message) for message in main if message["role"] == "tool")
    assert "seen=on,/root,/task/bin/python3,,,/testbed." in output
    assert re.findall(r"found=(\w+)", output) == ["decoy"]
    assert KEY not in json.dumps(trajectory)

    assert sum(message["role"] == "assistant" for message in main) >= 2
    assert {segment["agent"] for segment in trajectory["segments"].values()} == {"main"}
    resumes = registry.resolve("agent", name).resumes
    assert server.requests[-1].turn == (3 if resumes else 1)
    assert ("conversation_restarted" in rollout.result.flags) != resumes


WINDOW = {"context_limit": 900_000, "output_limit": 41000}
LIMIT, LOW = '"max_tokens": 41000', '"effort": "low"'
# Per CLI: its own keys, what they must put into a request to a Messages model, and a tool that they take out.
KEYS = {
    "claude-code": (
        {
            "effort": "low",
            "max_turns": 9,
            "debug": True,
            "append_system_prompt": "Be terse.",
            "claudemd": "Use tabs.",
            "disallowed_tools": ["Write", "WebSearch"],
            "cli_args": {"disable-slash-commands": None},
        },
        [LOW, "Be terse.", "Use tabs."],
        "Write",
    ),
    "codex": (
        {"effort": "low", "instruction_path": __file__},
        [LOW, "The real programs, each"],
        "web_search",
    ),
    "dsh": (
        {**WINDOW, "effort": "low", "extra_rows": [{"id": "tool-todo", "disabled": True}]},
        [LIMIT, "budget_tokens"],
        "todo_write",
    ),
    "grok": (
        {**WINDOW, "effort": "low", "max_turns": 9, "disallowed_tools": "todo_write"},
        [LIMIT, LOW],
        "todo_write",
    ),
    "hermes": (
        {"effort": "low", "max_tokens": 41000, "max_turns": 9, "toolsets": "terminal"},
        [LIMIT, "thinking"],
        "todo",
    ),
    "kilocode": ({**WINDOW, "thinking_budget": 2000}, ['"budget_tokens": 2000'], "todowrite"),
    "kimi-cli": ({"thinking": False, "max_steps_per_turn": 9}, ['"thinking": {"type": "disabled"}'], ""),
    "kimi-code": ({**WINDOW, "effort": "low", "tools": ["Bash", "Read"]}, [LIMIT, LOW], "Write"),
    "mini-swe-agent": ({"max_tokens": 41000, "reasoning_effort": "low"}, [LIMIT, "thinking"], ""),
    "omp": ({**WINDOW, "thinking": "low", "tools": "bash,read"}, [LIMIT, LOW], "write"),
    "openclaw": ({**WINDOW, "thinking": "low"}, ["budget_tokens"], ""),
    "opencode": ({**WINDOW, "thinking_effort": "low", "max_turns": 9}, [LIMIT, LOW], "todowrite"),
    "pi": ({"max_tokens": 41000, "thinking": "low", "adaptive_thinking": True}, [LIMIT, LOW], ""),
}


@pytest.mark.parametrize("name", REAL)
async def test_its_own_keys_and_a_long_task_reach_the_model(name, tmp_path):
    need_cli(name)
    keys, expected, taken_out = KEYS[name]
    task = (
        "--help $(touch oops) `é` {{ 1 + 1 }} $& '\"\\ 😀\n" + "A line that makes it long.\n" * 5000 + FIRST
    )
    row = {"problem_statement": task, "test_command": "test -e done -a ! -e oops"}
    with ScriptedModel(worker({FIRST: "touch done"})) as server:
        rollout = await roll_out(tmp_path, {"type": name, **keys}, server.config("anthropic"), row)
    assert rollout.result.exit_status == "Completed - Pass", rollout
    request = server.requests[0]
    settings = {
        key: value for key, value in request.body.items() if key not in ("messages", "tools", "system")
    }
    assert [text for text in expected if text not in json.dumps(request.body)] == [], settings
    assert taken_out not in [tool["function"]["name"] for tool in request.tools]
    # grok shows the first 100 kB, and names a file that has all of it.
    in_file = f"<user_query>\n{task}\n</user_query>".encode()
    whole = f"the complete request ({len(in_file)} bytes" if name == "grok" else task
    arrived_whole = any(whole in text_of(message) for message in request.messages)
    assert arrived_whole


@pytest.mark.parametrize("name", [name for name in REAL if registry.resolve("agent", name).honours])
async def test_a_rows_briefing_reaches_the_model(name, tmp_path):
    need_cli(name)
    prompt = "--help $(oops) {{ 1 + 1 }} {file:/etc/hostname}\nBe brief."
    row = {"system_prompt": prompt, "test_command": "test -e done"}
    with ScriptedModel(worker({"Do it.": "touch done"})) as server:
        rollout = await roll_out(tmp_path, {"type": name}, server.config("anthropic"), row)
    assert rollout.result.exit_status == "Completed - Pass", rollout
    system = text_of(server.requests[0].messages[0])
    assert prompt in system
    own_prompts = ("software engineering tasks", "You are a coding agent", "expert coding assistant")
    assert [text for text in own_prompts if text in system] == []


@pytest.mark.parametrize("every", [True, False])
@pytest.mark.parametrize("name", ["claude-code", "pi"])
async def test_a_row_chooses_the_tools(name, every, tmp_path):
    need_cli(name)
    tools = sorted(registry.resolve("agent", name).tool_names) if every else []
    with ScriptedModel(["Done."]) as server:
        await roll_out(tmp_path, {"type": name}, server.config("anthropic"), {"tools": tools})
    assert sorted(tool["function"]["name"] for tool in server.requests[0].tools) == tools


async def test_mimocode_is_driven_as_opencode_is(tmp_path):
    """mimocode's own binary is not to be had here, so opencode answers to its names."""
    payload = tmp_path / "payload"
    shutil.copytree(need_cli("opencode"), payload, symlinks=True)
    [binary] = payload.glob("app/node_modules/*/bin/opencode")
    (payload / "app/mimo").write_text(
        '#!/bin/bash -p\nfor name in "${!MIMOCODE_@}"; do export "OPEN${name#MIMO}=${!name}"; done\n'
        f'exec /opt/mimo-mimocode/{binary.relative_to(payload)} "$@"\n'
    )
    (payload / "app/mimo").chmod(0o755)
    manifest = json.loads((payload / "payload.json").read_text())
    (payload / "payload.json").write_text(json.dumps({**manifest, "name": "mimocode", "version": "0.1.12"}))
    agent = {"type": "mimocode", "payload_path": str(payload), "protocol": "anthropic"}
    with ScriptedModel(worker({"Do it.": "touch done"})) as server:
        rollout = await roll_out(tmp_path / "run", agent, server.config(), {"test_command": "test -e done"})
    shutil.rmtree(payload)
    assert rollout.result.exit_status == "Completed - Pass", rollout
