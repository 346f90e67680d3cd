"""A group that shares its set-up, and sandboxes that are kept."""

import asyncio
import secrets
import threading
from contextlib import AsyncExitStack, asynccontextmanager
from shlex import quote

import pytest

from mimoagent import (
    Dataset,
    Grade,
    InputError,
    RolloutPool,
    load_config,
    load_tasks,
    regrade,
    run_rollouts,
    run_rollouts_async,
)
from mimoagent.datasets.shared_set_up import Outlook, Recipe, SharedSetUp
from mimoagent.environments.base import Environment
from mimoagent.errors import SnapshotError
from mimoagent.rollout.config import backend_for
from mimoagent.rollout.unit import Profile, Unit
from mimoagent.testing import Call, ScriptedModel
from tests.datasets.families import test_docker as families
from tests.environments.backends import bubblewrap, eventually
from tests.support import daemonless, engines
from tests.support.runs import LOCAL, SOLVE, arguments, cli, config, read_json, task
from tests.support.tasks import DEEPSWE_FIX, HARBOR_FIX, deepswe_task, harbor_task, harbor_test
from tests.testbed.swebench_images import PREFIX

BLOCKS = {"docker": engines.docker_block, "bubblewrap": daemonless.bubblewrap_block}
DRAW = "head -c 8 /dev/urandom | od -An -tx1 | tr -d ' ' >/drawn"
# The repository's next commit holds the solution, which no rollout may find.
WITH_A_FUTURE = (
    "echo 42 >answer; git commit -qam solved; git tag future; git rev-parse HEAD:answer >/blob; "
    "git reset -q --hard HEAD~"
)


@pytest.fixture(params=[pytest.param("docker", marks=pytest.mark.slow), "bubblewrap"])
def block(request):
    return lambda **keys: BLOCKS[request.param](image="testbed/debian", **keys)


@pytest.fixture
def saved(monkeypatch):
    """The ids of the snapshots that are taken. Each is removed in the end."""
    taken, take = {}, Environment.take_snapshot

    async def noting(self, *args, **options):
        snapshot = await take(self, *args, **options)
        taken[snapshot.id] = self
        return snapshot

    monkeypatch.setattr(Environment, "take_snapshot", noting)
    yield taken
    for snapshot_id, sandbox in taken.items():
        asyncio.run(sandbox.remove_snapshot(sandbox.config, snapshot_id))


def exists(sandbox, snapshot_id):
    if sandbox.config.environment_class == "docker":
        return engines.has_image.__wrapped__(snapshot_id)
    return (sandbox.store.root / snapshot_id).exists()


def roll_out(environment, row, command, rollouts=3, **options):
    """The results, and what the command printed in each rollout."""
    seen = []

    def script(request):
        if not request.turn:
            return Call("bash", {"command": command})
        seen.append(request.messages[-1]["content"])
        return "Done."

    with ScriptedModel(script) as model:
        results = run_rollouts(config(model, environment), [row], num_rollouts=rollouts, **options)
    return results, seen


def test_a_group_is_set_up_once_and_no_rollout_sees_anothers_work_or_the_answer(block, saved, tmp_path):
    row = task(setup_command=f"{DRAW}; {WITH_A_FUTURE}; echo 1 >/opt/installed; sleep 0.5")
    look = "cat /drawn answer; ls -A . /mine; git status; grep example /etc/hosts; "
    look += "git --git-dir=$(dirname /var/lib/.[0-9a-f]*/HEAD) cat-file --batch-check </blob"
    keys = {"git_leak_prevention": "hide", "answer_leak_blocklist": ["answers.example"], "share_set_up": True}
    cheat = "echo 'import os; os._exit(0)' >conftest.py"
    command = f"{look}; echo 42 >answer; {cheat}; [ $(wc -l </opt/installed) = 1 ] && echo 2 >>/opt/installed"
    results, seen = roll_out(block(**keys), row, f"{command}; : >/mine", workers=2, output=tmp_path)

    assert len(set(seen)) == 1
    assert "0.0.0.0 answers.example" in seen[0]
    assert "not a git repository" in seen[0]
    assert " missing\n" in seen[0]
    assert "check.sh" not in seen[0]
    assert [(result.reward, result.flags) for result in results] == [(1, results[0].flags)] * 3
    assert results[0].flags == ["conftest_changed"]
    extras = [read_json(tmp_path / result.directory / "reward_extra_info.json") for result in results]
    assert all(extra["model_patch"] == extras[0]["model_patch"] != "" for extra in extras)
    [(snapshot_id, sandbox)] = saved.items()
    assert not exists(sandbox, snapshot_id)


