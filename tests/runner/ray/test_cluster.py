"""Runs on a real Ray cluster, whose actors cannot see the driver's files."""

import asyncio
import json
import os
import re
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from mimoagent import Usage, run_rollouts
from mimoagent.testing import Call, ScriptedModel, Turn
from tests.support.engines import ROOT, RUN_ARGS, docker_block
from tests.support.ray_cluster import RayCluster, child_of
from tests.support.runs import SOLVE, arguments, config, containers_with, lines, read_json, task, wait_until
from tests.support.tasks import HARBOR_FIX, harbor_task

pytestmark = pytest.mark.timeout(900)
ON_RAY = ["-m", "mimoagent", "--ray-address", "127.0.0.1", "--actor-num-cpus", "0.5"]
KEY = "sk-only-the-driver-knows-this"


@pytest.fixture(scope="module")
def cluster():
    cluster = RayCluster()
    try:
        cluster.start_node("head")
        yield cluster
    finally:
        cluster.close()


@pytest.fixture
def folder(cluster):
    folder = Path(tempfile.mkdtemp(dir=cluster.driver_files))
    yield folder
    for log in folder.glob("*/mimoagent.log"):
        print(log.read_text())  # shown if the test failed


@pytest.fixture
def label():
    label = f"test={uuid.uuid4()}"
    yield label
    if left := containers_with(label):
        subprocess.run(["docker", "rm", "--force", *left], capture_output=True)


def in_docker(image, label):
    return docker_block(image=image, run_args=[*RUN_ARGS, "--label", label])


def output_of(driver, expect=0):
    output = driver.communicate()[0]
    assert driver.returncode == expect, output
    assert "Traceback" not in output, output
    return output


def while_running(driver, condition):
    wait_until(lambda: driver.poll() is not None or condition(), 180)
    assert driver.poll() is None, driver.communicate()[0]


def actors(output):
    """The process, host and label of each that has started."""
    log = output / "mimoagent.log"
    return re.findall(r"Started actor \d+ \(process (\d+) on (\S+)\).* (\w+)\n", log.read_text())


def files_in(output):
    return {str(path.relative_to(output)) for path in output.rglob("*")}


def test_an_actor_and_then_a_node_die_and_each_rollout_still_has_one_right_result(
    cluster, folder, debian, label
):
    cluster.start_node("worker")
    output, waiting, is_open = folder / "out", set(), False

    async def script(request):
        number = int(re.findall(r"Solve t(\d+)", request.messages[1]["content"])[0])
        if request.turn == 1 and number > 0:
            waiting.add(id(request))
            try:
                while not is_open:
                    await asyncio.sleep(0.05)
            finally:
                waiting.remove(id(request))
        work = SOLVE if number % 3 else Call("bash", {"command": "echo 41 > answer"})
        return [Call("bash", {"command": f"echo {number} >> mine"}), work, "Done."][request.turn]

    def sandboxes(actor):
        return containers_with(f"mimoagent-run={actor[2]}")

    with cluster.model(script) as model:
        rows = [task(f"t{number}") for number in range(10)]
        flags = [*ON_RAY, *arguments(folder, config(model, in_docker(debian, label)), rows)]
        driver = cluster.python(*flags, "--num-actors", 2, "-w", 2, "--max-sandboxes", 2)
        while_running(driver, lambda: len(waiting) == 4 and (output / "results.jsonl").exists())
        assert {host for _, host, _ in actors(output)} == {"head", "worker"}

        first = next(actor for actor in actors(output) if actor[1] == "head")
        assert len(sandboxes(first)) == 2
        cluster.kill_process("head", first[0])
        while_running(driver, lambda: len(actors(output)) >= 3)
        while_running(driver, lambda: not sandboxes(first))
        while_running(driver, lambda: len(waiting) == 4)

        second = next(actor for actor in actors(output) if actor[1] == "worker")
        # A frozen container cannot see its owner die, so it is left to another actor.
        subprocess.run(["docker", "pause", sandboxes(second)[0]], check=True, capture_output=True)
        cluster.kill_node("worker")
        is_open = True
        said = output_of(driver)
        asked = len(model.requests)
        assert "(10 have a result already)" in output_of(cluster.python(*flags))
        assert len(model.requests) == asked

    saved = sorted((int(line["instance_id"][1:]), line["reward"]) for line in lines(output))
    assert saved == [(number, float(number % 3 > 0)) for number in range(10)]
    for number, reward in saved:
        trajectory = read_json(output / f"t{number}/traj.json")
        assert (trajectory["info"]["reward"], len(trajectory["trajs"]["main"]["messages"])) == (reward, 7)
        assert (
            f"@@ -0,0 +1 @@\n+{number}\n"
            in read_json(output / f"t{number}/reward_extra_info.json")["model_patch"]
        )
    losses = [int(count) for count in re.findall(r"warning: Lost actor .* with (\d) rollouts", said)]
    assert losses[0] == 2
    assert len(losses) >= 2
    assert sum(line["attempts"] - 1 for line in lines(output)) == sum(losses)
    assert "[10/10]" in said
    assert not containers_with(label)


