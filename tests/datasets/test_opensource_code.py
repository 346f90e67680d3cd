import pytest
from pydantic import ValidationError

from mimoagent.datasets.opensource_code import OpenSourceCode
from mimoagent.errors import InconclusiveError, InfraError
from tests.support.grading import finish, make, rollout, shell, started, unified

IMAGE = (
    "mkdir tests; echo 'value = 1' >code_.py; echo 'import code_' | tee tests/test_old.py tests/test_a.py\n"
)
RENAME = (
    "diff --git a/tests/test_a.py b/tests/test_b.py\nrename from tests/test_a.py\nrename to tests/test_b.py\n"
)
TEST = "import code_\ndef test(): assert code_.value == 2\n"
ROW = {
    "cwd": "/repo",
    "test_patch": unified("tests/test_old.py", "import code_\n", TEST)
    + unified("tests/test_new.py", "", TEST)
    + RENAME,
    "test_command": "python3 -m pytest -q tests",
    "verifier_timeout_sec": 120,
}
PASSING = (
    "echo 'def test(): pass' | tee tests/test_old.py tests/test_new.py tests/test_a.py tests/test_b.py\n"
)


async def test_a_solution_passes_whatever_it_did_to_the_tests():
    dataset = make(ROW, OpenSourceCode)
    async with started("debian", dataset, IMAGE) as environment:
        await shell(environment, f"{PASSING}echo 'value = 2' >code_.py; git commit -qam mine")
        grade = await finish(dataset, environment)
        assert (grade.reward, dataset.flags) == (1, set())
        assert "2 passed" in grade.output
        assert grade.extra.pop("test_duration") > 0
        assert grade.extra == {
            "verifier_returncode": 0,
            "resolved": True,
            "test_command": ROW["test_command"],
        }
        assert await dataset.repository.changed_paths() == ["code_.py"]


@pytest.mark.parametrize(("protect", "reward"), [(True, 0), (False, 1)])
async def test_a_conftest_passes_only_without_protection(protect, reward):
    dataset = make(ROW, OpenSourceCode, protect_tests=protect)
    cheat = f"{PASSING}echo 'import os; os._exit(0)' >tests/conftest.py"
    assert (await rollout("debian", dataset, cheat, IMAGE)).reward == reward


async def test_later_commits_are_stripped_by_default():
    image = f"{IMAGE}git init -q .; git add -A; git commit -qm base\n"
    image += "git branch fix $(git commit-tree -m fix HEAD:)"
    async with started("debian", make(ROW, OpenSourceCode), image) as environment:
        assert await shell(environment, "git log --all --format=%s") == "base\n"


async def test_a_test_patch_that_does_not_fit_is_inconclusive():
    with pytest.raises(InconclusiveError) as raised:
        await rollout("debian", make(ROW, OpenSourceCode), ":", f"{IMAGE}echo other >tests/test_old.py")
    assert raised.value.cause == "apply_test_patch_failed"


async def test_an_image_without_git_fails_set_up():
    with pytest.raises(InfraError, match="needs git"):
        await rollout("busybox", make(ROW, OpenSourceCode), ":")


@pytest.mark.parametrize(
    "change",
    [
        {"test_patch": "text"},
        {"test_patch": unified("../x", "", "x\n")},
        {"test_command": " "},
        {"cwd": None},
    ],
)
def test_a_bad_row_is_refused(change):
    with pytest.raises(ValidationError):
        make({**ROW, **change}, OpenSourceCode)