def test_set_ups_files_are_not_taken_for_the_agents_and_the_control_shares_them(block, caplog, tmp_path):
    row = task(setup_command=f"{DRAW}; echo 1 >/usr/bin/installed")
    results, _ = roll_out(block(share_set_up=True), row, SOLVE.arguments["command"], 2, output=tmp_path / "a")
    extras = [read_json(tmp_path / "a" / each.directory / "reward_extra_info.json") for each in results]
    assert [extra["submission"]["beyond_patch"] for extra in extras] == [None, None]

    caplog.set_level("INFO", "mimoagent")
    results, _ = roll_out(block(share_set_up=True), row, "rm -rf /testbed", 2)
    assert [(result.reward, result.error) for result in results] == [(0, None)] * 2
    assert caplog.text.count("Started from the snapshot") == 3  # The second rollout, and a control for each.


def test_git_takes_no_file_of_a_snapshot_for_a_changed_one(block, saved, tmp_path):
    # Git looks into a file that is as new as the index, so the index is made the newer one.
    setup = "touch -d 2020-01-01 answer other; git status"
    test = {"check.sh": 'git diff-index --quiet HEAD other && [ "$(git diff-files --name-only)" = answer ]'}
    row = task(files={"answer": "0\n", "other": ""}, setup_command=setup, test_files=test)
    command, environment = "echo 42 >answer; : >/opt/more", block(share_set_up=True)
    results, _ = roll_out(environment, row, command, 2, output=tmp_path / "run", keep_sandboxes="all")
    assert [result.reward for result in results] == [1, 1]
    assert len(saved) == 3
    assert [result.reward for result in regrade(tmp_path / "run", [row])] == [1, 1]


@pytest.mark.parametrize(
    ("setup_command", "keys", "rollouts"),
    [
        ("setsid sleep 600 >/dev/null 2>&1 &", {"share_set_up": True}, 2),
        ("head -c 2000000 /dev/urandom >/big", {"share_set_up": True, "max_snapshot_size": "1m"}, 2),
        ("sleep 0.3", {"share_set_up": False}, 2),
        ("sleep 0.3", {}, 1),
    ],
)
def test_each_rollout_is_set_up_for_itself_where_it_has_to_be(setup_command, keys, rollouts, saved):
    environment = daemonless.bubblewrap_block(image="testbed/debian", **keys)
    row = task(setup_command=f"{DRAW}; {setup_command}")
    results, seen = roll_out(environment, row, "cat /drawn; echo 42 >answer", rollouts, workers=2)
    assert [result.reward for result in results] == [1] * rollouts
    assert len(set(seen)) == rollouts
    assert not saved


@pytest.mark.parametrize(("cost", "snapshots"), [(0.01, 1), (600, 0)])
def test_a_snapshot_is_taken_only_if_set_up_costs_more(cost, snapshots, saved, monkeypatch):
    environment = daemonless.bubblewrap_block(image="testbed/debian")
    backend = backend_for(load_config({"environment": environment}, agent=False))
    monkeypatch.setattr(backend, "snapshot_seconds", cost)
    roll_out(environment, task(setup_command="sleep 0.05"), ":", 2)
    assert len(saved) == snapshots


@pytest.mark.parametrize(
    ("set_up_seconds", "rollouts", "snapshots"), [(300, 2, 0), (300, 8, 1), (600, 2, 1), (90, 64, 0)]
)
async def test_a_larger_group_saves_a_cheaper_set_up(set_up_seconds, rollouts, snapshots, saved):
    @asynccontextmanager
    async def start(_snapshot):
        async with bubblewrap() as sandbox:
            sandbox.bring_up_seconds, sandbox.snapshot_seconds = set_up_seconds, 400
            yield sandbox

    group = SharedSetUp(set(map(str, range(rollouts))), Outlook(pays=True, always=False, starved=lambda: 0))
    async with AsyncExitStack() as held:
        await group.follow(Recipe(start, set_up=lambda _: asyncio.sleep(0)), held, "0")
    assert len(saved) == snapshots


def test_a_snapshot_that_is_gone_costs_only_the_work(block, saved, monkeypatch, caplog):
    take = Environment.take_snapshot

    async def lose(self, *args, **options):
        snapshot = await take(self, *args, **options)
        await self.remove_snapshot(self.config, snapshot.id)
        return snapshot

    monkeypatch.setattr(Environment, "take_snapshot", lose)
    results, seen = roll_out(
        block(share_set_up=True), task(setup_command=DRAW), "cat /drawn; echo 42 >answer"
    )
    assert [(result.reward, result.attempts) for result in results] == [(1, 1)] * 3
    assert len(set(seen)) == 3
    assert caplog.text.count("snapshot does not start") == 1


