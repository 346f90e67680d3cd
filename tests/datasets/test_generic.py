import pytest
from pydantic import ValidationError

from mimoagent.datasets.generic import Generic
from mimoagent.errors import InconclusiveError, InfraError
from mimoagent.worktree.patches import touched_paths
from tests.support.grading import finish, make, rollout, sandbox, shell, started, unified

ROW = {
    "files": {
        "src/answer é.txt": "wrong\n",
        "answer": "wrong\n",
        ".gitignore": "answer\n",
        "-n": "$(x) `y`\r\n",
    },
    "test_files": {"tests/deep/run.sh": "#!/bin/sh\ngrep right answer\n"},
    "test_command": "tests/deep/run.sh",
    "patch": unified("answer", "wrong\n", "right\n"),
}
ORIGIN = """
git init -q .; echo bug >a; git add a; git commit -qm base; git tag base
echo fixed >a; git commit -qam fix
"""


@pytest.mark.parametrize("backend", ["local", "debian", "busybox"])
async def test_files_are_the_baseline_and_tests_come_only_at_grading(backend):
    dataset = make(ROW)
    async with started(backend, dataset) as environment:
        assert backend == "local" or environment.cwd == "/testbed"
        assert await environment.read_file("-n") == b"$(x) `y`\r\n"
        await shell(environment, "test ! -e tests")
        if backend != "busybox":
            assert (
                await shell(environment, "git status --short --ignored; git log --format=%s") == "Baseline\n"
            )
        assert (await finish(dataset, environment)).reward == 0
        await shell(environment, "rm -r tests")
        await dataset.apply_reference(environment)
        assert ("+right\n" in await dataset.take_patch(environment)) == (backend != "busybox")
        grade = await finish(dataset, environment)
        assert (grade.reward, grade.output, grade.extra["resolved"]) == (1, "right\n", True)
        assert not dataset.flags
        await dataset.apply_patch(environment, unified("answer", "other\n", "x\n"))
        assert dataset.flags == {"patch_rejected"}


@pytest.mark.parametrize("backend", ["local", "busybox"])
@pytest.mark.parametrize(
    "trap",
    [
        "mkdir -p tests/deep; ln -s ../../mine/run.sh tests/deep",
        "mkdir tests; ln -s ../mine tests/deep",
        ": >tests",
    ],
)
async def test_test_files_replace_what_is_in_their_way(backend, trap):
    dataset = make(ROW)
    async with started(backend, dataset) as environment:
        await shell(environment, f"echo right >answer; mkdir mine; echo mine >mine/run.sh; {trap}")
        assert (await finish(dataset, environment)).output == "right\n"
        assert await environment.read_file("mine/run.sh") == b"mine\n"


async def test_tests_that_hang_are_inconclusive():
    with pytest.raises(InconclusiveError) as raised:
        await rollout("local", make({"test_command": "sleep 60", "verifier_timeout_sec": "0.2"}), ":")
    assert raised.value.cause == "verifier_timeout"


async def test_a_deleted_working_directory_is_inconclusive():
    with pytest.raises(InconclusiveError):
        await rollout("debian", make(ROW), "rm -rf /testbed")


def test_nothing_to_grade_by():
    assert not make({"test_command": " ", "files": None, "base_commit": ""}).has_verifier
    assert not make({}).sandbox().scratch
    assert make(ROW).sandbox().scratch


@pytest.mark.parametrize(
    "row",
    [
        *({"files": {path: ""}} for path in ("/etc/x", "../x", "a/../../x", "", ".", ".git/hooks/x", "a\0")),
        {"files": {"a": "", "a/b": ""}},
        {"files": {"a": "", "./a": ""}},
        {"files": {"a": "\ud800"}},
        {"test_files": {"../x": ""}, "test_command": "true"},
        {"test_files": {"x": ""}},
        {"base_commit": "--upload-pack=x"},
        {"verifier_timeout_sec": 0},
    ],
)
def test_a_bad_row_is_refused(row):
    with pytest.raises(ValidationError):
        make(row)


async def test_a_clone_is_reset_and_stripped():
    async with sandbox("local") as origin:
        base, fix = (await shell(origin, f"{ORIGIN}git rev-parse base HEAD")).split()
        dataset = make({"git_url": origin.cwd, "base_commit": base})
        async with started("local", dataset) as environment:
            assert await shell(environment, f"cat a; ! git cat-file -e {fix}") == "bug\n"
        await shell(origin, f"git fsck --no-progress; git cat-file -e {fix}")