def test_the_originals_command_gives_the_same_files_with_no_shared_directory(cluster, folder, debian, label):
    script = [Call("bash", {"command": f"echo 42 > answer; {HARBOR_FIX}; printenv WORD"})]
    hello = harbor_task(folder, files={"tests/real.txt": "hello\n"})
    (hello / "tests/link.txt").symlink_to(hello / "tests/real.txt")
    (hello / "tests/test.sh").write_text(
        "#!/bin/sh\ncmp hello.txt /tests/link.txt && echo 1 > /logs/verifier/reward.txt\n"
    )
    rows = [task("a/b"), {"instance_id": "hello", "task_dir": str(hello)}]
    environment = {**in_docker(debian, label), "forward_env": ["WORD"]}
    before = set(cluster.node_files.glob("mimoagent-*"))
    with cluster.model(script, api_key=KEY) as model:
        settings = config(model, environment)
        del settings["model"]["api_key"]
        batch = ["-m", "mimoagent.run.extra.ray_batch", "--log-interval", 0.5, "--no-retry", "Timeout"]
        flags = arguments(folder, settings, rows)
        said = output_of(cluster.python(*batch, *flags, OPENAI_API_KEY=KEY, WORD=f"forwarded {KEY}"))
    with ScriptedModel(script) as model:
        here = run_rollouts(config(model, environment), rows, output=folder / "here", workers=2)

    output = folder / "out"
    assert files_in(output) == files_in(folder / "here")
    assert sorted((r["unit_id"], r["reward"], r["directory"], r["task_digest"]) for r in lines(output)) == [
        (result.unit_id, 1, result.directory, result.task_digest) for result in here
    ]
    assert (output / "hello/traj.json").samefile(output / "hello/hello.traj.json")
    assert "forwarded ***" in (output / "hello/traj.json").read_text()
    assert not [path for path in output.rglob("*") if path.is_file() and KEY in path.read_text()]
    assert re.search(r"^0/2 done \| 2 running", said, re.M)
    assert f"Tokens: {sum(line['tokens']['total_tokens'] for line in lines(output)):,}" in said

    again = [*arguments(folder, settings, rows[:1], "again"), "--recalc-input", output]
    output_of(cluster.python(*ON_RAY, *again))
    assert [(r["exit_status"], r["reward"]) for r in lines(folder / "again")] == [("Recalculated - Pass", 1)]
    assert "(1 have a result already)" in output_of(cluster.python(*ON_RAY, *again))
    assert set(cluster.node_files.glob("mimoagent-*")) <= before


def test_an_interrupted_run_ends_only_when_its_sandboxes_are_gone(cluster, folder, debian, label):
    with cluster.model([Call("bash", {"command": "sleep 600"})]) as model:
        flags = arguments(folder, config(model, in_docker(debian, label)), map(task, "abc"))
        driver = cluster.python(*ON_RAY, *flags, "--num-actors", 1, "-w", 2)
        while_running(driver, lambda: len(model.requests) == 2)
        os.kill(child_of(driver), signal.SIGTERM)
        said = output_of(driver, 130)
    assert not containers_with(label)
    assert "Running 3 rollouts\nStopping: removing sandboxes" in said
    assert "0 of 3 rollouts done" in said


def test_the_limit_on_model_calls_covers_all_actors_and_stops_the_run(cluster, folder):
    async def script(request):
        await asyncio.sleep(3)  # several of the actors' reports
        return Call("bash", {"command": "true"})

    with cluster.model(script) as model:
        flags = [*arguments(folder, config(model), map(task, "ab")), "--num-actors", 2]
        said = output_of(cluster.python(*ON_RAY, *flags, MIMOAGENT_GLOBAL_CALL_LIMIT="3"), 1)
    assert re.search(r"error: actor \d \(process \d+ on head\): the run has made the 3 model calls", said)
    assert len(model.requests) in (3, 4)  # each actor may make the last


def test_a_budget_covers_all_actors(cluster, folder):
    with cluster.model([Turn("Done.", usage=Usage(input_tokens=100))]) as model:
        flags = [*arguments(folder, config(model), map(task, "abcdefghij")), "--num-actors", 2]
        said = output_of(cluster.python(*ON_RAY, *flags, "--max-tokens", 300), 1)
    assert len(model.requests) == len(lines(folder / "out")) in (3, 4)  # The other actor may have begun one.
    assert f"Tokens: {100 * len(model.requests)}\n" in said
    assert "Stopped at --max-tokens 300" in said


LIBRARY_USER = """
import json, os, sys
import mimoagent

class Deadly(mimoagent.Agent):
    async def run(self, task):
        if task == "Solve deadly.":
            os._exit(1)
        await self.context.environment.execute("echo 42 > answer")
        return mimoagent.AgentResult()

config, rows = json.loads(sys.argv[1])
config["agent"] = {"type": Deadly}
for r in mimoagent.run_rollouts(config, rows, ray_address="local", num_actors=1):
    print("result", json.dumps([r.reward, r.error_cause, r.attempts, r.trajs is not None]))
"""