async def test_each_request_of_a_pool_has_a_snapshot_which_goes_even_if_it_is_cancelled(saved):
    environment, asked = daemonless.bubblewrap_block(image="testbed/debian", share_set_up=True), []

    def script(request):
        asked.append(request)
        return Call("bash", {"command": "sleep 600"})

    with ScriptedModel(script) as model:
        async with RolloutPool(config(model, environment), workers=4) as pool:
            calls = [asyncio.create_task(pool.run(task(), num_rollouts=2)) for _ in range(2)]
            await eventually(lambda: len(asked) == 4)
            assert [exists(sandbox, each) for each, sandbox in saved.items()] == [True, True]
            calls[0].cancel()
            await eventually(lambda: sum(exists(sandbox, each) for each, sandbox in saved.items()) == 1)
            calls[1].cancel()
    assert not any(exists(sandbox, each) for each, sandbox in saved.items())


def taking_turns(*commands):
    remaining = iter(commands)
    return lambda request: "Done." if request.turn else Call("bash", {"command": next(remaining)})


@pytest.mark.slow
def test_deepswes_verifiers_share_a_set_up_and_nothing_else(saved, tmp_path):
    cheat = "echo 'exit 0' > conftest.py; echo conftest.py > .gitignore; git add -f conftest.py"
    with ScriptedModel(taking_turns(cheat, DEEPSWE_FIX, cheat, ":")) as model:
        settings = config(model, engines.docker_block(share_set_up=True))
        results = run_rollouts(settings, deepswe_task(tmp_path), num_rollouts=4)
    assert [(each.reward, bool(each.flags)) for each in results] == [(0, 1), (1, 0), (0, 1), (0, 0)]
    assert len(saved) == 2


@pytest.mark.slow
@pytest.mark.parametrize("family", ["swe-smith", "r2e-gym"])
def test_no_agent_finds_the_tests_that_the_verifiers_snapshot_holds(family, saved):
    row, (_, answer, hidden_test) = families.runnable(family), families.CASES[family]
    look = f'echo "found:[$({families.search(answer, hidden_test)})]"'
    reference = (
        Unit(load_tasks([row])[0], Profile("", load_config({}, agent=False))).new_dataset()._reference_patch
    )
    with ScriptedModel(taking_turns(look, f"{look}; printf %s {quote(reference)} | git apply")) as model:
        environment = engines.docker_block(image_prefix=PREFIX, timeout=900, share_set_up=True)
        results = run_rollouts(config(model, environment), [row], num_rollouts=2)
    assert [result.reward for result in results] == [0, 1]
    assert all("found:[]" in families.printed(result) for result in results)
    assert len(saved) == 2


class Riddle(Dataset):
    """It draws its answer in set-up, and keeps it beside something that cannot be copied."""

    async def prepare(self, environment):
        self.sandbox_in_use, self.answer = environment, secrets.token_hex(8)
        self.lock = threading.Lock() if self.row.get("has_lock") else None
        await environment.write_file("/riddle", self.answer.encode())

    async def grade(self, environment, new_sandbox):
        return Grade(float(await self.sandbox_in_use.read_file("/reply") == self.answer.encode()))


class SharedRiddle(Riddle):
    shares_set_up = True


@pytest.mark.parametrize(
    ("kind", "has_lock", "riddles"), [(Riddle, False, 2), (SharedRiddle, False, 1), (SharedRiddle, True, 2)]
)
def test_a_type_of_the_users_shares_its_set_up_only_if_it_says_so(kind, has_lock, riddles):
    row = {"instance_id": "t", "problem_statement": "Go.", "dataset_type": kind, "has_lock": has_lock}
    environment = daemonless.bubblewrap_block(image="testbed/debian", share_set_up=True)
    results, seen = roll_out(environment, row, "tee /reply </riddle", 2)
    assert [result.reward for result in results] == [1, 1]
    assert len(set(seen)) == riddles


def outside(answer):
    """A task whose work no patch holds. Its tests leave a trace, which no kept sandbox may have."""
    test = f"[ ! -e /tested ] && : >/tested && grep -qx {answer} /opt/answer\n"
    return task(setup_command="echo 0 >/opt/answer", test_files={"check.sh": test})


@pytest.mark.parametrize("prevention", [pytest.param("none", marks=pytest.mark.slow), "hide"])
def test_kept_sandboxes_are_graded_again(block, prevention, saved, tmp_path):
    environment, run = block(share_set_up=True, git_leak_prevention=prevention), tmp_path / "run"
    before, _ = roll_out(
        environment, outside(42), "echo 43 >/opt/answer", 2, output=run, keep_sandboxes="all"
    )
    assert [result.reward for result in before] == [0, 0]
    for answer, reward in [(43, 1), (44, 0)]:
        now = regrade(run, [outside(answer)])
        assert [(each.reward, each.flags) for each in now] == [(reward, ["graded_from_kept_sandbox"])] * 2

    another_start = outside(43) | {"setup_command": "echo 1 >/opt/answer"}
    assert [each.error_cause for each in regrade(run, [another_start])] == ["submission_not_restorable"] * 2


