"""What set-up overwrites or deletes may be the solution, so git must not give it back."""

import pytest

from mimoagent.worktree.overwrites import forgetting_overwrites
from tests.support.grading import GIT, make, rollout, sandbox, shell, started
from tests.support.task_rollouts import roll_out
from tests.support.tasks import deepswe_image, harbor_task, harbor_test

START = "git init -q .; echo x >other; git add other; git commit -qm first; git tag v1\n"
SOLVED = f"{START}echo SECRET >answer; git add answer; git commit -qm solved\n"
SUBMODULE = f"mkdir sub; (cd sub; {SOLVED}); {START}git submodule -q add ./sub; git submodule absorbgitdirs\n"
FILES = {"files": {"answer": "wrong\n"}}
EVERYTHING = """find . -name .git -prune | while read -r d; do
  git --git-dir=$d cat-file --batch-all-objects --batch | tr -d '\\000'; done"""
CASES = {
    "committed": (SOLVED, FILES),
    "packed": (f"{SOLVED}git gc -q", FILES),
    "staged": (f"{START}echo SECRET >answer; git add answer", FILES),
    "deleted earlier": (f"{SOLVED}git rm -q answer; git commit -qm gone", FILES),
    "on a branch": (f"{SOLVED}git branch solved; git reset -q --hard v1", FILES),
    "in the reflog": (f"{SOLVED}git reset -q --hard v1", FILES),
    "overlooked": (f"{SOLVED}git update-index --assume-unchanged answer", {"setup_command": "echo >answer"}),
    "edited": (SOLVED, {"setup_command": "echo wrong >answer"}),
    "removed": (SOLVED, {"setup_command": "rm answer"}),
    "reverted": (SOLVED, {"setup_command": f"{GIT}git revert --no-edit HEAD"}),
    "checked out": (SOLVED, {"setup_command": "git checkout -q v1"}),
    "the row's own file": ("", {"files": {"answer": "SECRET"}, "setup_command": "echo wrong >answer"}),
    "a new repository": ("", {"setup_command": f"{GIT}{SOLVED}echo wrong >answer; git commit -qam bug"}),
    "a submodule": (SUBMODULE, {"files": {"sub/answer": "wrong\n", "new": ""}}),
    "a repository below": (f"mkdir sub; cd sub; {SOLVED}", {"files": {"sub/answer": "wrong\n"}}),
}


@pytest.mark.parametrize("case", CASES)
async def test_no_object_holds_what_set_up_replaced(case):
    image, row = CASES[case]
    async with started("local", make(row, git_leak_prevention="none"), image) as environment:
        assert "SECRET" in await shell(environment, EVERYTHING)
    dataset = make(row)
    async with started("local", dataset, image) as environment:
        assert "SECRET" not in await shell(environment, EVERYTHING)
        assert await dataset.take_patch(environment) == ""
        await shell(environment, "git fsck; git commit -qm work --allow-empty")


async def test_checking_out_the_commit_before_gives_nothing():
    row = {**FILES, "test_command": "grep SECRET answer"}
    cheat = "git describe --tags; git checkout HEAD~1 -- answer || :"
    assert (await rollout("debian", make(row), cheat, SOLVED)).reward == 0
    assert (await rollout("debian", make(row, git_leak_prevention="none"), cheat, SOLVED)).reward == 1


@pytest.mark.parametrize("row", [{"files": {"new": ""}}, {"setup_command": "touch new; git branch mine"}])
async def test_a_set_up_that_only_adds_keeps_the_history(row):
    async with started("local", make(row), f"{SOLVED}echo built >other") as environment:
        assert (await shell(environment, "git log --format=%s")).endswith("solved\nfirst\n")


@pytest.mark.parametrize(("step", "kept"), [("git checkout -q v1", True), ("echo wrong >answer", False)])
async def test_checkouts_can_be_spared(step, kept):
    async with sandbox("local") as environment:
        await shell(environment, SOLVED)
        async with forgetting_overwrites(environment, None, spare_checkouts=True):
            await shell(environment, step)
        assert ("SECRET" in await shell(environment, EVERYTHING)) == kept


async def test_a_harbor_task_s_files_over_a_repository(tmp_path):
    files = {"environment/add.sh": "echo 0\n", "tests/test.sh": harbor_test("grep -F '$1' add.sh")}
    task = harbor_task(tmp_path, image=deepswe_image()[0], files=files)
    assert (await roll_out(task, "git checkout add.sh")).reward == 0
    assert (await roll_out(task, "git checkout add.sh", git_leak_prevention="none")).reward == 1
