import contextlib
import json
import os
import pty
import shlex
import signal
import socket
import subprocess
import sys
import uuid

import pytest

from mimoagent import demo
from mimoagent.testing import Call, Fault, ScriptedModel, Turn
from tests.support import tasks
from tests.support.engines import ROOT, docker_block
from tests.support.runs import (
    COMMAND,
    LOCAL,
    SOLVE,
    arguments,
    cli,
    config,
    containers_with,
    lines,
    read_json,
    start_cli,
    task,
    wait_until,
)


def variables(model):
    names = {"OPENAI_API_KEY": "EMPTY", "OPENAI_BASE_URL": model.base_url, "MIMOAGENT_MODEL_NAME": "scripted"}
    return {**os.environ, **names}


def test_the_demo_and_the_command_that_it_suggests(tmp_path):
    printed = cli("demo", "-o", "my demo", cwd=tmp_path).stdout
    assert "scripted" in printed
    assert "Passed: 4 of 5 graded (80.0%)" in printed
    assert [line["instance_id"] for line in lines(tmp_path / "my demo") if not line["reward"]] == [
        "leap-year"
    ]

    suggested = shlex.split(printed.splitlines()[-1].removeprefix("  uv run"))[1:]
    with ScriptedModel(demo.script) as model:
        assert "Passed: 2 of 2" in cli(*suggested, "--slice", "2", cwd=tmp_path, env=variables(model)).stdout
    assert "holds another run" in cli("demo", "-o", "my demo-real", cwd=tmp_path, expect=2).stderr


@pytest.mark.parametrize("layout", ["1.0", "1.1"])
def test_the_readmes_deepswe_commands(tmp_path, layout):
    tasks.deepswe_task(tmp_path / "deep-swe/tasks", layout=layout)
    convert = [
        sys.executable,
        ROOT / "scripts/convert_deepswe.py",
        "--src",
        "deep-swe/tasks",
        "--out",
        "deepswe.jsonl",
    ]
    subprocess.run(convert, cwd=tmp_path, check=True)
    for source in ("deepswe.jsonl", "deep-swe/tasks"):
        flags = ["-c", "example_configs/swe_docker.yaml", "--dataset", source, "--slice", "0:1"]
        out = f"outputs/{source}"
        assert (
            "Recalculated - Pass"
            in cli(*flags, "--recalc-input", "gt", "-o", f"{out}-gt", cwd=tmp_path).stdout
        )
        with ScriptedModel([Call("bash", {"command": tasks.DEEPSWE_FIX})]) as model:
            assert "Idle - Pass" in cli(*flags, "-o", out, cwd=tmp_path, env=variables(model)).stdout


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])
def test_a_real_model_completes_a_rollout(tmp_path, llama_url, protocol):
    length = "max_output_tokens" if protocol == "responses" else "max_tokens"
    model = {"protocol": protocol, "model_name": "smol", "base_url": llama_url, "model_kwargs": {length: 24}}
    agent = {"type": "bashonly-agent", "step_limit": 2, "system_template": "Be brief."}
    settings = {"agent": agent, "environment": docker_block(image="testbed/debian"), "model": model}
    cli(*arguments(tmp_path, settings, [task()]))
    [line] = lines(tmp_path / "out")
    assert (line["error"], line["reward"]) == (None, 0)
    assert line["tokens"]["output_tokens"] > 0
    assert read_json(tmp_path / "out/t/traj.json")["trajs"]["main"]["messages"][2]["role"] == "assistant"


def test_selection_and_override_flags(tmp_path):
    (tmp_path / "ids.txt").write_text("\ufeffa1\r\na2\r\na3\r\nb1\r\n\r\n")
    (tmp_path / "home").mkdir()
    (tmp_path / "home/.env").write_text("GREETING=from the env file\n")
    with ScriptedModel([SOLVE]) as model:
        settings = config(model, {"environment_class": "docker"})
        flags = arguments(tmp_path, settings, [task(name) for name in ("a0", "a1", "b1", "a2", "a3")])
        flags += [
            "--filter",
            "a",
            "--ids",
            tmp_path / "ids.txt",
            "--slice",
            "1:",
            "--results-file",
            "r.jsonl",
        ]
        flags += ["-m", "renamed", "--environment-class", "local", "-w", "2", "--num-rollouts", "2"]
        flags += ["--override-config", json.dumps({"agent": {"system_template": "${GREETING}"}})]
        command = [sys.executable, "-m", "mimoagent.run.extra.batch", *flags]
        subprocess.run(
            command, check=True, env={**os.environ, "MIMOAGENT_GLOBAL_CONFIG_DIR": tmp_path / "home"}
        )
    saved = [json.loads(line) for line in (tmp_path / "out/r.jsonl").read_text().splitlines()]
    assert sorted(line["unit_id"] for line in saved) == [f"a{n}/rollout_{k}" for n in (2, 3) for k in (0, 1)]
    assert {(r.body["model"], r.messages[0]["content"]) for r in model.requests} == {
        ("renamed", "from the env file")
    }


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--num-rollouts", "0"], "--num-rollouts"),
        (["--recalc-input", "absent"], "no such directory"),
        (["--recalc-input", "gt", "--skip-reward"], "cannot go with"),
        (["--override-config", "{"], "not valid JSON"),
        (["--override-config", '{"agent": {"step_limit": "x"}}'], "config.yaml: agent.step_limit"),
        (["--results-file", "../r.jsonl"], "--results-file"),
        (["--dataset", "absent.jsonl"], "absent.jsonl"),
        (["--ids", "absent.txt"], "absent.txt"),
        (["--filter", "nothing"], "nothing"),
    ],
)
def test_bad_usage_exits_with_2_and_starts_nothing(tmp_path, flags, said):
    settings = {"environment": LOCAL, "model": {"model_name": "m", "base_url": "http://127.0.0.1:1/v1"}}
    complaint = cli(*arguments(tmp_path, settings, [task()]), *flags, expect=2).stderr
    assert said in complaint
    assert "Traceback" not in complaint
    assert not (tmp_path / "out").exists()