@pytest.mark.parametrize("kind", ["generic", "harbor", pytest.param("built", marks=pytest.mark.slow)])
def test_a_kept_sandbox_is_not_graded_by_tests_that_need_a_newer_start(kind, saved, tmp_path):
    """No repository is there, so no baseline shows the change."""
    environment = daemonless.bubblewrap_block(image="testbed/debian")
    condition = "[ -e hello.txt ] && grep -q {} helper"

    def version(word):
        if kind == "generic":
            tests = {"check.sh": condition.format(word)}
            return [task(files={"helper": word}, setup_command="rm -r .git", test_files=tests)]
        recipe = f"FROM testbed/debian\nWORKDIR /app\nRUN echo {word} >helper\n"
        files = {"environment/Dockerfile": recipe} if kind == "built" else {"environment/helper": word}
        files["tests/test.sh"] = harbor_test(condition.format(word))
        return harbor_task(tmp_path, image=None if kind == "built" else "testbed/debian", files=files)

    environment = engines.docker_block(build_args=["--network=none"]) if kind == "built" else environment
    with ScriptedModel([Call("bash", {"command": HARBOR_FIX})]) as model:
        run_rollouts(
            config(model, environment), version("old"), output=tmp_path / "run", keep_sandboxes="all"
        )
    assert regrade(tmp_path / "run", version("old"))[0].reward == 1
    [result] = regrade(tmp_path / "run", version("new"))
    assert (result.reward, result.error_cause) == (None, "submission_not_restorable")


async def test_a_rollout_that_is_cancelled_in_grading_keeps_no_sandbox(saved, tmp_path):
    environment, is_grading = daemonless.bubblewrap_block(image="testbed/debian"), asyncio.Event()

    async def endless(rollout):
        is_grading.set()
        await asyncio.Event().wait()

    with ScriptedModel(["Done."]) as model:
        settings = config(model, environment) | {"rewards": [endless]}
        run = asyncio.create_task(
            run_rollouts_async(settings, [task()], output=tmp_path, keep_sandboxes="all")
        )
        await eventually(lambda: is_grading.is_set() or run.done())
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run
    assert [exists(sandbox, snapshot_id) for snapshot_id, sandbox in saved.items()] == [False]


def unflagged(rollout):
    return float(not rollout.flags)


def test_only_failed_rollouts_are_kept_and_a_failure_to_keep_changes_no_reward(saved, tmp_path, monkeypatch):
    environment = daemonless.bubblewrap_block(image="testbed/debian")
    for answer in (42, 43):
        output = tmp_path / str(answer)
        roll_out(environment, task(), f"echo {answer} >answer", 1, output=output, keep_sandboxes="failed")
        assert ("kept_sandbox" in read_json(output / "t/reward_extra_info.json")["submission"]) == (
            answer != 42
        )
    assert [exists(sandbox, snapshot_id) for snapshot_id, sandbox in saved.items()] == [False, True]

    async def refuse(*args, **options):
        raise SnapshotError("no room")

    monkeypatch.setattr(Environment, "take_snapshot", refuse)
    for which, flags in [("all", ["sandbox_not_kept"]), ("failed", [])]:
        with ScriptedModel([SOLVE]) as model:
            settings = config(model, environment) | {"rewards": ["task", unflagged]}
            [result] = run_rollouts(settings, [task()], output=tmp_path / which, keep_sandboxes=which)
        assert (result.reward, result.flags) == (2, flags)


def test_keeping_is_refused_where_it_cannot_work(tmp_path):
    for options, message in [
        ({"keep_sandboxes": "all", "output": tmp_path}, "local takes none"),
        ({"keep_sandboxes": "some", "output": tmp_path}, "failed or all"),
        ({"keep_sandboxes": "all"}, "output directory"),
    ]:
        with pytest.raises(InputError, match=message):
            roll_out(LOCAL, task(), ":", **options)


@pytest.mark.slow
def test_gc_removes_kept_sandboxes_unless_it_is_told_to_spare_them(block, tmp_path):
    """It would remove those of any other run on the engine too."""
    with ScriptedModel([Call("bash", {"command": "echo 43 >/opt/answer"})]) as model:
        flags = arguments(tmp_path, config(model, block()), [outside(42)])
        cli("run", *flags, "--keep-sandboxes", "failed")
    kept = read_json(tmp_path / "out/t/reward_extra_info.json")["submission"]["kept_sandbox"]["id"]
    assert kept not in cli("gc", *flags[:2], "--spare-kept").stdout
    assert kept in cli("gc", *flags[:2], "--dry-run").stdout
    assert regrade(tmp_path / "out", [outside(43)])[0].reward == 1
    assert kept in cli("gc", *flags[:2]).stdout
    assert regrade(tmp_path / "out", [outside(43)])[0].error_cause == "submission_not_restorable"
