"""MCP servers of a task and of a config, with native agents and real CLIs."""

import json
import subprocess
import sys

import pytest
import yaml

from mimoagent import load_config, run_rollouts
from mimoagent.errors import InputError
from mimoagent.rollout import settle
from mimoagent.testing import Call, ScriptedModel
from mimoagent.trajectory.messages import text_of
from tests.agents.blackbox.support import need_cli
from tests.support import engines, runs
from tests.support.tasks import harbor_task, harbor_test

pytest.importorskip("mcp", reason="needs the extra `mcp`")
SERVER = (engines.ROOT / "tests/support/mcp_server.py").read_text()
STDIO = {"name": "notes", "command": "python3", "args": ["server.py", "stdio"]}
SLOW = pytest.mark.slow


def sidecar_task(tmp_path, transport, image="testbed/debian"):
    """Its server begins to listen late, and has no health check."""
    command = ["sh", "-c", "sleep 1; exec python3 /server.py http 8000"]
    service = {"image": "testbed/debian", "command": command, "volumes": ["./server.py:/server.py:ro"]}
    url = f"http://notes:8000/{'sse' if transport == 'sse' else 'mcp'}"
    fetch = "curl -s" if image == "testbed/debian" else "wget -qO-"
    files = {
        "environment/docker-compose.yaml": yaml.safe_dump({"services": {"notes": service}}),
        "environment/server.py": SERVER,
        "tests/test.sh": harbor_test(f"{fetch} notes:8000/notes | grep hello"),
    }
    server = f'name = "my-notes", transport = "{transport}", url = "{url}", headers = {{X-Team = "blue"}}'
    environment = f"allow_internet = false\nmcp_servers = [{{{server}}}]"
    return harbor_task(tmp_path, image=image, environment=environment, files=files)


def takes_a_note(request):
    """Under whichever name the agent offers the tool."""
    if any(message["role"] == "tool" for message in request.messages):
        return "Done."
    names = [tool["function"]["name"] for tool in request.tools if "function" in tool]
    [name] = [name for name in names if name.endswith("note")]
    return Call(name, {"text": "hello"})


def run(tasks, script, environment, **agent):
    with ScriptedModel(script) as model:
        [result] = run_rollouts(runs.config(model, environment, **agent), tasks, retries=0)
    return result


def answers(result):
    return [text_of(each) for each in result.trajs["main"]["messages"] if each["role"] == "tool"]


@pytest.mark.parametrize(
    ("agent", "transport", "image"),
    [
        ("default", "streamable-http", "debian"),
        ("claude-code", "http", "debian"),
        pytest.param("default", "sse", "busybox", marks=SLOW),
        pytest.param("claude-code", "sse", "debian", marks=SLOW),
        pytest.param("codex", "http", "debian", marks=SLOW),
        pytest.param("opencode", "http", "debian", marks=SLOW),
        pytest.param("opencode", "sse", "debian", marks=SLOW),
    ],
)
def test_a_sidecars_tools_are_the_agents_with_the_network_blocked(tmp_path, agent, transport, image):
    if agent != "default":
        need_cli(agent)
    folder = sidecar_task(tmp_path, transport, f"testbed/{image}")
    result = run(folder, takes_a_note, engines.compose_block(), type=agent)
    assert (result.reward, "processes_left" in result.flags) == (1, False), result.error
    assert "kept 1: hello" in answers(result)[0]


@SLOW
@pytest.mark.timeout(150)
@pytest.mark.parametrize("transport", ["http", "sse"])
def test_a_sidecar_that_crashes_in_a_call_is_an_error_at_once_and_gives_0(tmp_path, transport):
    script = [Call("mcp__my_notes__crash"), Call("mcp__my_notes__note", {"text": "hello"}), "Done."]
    result = run(sidecar_task(tmp_path, transport), script, engines.compose_block())
    assert (result.reward, result.stop_reason) == (0, "sidecar_failed")
    assert [answer.partition(" broke")[0] for answer in answers(result)] == [
        "Error: the connection to the MCP server"
    ] * 2


@SLOW
@pytest.mark.parametrize("agent", ["claude-code", "codex", "opencode"])
def test_a_cli_starts_the_configs_server(agent):
    need_cli(agent)
    rows, environment = [runs.task(files={"server.py": SERVER})], engines.docker_block(image="testbed/debian")
    result = run(rows, takes_a_note, environment, type=agent, mcp_servers=[STDIO])
    assert "kept 1: hello" in answers(result)[0], result.error


