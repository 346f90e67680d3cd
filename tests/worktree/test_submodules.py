import pytest

from mimoagent.worktree.patches import touched_paths
from tests.support.grading import make, shell, started

# Each repository's fix is on a later commit, and `lib/deep` is a submodule of the submodule.
IMAGE = """
git() { command git -c protocol.file.allow=always "$@"; }
project() { git init -q .; echo bug >code; echo '*.log' >.gitignore; git add .; git commit -qm base; }
later() { git checkout -qb later; echo SECRET >code; git commit -qam fix; git checkout -q -; }
mkdir -p .origins/deep .origins/lib; origins=$PWD/.origins
(cd $origins/deep; project; later)
(cd $origins/lib; project; git submodule -q add $origins/deep; git commit -qm deep; later)
mv .origins .git; git init -q .; origins=$PWD/.git; project
git submodule -q add $origins/lib 'the lib'; git submodule -q add $origins/deep unused; git commit -qm lib
git -C 'the lib' config submodule.deep.url $origins/deep
git submodule -q update --init --recursive; git submodule -q deinit -f unused; rm -rf .git/lib .git/deep
"""
MANY_FILES = "cd 'the lib'; seq 900 | xargs touch; git add .; git commit -qm many"
EVERYTHING = """find .git -name objects -prune | while read -r d; do
  git --git-dir="${d%/*}" --work-tree=. cat-file --batch-all-objects --batch | tr -d '\\000'; done"""
WORK = "cd 'the lib'; echo fixed | tee code deep/code deep/new run.log"


@pytest.mark.parametrize(("prevention", "more"), [("strip", ""), ("strip", MANY_FILES), ("hide", MANY_FILES)])
async def test_a_fix_in_a_submodule_is_in_the_patch_and_applies_again(prevention, more):
    row = {"test_command": "cd 'the lib'; grep fixed code && grep fixed deep/code"}
    first, second = make(row, git_leak_prevention=prevention), make(row)
    async with started("local", first, IMAGE + more) as environment:
        assert await first.repository.diff() == ""
        await shell(environment, WORK + "; git commit -qam work" * (prevention == "strip"))
        patch = await first.take_patch(environment)
        assert touched_paths(patch) == ["the lib/code", "the lib/deep/code", "the lib/deep/new"]
        await first.repository.restore(["the lib/deep/code"])
        assert await environment.read_file("the lib/deep/code") == b"bug\n"
    async with started("local", second, IMAGE + more) as environment:
        await second.apply_patch(environment, patch)
        assert (await second.grade(environment, None)).reward == 1


@pytest.mark.parametrize("prevention", ["none", "strip"])
async def test_the_history_of_submodules_is_stripped(prevention):
    async with started("local", make({}, git_leak_prevention=prevention), IMAGE) as environment:
        assert (await shell(environment, EVERYTHING)).count("SECRET") == (3 if prevention == "none" else 0)
        assert await shell(environment, "git status -s; git -C 'the lib/deep' log --format=%s") == "base\n"


async def test_a_reset_to_the_base_commit_takes_submodules_along():
    solve = "git tag base; git -C 'the lib' checkout -q origin/later; git commit -qam fix"
    async with started("local", make({"base_commit": "base"}), IMAGE + solve) as environment:
        assert await environment.read_file("the lib/code") == b"bug\n"
        assert "SECRET" not in await shell(environment, EVERYTHING)
