"""The shell tools of each catalogue, and the task list."""

import re

import pytest

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_a_background_command_runs_on_and_reports_its_exit_code(bench):
    await bench.use("cc-agent", tools=[{"tool": "Bash", "config": {"timeout": 1}}])
    command = 'echo "it\'s begun"; until [ -e go ]; do sleep 0.1; done; exit 7'
    [log] = re.findall(r"/tmp/\S+\.log", await bench.call("Bash", command=command, run_in_background=True))
    assert "stopped after 1 s" in await bench.call("Bash", command="sleep 60")
    await bench.sh(f"touch go; until grep -q exit {log}; do sleep 0.1; done")
    assert (log, await bench.get(log)) == ("/tmp/.mimoagent/job-1.log", b"it's begun\n[exit code 7]\n")


async def test_a_background_command_can_be_stopped_as_its_answer_says(bench):
    await bench.use("cc-agent")
    answer = await bench.call("Bash", command="sleep 4321 & touch begun; wait", run_in_background=True)
    await bench.sh("until [ -e begun ] && ps | grep -q '[s]leep 432[1]'; do sleep 0.1; done")
    assert "'returncode': 0" in await bench.call("Bash", command=re.search("`(kill .*)`", answer)[1])
    await bench.sh("while ps | grep -q '[s]leep 432[1]'; do sleep 0.1; done")


@pytest.mark.parametrize(("asked", "seconds"), [(None, 30), (-1, 30), (1, 1), (2999, 2), (float("inf"), 300)])
async def test_milliseconds_floor_to_seconds_within_bounds(bench, asked, seconds):
    await bench.use("cc-agent")
    assert bench.agent.toolbox.tools["Bash"].config.from_ms(asked) == seconds


async def test_mimocode_bash(bench):
    await bench.use("mimocode-agent", tools=[{"tool": "bash", "config": {"max_output_lines": 4}}])
    await bench.sh("mkdir sub")
    assert await bench.call("bash", command="true", description="") == "(no output)"
    assert await bench.call("bash", command="pwd", workdir="sub", description="") == f"{bench.cwd}/sub\n"
    assert "cannot enter" in await bench.call("bash", command="pwd", workdir="nowhere", description="")
    assert "description: Field required" in await bench.call("bash", command="true")
    cut = await bench.call("bash", command="seq 9; exit 2", description="")
    assert cut == "...output truncated...\n\n1\n2\n... 11 bytes omitted ...\n8\n9\n(exit code 2)"
    huge = await bench.call("bash", command="head -c 3000000 /dev/zero | tr '\\0' x", description="")
    assert huge.count("omitted") == 1 and f" {3_000_000 - 51_200} bytes omitted" in huge


async def test_exec_command(bench):
    await bench.use("codex-agent", ptc=False)
    assert await bench.call("exec_command", cmd="echo a; exit 3") == "a\nProcess exited with code 3"
    assert "tty: Extra inputs" in await bench.call("exec_command", cmd="true", tty=True)
    assert "stopped after 1 s" in await bench.call("exec_command", cmd="sleep 60", yield_time_ms=10)
    cut = await bench.call("exec_command", cmd="seq 1000 1099 | tr -d '\\n'", max_output_tokens=2)
    assert cut == "Warning: truncated output. It had 100 tokens in 1 lines.\n\n1000…98 tokens truncated…1099"
    capped = await bench.call("exec_command", cmd="seq 50000", max_output_tokens=1e9)
    assert 40_000 < len(capped) < 40_200 and capped.endswith("50000\n")


async def test_the_task_list(bench):
    await bench.use("mimocode-agent", tools=["task"])

    def task(action, **keys):
        return bench.call("task", operation={"action": action, **keys})

    assert await task("list") == "No tasks."
    assert await task("create", summary="a") == "T1 [open] a"
    assert await task("create", summary="b") == "T2 [open] b"
    assert await task("create", summary="c", parent_id="T1") == "T1.1 [open] c"
    assert await task("start", id="T1") == "T1 [in_progress] a"
    assert await task("block", id="T1.1", event_summary="no data") == "T1.1 [blocked] c"
    assert await task("get", id="T1.1") == "T1.1 [blocked] c\n  block: no data"
    assert await task("unblock", id="T1.1") == "T1.1 [open] c"
    assert await task("rename", id="T1.1", summary="d") == "T1.1 [open] d"
    assert await task("abandon", id="T2") == "T2 [abandoned] b"
    assert await task("done", id="T1.1") == "T1.1 [done] d"
    assert await task("list") == "T1 [in_progress] a"
    assert await task("list", status="done") == "T1.1 [done] d"
    assert re.findall(r"T\S+", await task("list", include_terminal=True)) == ["T1", "T1.1", "T2"]
    assert "already done" in await task("start", id="T1.1")
    assert "The tasks are: T1, T2, T1.1" in await task("get", id="T9")
    assert "'create', 'list'" in await task("fly")