def test_a_rollout_that_kills_its_actors_is_given_up_on_a_private_instance(cluster):
    with cluster.model([]) as model:
        given = json.dumps([config(model), [task("deadly"), task("harmless")]])
        said = output_of(cluster.python("-c", LIBRARY_USER, given, RAY_TMPDIR=str(cluster.root / "own")))
    results = [json.loads(found) for found in re.findall(r"^result (.*)", said, re.M)]
    assert results == [[None, "actor_lost", 3, True], [1, None, 1, True]]


def test_a_head_that_does_not_answer_is_named(cluster, folder):
    with cluster.model([]) as model:
        flags = arguments(folder, config(model), [task()])
    said = output_of(cluster.python("-m", "mimoagent", *flags, "--ray-address", f"127.0.0.1:{model.port}"), 1)
    assert f"error: cannot connect to Ray at 127.0.0.1:{model.port}" in said


def test_the_actors_and_their_sandboxes_end_with_a_killed_driver(cluster, folder, debian, label):
    before = set(cluster.node_files.glob("mimoagent-*"))
    with cluster.model([Call("bash", {"command": "sleep 600"})]) as model:
        flags = arguments(folder, config(model, in_docker(debian, label)), [task()])
        driver = cluster.python(*ON_RAY, *flags)
        while_running(driver, lambda: model.requests)
        assert containers_with(label)
        os.kill(child_of(driver), signal.SIGKILL)
        driver.communicate()
        wait_until(lambda: not containers_with(label))
        wait_until(lambda: set(cluster.node_files.glob("mimoagent-*")) <= before, 30)


CONNECTED_USER = """
import json, sys
import mimoagent, ray

ray.init("auto")
sys.path.append(sys.argv[1])
try:
    mimoagent.run_rollouts(*json.loads(sys.argv[2]), ray_address="local")
except mimoagent.InputError as error:
    print(error)
print("Still connected:", ray.is_initialized())
"""


def test_a_plugin_that_a_node_lacks_is_named_over_the_callers_own_connection(cluster, folder):
    (folder / "only_here.py").write_text("from mimoagent.agents.default import DefaultAgent as Mine")
    with cluster.model([]) as model:
        given = json.dumps([config(model, type="only_here.Mine"), [task()]])
        said = output_of(cluster.python("-c", CONNECTED_USER, folder, given))
    assert re.search(r"actor 0 \(process \d+ on head\): .*cannot import only_here.Mine", said), said
    assert "Still connected: True" in said


REWARDS_USER = """
import json, os, sys
import mimoagent

config, rows, output, repaired = json.loads(sys.argv[1])

def brevity(rollout):
    if rollout.instance_id == "b" and not os.path.exists(repaired):
        raise RuntimeError("the grader is broken")
    return 1 / len(rollout.response)

@mimoagent.group_reward
def shortest(rollouts):
    least = min(len(each.response) for each in rollouts)
    return [float(len(each.response) == least) for each in rollouts]

config["rewards"] = ["task", brevity, shortest]
for _ in range(2):
    results = mimoagent.run_rollouts(
        config, rows, output=output, num_rollouts=2, workers=2, retries=0, ray_address="auto", num_actors=1
    )
    print("results", json.dumps([[r.instance_id, r.error_cause, r.reward] for r in results]))
    open(repaired, "w").close()
"""


def test_python_rewards_and_group_rewards_run_on_actors_and_a_resume_only_grades_again(cluster, folder):
    endings = {name: iter(["ok", "okay"]) for name in "ab"}

    def script(request):
        name = re.findall(r"Solve (\w)", request.messages[1]["content"])[0]
        return next(endings[name]) if request.turn else SOLVE

    with cluster.model(script) as model:
        given = [config(model), [task("a"), task("b")], str(folder / "out"), str(cluster.root / "repaired")]
        said = output_of(cluster.python("-c", REWARDS_USER, json.dumps(given)))
    first, second = (sorted(json.loads(found)) for found in re.findall(r"^results (.*)", said, re.M))
    assert first == [["a", None, 1.25], ["a", None, 2.5], *[["b", "grader_crashed", None]] * 2]
    assert second == [[name, None, reward] for name in "ab" for reward in (1.25, 2.5)]
    assert len(model.requests) == 8
    assert len(lines(folder / "out")) == 4


def test_a_pool_on_ray_does_all_that_one_in_a_process_does(cluster, folder, debian, label):
    """The script holds the checks, since only a process in the namespace may connect to Ray."""
    script = ROOT / "tests/runner/ray/pool_user.py"
    given = json.dumps([in_docker(debian, label), str(folder / "out"), str(cluster.root / "has-died"), label])
    said = output_of(cluster.python(script, given, DOCKER_HOST=os.environ.get("DOCKER_HOST", "")))
    assert said.endswith("All held.\n"), said
    saved = lines(folder / "out")
    assert all((folder / "out" / line["directory"] / "traj.json").exists() for line in saved)
    assert [line["metadata"] for line in saved if line["instance_id"] == "held"] == [{"step": 3}] * 2
    assert not list(folder.glob("out/cancelled/*"))
    assert not containers_with(label)