@pytest.mark.parametrize("backend", ["local", pytest.param("docker", marks=SLOW)])
def test_the_configs_server_has_the_tasks_surroundings_no_key_and_comes_back(backend, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-the-real-key-0123456789")
    environment = runs.LOCAL if backend == "local" else engines.docker_block(image="testbed/debian")
    note = Call("mcp__notes__note", {"text": "é\n$(a)"})
    script = [
        Call("mcp__notes__look_around"),
        Call("mcp__notes__note"),
        note,
        Call("mcp__notes__crash"),
        note,
    ]
    environment = {**environment, "env": {"GIVEN": "it's\nhere"}}
    rows = [runs.task(files={"server.py": SERVER})]
    result = run(
        rows, [*script, Call("bash", {"command": "pwd -P"}), "Done."], environment, mcp_servers=[STDIO]
    )
    around, refusal, first, crash, second, cwd = answers(result)
    assert (json.loads(around)["GIVEN"], json.loads(around)["cwd"]) == ("it's\nhere", cwd.split()[0])
    assert key not in around
    assert (refusal, first, second) == ("Error: text is missing", "kept 1: é\n$(a)", "kept 1: é\n$(a)")
    assert crash.startswith("Error: the connection to the MCP server broke")
    assert (result.reward, result.flags) == (0, [])
    assert result.trajs["main"]["tools"][-3]["function"]["parameters"]["required"] == ["text"]


@SLOW
def test_the_sdks_own_server_and_code_mode():
    program = """from mcp.server.mcpserver import MCPServer
server = MCPServer("sums")
@server.tool()
def add(a: int, b: int) -> int:
    return a + b
server.run()"""
    servers = [{"name": "my-sums", "command": sys.executable, "args": ["-c", program]}]
    script = [Call("exec", "text(await tools.mcp__my_sums__add({a: 40, b: 2}))"), "Done."]
    result = run([runs.task()], script, runs.LOCAL, type="codex-agent", mcp_servers=servers)
    assert answers(result)[0].split()[-1] == "42"


def serve(port):
    return subprocess.Popen([sys.executable, "-c", SERVER, "http", str(port)], stderr=subprocess.DEVNULL)


def served_at(port):
    return {"name": "notes", "url": f"http://127.0.0.1:{port}/mcp", "headers": {"X-Team": "blue"}}


@pytest.mark.parametrize("way", [pytest.param("stdio", marks=SLOW), "http"])
def test_an_answer_past_the_limit_is_an_error_and_the_next_call_works(way, monkeypatch, unused_tcp_port):
    monkeypatch.setattr("mimoagent.tools.mcp.transports.MAX_MESSAGE", 10_000)
    calls = [Call("mcp__notes__note", {"text": "a", "times": times}) for times in (9000, 9000, 1 << 20, 3)]
    server = STDIO if way == "stdio" else served_at(unused_tcp_port)
    with serve(unused_tcp_port) as process:
        try:
            rows = [runs.task(files={"server.py": SERVER})]
            result = run(rows, [*calls, "Done."], runs.LOCAL, mcp_servers=[server])
        finally:
            process.kill()
    first, second, refusal, last = answers(result)
    assert (len(first), len(second), last) == (9000, 9000, "aaa")
    assert "longer than the limit" in refusal


@pytest.mark.parametrize("comes_back", [False, pytest.param(True, marks=SLOW)])
def test_a_lost_server_gives_no_reward_unless_a_control_reaches_it(comes_back, monkeypatch, unused_tcp_port):
    server = served_at(unused_tcp_port)
    started, control_for = [serve(unused_tcp_port)], settle.control_for

    def before_the_control(*arguments):
        if comes_back:
            started.append(serve(unused_tcp_port))
        else:
            monkeypatch.setattr("mimoagent.tools.mcp.connection.START_TIMEOUT", 0.3)
        return control_for(*arguments)

    monkeypatch.setattr(settle, "control_for", before_the_control)
    try:
        result = run([runs.task()], [Call("mcp__notes__crash"), "Done."], runs.LOCAL, mcp_servers=[server])
    finally:
        for process in started:
            process.kill()
            process.wait()
    assert (result.reward, result.error_cause) == ((0, None) if comes_back else (None, "mcp_server_failed"))
    assert "mcp_server_lost" in result.flags


@SLOW
def test_an_agent_that_breaks_its_server_is_graded():
    script = [Call("bash", {"command": "rm server.py"}), *[Call("mcp__notes__crash")] * 2, "Done."]
    result = run([runs.task(files={"server.py": SERVER})], script, runs.LOCAL, mcp_servers=[STDIO])
    assert (result.reward, "server.py" in answers(result)[2]) == (0, True)


@pytest.mark.parametrize("way", ["stdio", "http"])
def test_a_server_that_does_not_start_gives_no_reward(way, monkeypatch, unused_tcp_port):
    monkeypatch.setattr("mimoagent.tools.mcp.connection.START_TIMEOUT", 1.5 if way == "http" else 60)
    server = STDIO if way == "stdio" else {"name": "notes", "url": f"http://127.0.0.1:{unused_tcp_port}/mcp"}
    result = run([runs.task()], [], runs.LOCAL, mcp_servers=[server])
    assert (result.reward, result.error_cause) == (None, "mcp_server_failed")
    assert "notes did not start" in result.error
    assert way == "http" or "server.py" in result.error


@pytest.mark.parametrize(
    ("agent", "servers", "environment", "message"),
    [
        ("pi", [STDIO], runs.LOCAL, "pi cannot use the MCP server notes"),
        ("codex", [{"name": "a", "transport": "sse", "url": "http://a"}], runs.LOCAL, r"server a \(sse\)"),
        ("default", [STDIO, STDIO], runs.LOCAL, "two of the MCP servers"),
        ("default", [STDIO], {"environment_class": "none"}, "needs a sandbox"),
    ],
)
def test_a_server_that_cannot_be_used_is_refused(agent, servers, environment, message):
    with pytest.raises(InputError, match=message):
        run(
            [{"instance_id": "t", "problem_statement": "Hi."}],
            [],
            environment,
            type=agent,
            mcp_servers=servers,
        )


@pytest.mark.parametrize(
    ("server", "message"),
    [
        ({}, "takes a `url`"),
        ({"url": "notes:8000"}, "must begin with http"),
        ({"url": "http://a", "command": "b"}, "neither `url`"),
        ({"name": "a b", "command": "b"}, "name"),
    ],
)
def test_a_bad_entry_is_refused(server, message):
    with pytest.raises(InputError, match=f"mcp_servers.0.*{message}"):
        load_config({"agent": {"mcp_servers": [{"name": "a", **server}]}, "model": {"model_name": "m"}})