def test_a_run_without_tasks_names_the_flag(tmp_path):
    settings = {"environment": LOCAL, "model": {"model_name": "m", "base_url": "http://127.0.0.1:1/v1"}}
    given = list(arguments(tmp_path, settings, []))
    del given[given.index("--dataset") : given.index("--dataset") + 2]
    assert "give the tasks with --dataset" in cli(*given, expect=2).stderr


def test_an_error_exits_with_1_and_its_text_is_not_markup(tmp_path):
    def script(request):
        failing = "Solve [bold]" in request.messages[1]["content"]
        return Fault.status(400, "[/red] \x1b[2J") if failing else "Done."

    with ScriptedModel(script) as model:
        printed = cli(*arguments(tmp_path, config(model), [task("a"), task("[bold]")]), expect=1).stdout
    assert "[2/2] [bold]: ModelQueryError" in printed
    assert "[/red]" in printed
    assert "\x1b" not in printed
    assert "0 of 1 graded (0.0%); 0.0% of all 2" in printed


@pytest.mark.parametrize("fault", ["url", "model", "key", "engine"])
def test_what_would_fail_every_rollout_stops_the_run(tmp_path, fault):
    with ScriptedModel(api_key="right", model_name="right") as model, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        changes, said = {
            "url": ({"model": {"base_url": f"http://127.0.0.1:{closed.getsockname()[1]}/v1"}}, "base_url"),
            "model": ({"model": {"model_name": "wrong"}}, "model_name"),
            "key": ({"model": {"api_key": "wrong"}}, "key"),
            "engine": ({"environment": {"environment_class": "docker", "image": "x"}}, "ocker"),
        }[fault]
        flags = arguments(tmp_path, config(model), [task(f"t{n}") for n in range(200)])
        environment = {**os.environ, "DOCKER_HOST": f"unix://{tmp_path}/no.sock"}
        done = cli(*flags, "-w", "2", "--override-config", json.dumps(changes), expect=1, env=environment)
    assert said in done.stderr.splitlines()[-1]
    assert len(list((tmp_path / "out").glob("t*"))) <= 4  # two at work, and two set up ahead


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_removes_the_sandboxes_and_keeps_the_results(tmp_path, busybox, number):
    label, slow = f"test={uuid.uuid4()}", {"b", "c"}
    environment = docker_block(image=busybox)
    environment["run_args"] = [*environment["run_args"], "--label", label]

    def script(request):
        if request.messages[1]["content"][-2] in slow:
            return Call("bash", {"command": "sleep 500", "timeout": 500})
        return [SOLVE, "Done."][request.turn]

    with ScriptedModel(script) as model:
        flags = [*arguments(tmp_path, config(model, environment), map(task, "abc")), "-w", "2"]
        process = start_cli(*flags, start_new_session=True)
        wait_until(lambda: len(model.requests) == 4 and len(containers_with(label)) == 2)
        os.killpg(process.pid, number)  # as a terminal does
        printed = process.communicate(timeout=120)[0]
        assert process.returncode == 130
        assert "1 of 3 rollouts done" in printed
        assert "Traceback" not in printed
        assert not containers_with(label)
        assert [line["instance_id"] for line in lines(tmp_path / "out")] == ["a"]
        slow.clear()
        assert "Running 2 rollouts (1 have a result already)" in cli(*flags).stdout


def test_a_terminal_gets_the_live_display(tmp_path):
    ours, theirs = pty.openpty()
    screen = b""
    with ScriptedModel([SOLVE, Turn("Done.", delay=1.5)]) as model:
        command = [*COMMAND, *arguments(tmp_path, config(model), [task("a"), task("b")])]
        process = subprocess.Popen(
            command, stdout=theirs, env={**os.environ, "TERM": "xterm", "COLUMNS": "120"}
        )
        os.close(theirs)
        with contextlib.suppress(OSError):  # Linux ends a terminal with EIO
            while data := os.read(ours, 4096):
                screen += data
    os.close(ours)
    assert process.wait() == 0
    for part in ("1/2 done | 1 running | pass 100% | 0 errors |", "tokens | 0:00:", "[2/2] b: Idle - Pass"):
        assert part in screen.decode()
    assert "0 setting up, 1 acting, 0 collecting, 0 grading | mean reward 1.000" in screen.decode()