async def test_a_missing_commit_is_fetched_and_untracked_files_stay():
    image = f"mkdir /origin; cd /origin; {ORIGIN} git clone -q . /testbed; echo new >a; git commit -qam new"
    dataset = make({"base_commit": "later"})
    async with started("debian", dataset, f"{image}; git tag later; touch /testbed/built") as environment:
        assert await shell(environment, "cat a built") == "new\n"


@pytest.mark.parametrize(
    ("row", "cause"),
    [({"git_url": "missing"}, "git_clone_failed"), ({"base_commit": "abc"}, "git_reset_failed")],
)
async def test_a_failed_set_up_is_infrastructure(row, cause):
    with pytest.raises(InfraError) as raised:
        await rollout("local", make(row), ":")
    assert raised.value.cause == cause


async def test_the_image_s_grading_leftovers_are_deleted_in_a_sandbox_only():
    leftovers = "/tests /logs /tmp/patch.diff .build_env"
    async with started("busybox", make({}), f"mkdir {leftovers}") as environment:
        assert await shell(environment, f"ls -d {leftovers} 2>&- || :") == ""
    async with started("local", make({}), "mkdir .build_env") as environment:
        await shell(environment, "test -d .build_env")


@pytest.mark.parametrize(
    "row",
    [
        {"files": {"mine": ""}},
        {"base_commit": "base"},
        {"git_url": "."},
        {"test_files": {"mine": ""}, "test_command": "true"},
        {"test_files": {"mine/x": ""}, "test_command": "true"},
    ],
)
async def test_a_user_s_own_files_are_never_overwritten(tmp_path, row):
    (tmp_path / "mine").write_text("mine")
    with pytest.raises(InfraError, match="which is yours"):
        await rollout("local", make(row), ":", cwd=str(tmp_path))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


async def test_tests_are_taken_out_of_a_user_s_own_directory_again(tmp_path):
    row = {"test_files": {"check": "test -e done"}, "test_command": "sh check"}
    assert (await rollout("local", make(row), "touch done", cwd=str(tmp_path))).reward == 1
    assert [path.name for path in tmp_path.iterdir()] == ["done"]


@pytest.mark.parametrize("files", [{}, {"seed": "made"}])
async def test_what_setup_command_makes_and_starts_is_there_and_not_in_the_patch(files):
    command = "cat seed >built; sleep 600 & echo $! >pid"
    dataset = make({"files": files, "setup_command": command, "test_command": "kill -0 $(cat pid)"})
    async with started("local", dataset) as environment:
        environment.keep_processes()
        assert await shell(environment, "cat built; echo 1 >mine") == files.get("seed", "")
        assert touched_paths(await dataset.take_patch(environment)) == ["mine"]
        assert (await finish(dataset, environment)).reward == 1


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"setup_command": "echo no compiler; exit 3"}, "exited with 3: no compiler"),
        ({"setup_command": "sleep 60", "setup_timeout_sec": 0.2}, "did not end in 0.2 s"),
    ],
)
async def test_a_setup_command_that_fails_is_infrastructure(row, message):
    with pytest.raises(InfraError, match=message) as raised:
        await rollout("local", make(row), ":")
    assert raised.value.cause == "setup_command_failed"


def test_only_a_bare_question_needs_no_sandbox():
    assert not make({"problem_statement": "2 + 2?", "answer": "4"}).needs_sandbox
    for name in ("docker_image", "cwd", "git_url", "base_commit", "setup_command", "test_command"):
        assert make({name: "x"}).needs_sandbox
    assert make({"files": {"x": ""}}).needs_sandbox


async def test_what_a_subclass_adds_to_the_row_s_files_is_in_the_baseline():
    class WithNotes(Generic):
        async def prepare(self, environment):
            await super().prepare(environment)
            await environment.write_file("notes", b"ours")

    dataset = make(ROW, WithNotes)
    async with started("local", dataset) as environment:
        assert await dataset.take_patch(environment) == ""


@pytest.mark.parametrize("row", [ROW, {**ROW, "setup_command": "touch made"}])
async def test_a_second_set_up_notes_its_own_sandbox(row):
    dataset = make(row)
    for _ in range(2):
        async with started("local", dataset) as environment:
            assert await dataset.take_patch(environment) == ""
