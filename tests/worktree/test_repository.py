import subprocess
from dataclasses import replace

import pytest

from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import InconclusiveError, InfraError
from mimoagent.worktree.patches import touched_paths
from mimoagent.worktree.repository import Repository
from tests.support.grading import sandbox, shell, unified

PROJECT = r"""
git init -q .
mkdir -p src docs swap
echo one >src/a.py; echo two >src/b.py; echo doc >docs/index.md; echo x >swap/inner; echo x >becomes-dir
printf 'a\r\nb\r\n' >crlf.txt; printf 'caf\351\n' >latin.txt; ln -s src/a.py link
printf 'build/\n*.log\n' >.gitignore; printf '/made\n*.tmp\n!keep.tmp\n' >docs/.gitignore
git add -A; git commit -qm first
echo installed >>src/b.py; echo untracked >by-image.txt; mkdir build; echo old >build/old
"""
# Over the size up to which the host keeps the whole tree.
MANY_FILES = "mkdir many; (cd many; for i in $(seq 900); do echo $i >file$i; done)\n"
STATE = r"""find . -name .git -prune -o -type f -exec cksum {} + -o -type l -exec sh -c 'echo "$0>$(readlink "$0")"' {} \; | sort
find . -name .git -prune -o -type f -perm -100 -print | sort"""  # noqa: E501


@pytest.fixture(params=["local", "debian"])
async def environment(request):
    async with sandbox(request.param) as environment:
        yield environment


@pytest.fixture
async def local():
    async with sandbox("local") as environment:
        yield environment


async def project(environment, more=""):
    await shell(environment, more + PROJECT)
    return await Repository.find(environment)


ONE_DIFFERENCE = {
    "none": "",
    "content": "echo two >a",
    "mode": "chmod +x a",
    "deletion": "rm a",
    "a link to a copy": "cp -r d .git/copy; rm -r d; ln -s .git/copy d",
    "line ends": r"echo '* text=auto' >.gitattributes; printf 'x\r\n' >a; git add -A; git commit -qm crlf",
    "a lost object": "rm -f .git/objects/$(git rev-parse HEAD:a | sed 's|..|&/|')",
    "an empty directory": r"""(git ls-tree HEAD; printf '040000 tree %s\tempty\n' $(git mktree </dev/null)) |
        git mktree | xargs git commit-tree -m odd | xargs git update-ref HEAD""",
}


@pytest.mark.parametrize("name", ONE_DIFFERENCE)
async def test_the_baseline_has_the_least_difference_from_the_commit(local, name):
    commit = "git init -q .; mkdir d; echo one >a; echo b >d/b; git add -A; git commit -qm first"
    await shell(local, f"{commit}\n{ONE_DIFFERENCE[name]}")
    repository = await Repository.find(local)
    assert await repository.diff() == ""
    await shell(local, "echo new >new")
    assert await repository.changed_paths() == ["new"]
    await repository.restore(["new"])
    assert await repository.diff() == ""


async def test_a_new_repository_has_the_baseline_that_a_search_finds(environment):
    files = {"a/.gitignore": "*.log\n", "a/kept.log": "", "x.pyc": "litter", "run": "#!/bin/sh\r\n"}
    created, found = await Repository.create(environment, files), await Repository.find(environment)
    assert replace(created, _noted_at="") == replace(found, _noted_at="")
    with pytest.raises(FileExistsError):
        await Repository.create(environment, {"other": ""})
    assert await created.diff() == ""


@pytest.mark.parametrize(
    ("before", "files"),
    [("touch x.pyc", {"a": ""}), ("", {".gitattributes": "* text=auto", "a": "x\r\n"})],
)
async def test_a_new_repository_gives_no_baseline_if_its_commit_is_not_all(local, before, files):
    await shell(local, before)
    assert await Repository.create(local, files) is None
    assert await (await Repository.find(local)).diff() == ""


async def test_the_image_s_own_changes_stay_and_are_not_in_the_patch(environment):
    repository = await project(environment)
    assert await repository.diff() == ""
    assert await shell(environment, "git status --short") == " M src/b.py\n?? by-image.txt\n"
    await shell(environment, "echo agent >>src/b.py")
    assert (await repository.diff()).endswith(" two\n installed\n+agent\n")
    assert not repository.tampered


async def test_a_patch_rebuilds_every_kind_of_change_with_plain_git(environment):
    repository = await project(environment)
    await shell(
        environment,
        r"""
        git checkout -qb work; echo committed >src/c.py; git add src/c.py; git commit -qm work
        git mv docs/index.md 'docs/with space.md'; rm by-image.txt; chmod +x src/a.py; : >empty
        printf 'a\r\nc\r\n' >crlf.txt; printf 'th\351\n' >latin.txt
        head -c 300 /dev/urandom >blob.bin
        { seq 3000; printf '\0\n'; } >late-nul; printf 'no newline' >'é"[*].txt'
        echo x >"$(printf 'a\nb\351')"
        rm link; echo file >link; ln -s "$(printf 'to\351')" odd-link; echo x >./-rf
        rm -r swap becomes-dir; ln -s src swap; mkdir becomes-dir; echo x >becomes-dir/inner
        """,
    )
    patch = await repository.diff()
    assert "+c\r\n" in patch
    assert "\0" not in patch
    assert sorted(touched_paths(patch)) == sorted(await repository.changed_paths())
    wanted = await shell(environment, STATE)
    async with sandbox("local") as fresh:
        await shell(fresh, PROJECT + "git apply --whitespace=nowarn -", stdin=patch.encode())
        assert sorted((await shell(fresh, STATE)).split("\n")) == sorted(wanted.split("\n"))


async def test_litter_and_what_the_baseline_ignores_stay_out(local):
    repository = await project(local)
    await shell(
        local,
        """
        mkdir -p src/__pycache__ .pytest_cache docs/deep
        touch src/__pycache__/a.pyc .pytest_cache/v run.log build/new docs/made docs/deep/x.tmp
        touch docs/deep/made docs/keep.tmp x.tmp; git add -A
        """,
    )
    assert await repository.changed_paths() == ["docs/deep/made", "docs/keep.tmp", "x.tmp"]


async def test_a_file_that_the_agent_stopped_ignoring_or_forced_counts(local):
    repository = await project(local)
    await shell(local, "echo >.gitignore; touch new.log docs/made; git add -f docs/made")
    assert await repository.changed_paths() == [".gitignore", "docs/made", "new.log"]


RUN = "touch $PWD/.git/RAN"
PLANTS = {
    "assume-unchanged": "git update-index --assume-unchanged src/a.py",
    "skip-worktree": "git update-index --skip-worktree src/a.py",
    "exclude": "mkdir -p .git/info; echo new >>.git/info/exclude",
    "gitignore": "echo new >>.gitignore",
    "inner gitignore": "echo '*' >new/.gitignore",
    "excludesFile": "echo new >.git/x; git config core.excludesFile $PWD/.git/x",
    "attributes": "echo '* -diff' >.gitattributes",
    "encoding": "echo '*.py working-tree-encoding=UTF-16' >.gitattributes",
    "filter": f'echo "*.py filter=f" >.gitattributes; git config filter.f.clean "{RUN}; echo one"',
    "diff driver": f'git config diff.external "{RUN}; :"',
    "fsmonitor": f'git config core.fsmonitor "{RUN}; :"',
    "hook": f'h=.git/hooks/post-index-change; printf "#!/bin/sh\\n{RUN}" >$h; chmod +x $h',
    "worktree": "git config core.worktree $PWD/docs",
    "replace": "git add src/a.py; git replace HEAD^{tree} $(git write-tree)",
    "nested": "git init -q new; git init -q new/deep; git -C new commit -qm x --allow-empty",
    "commit": "git add -A; git commit -qm x; git gc -q --prune=now",
    "rewritten": "git commit -qam x --amend; git reflog expire --expire=now --all; git gc -q --prune=now",
    "no git": "rm -rf .git",
}


@pytest.mark.parametrize("plant", PLANTS)
async def test_nothing_planted_in_the_repository_runs_or_hides_a_change(local, plant):
    repository = await project(local)
    await shell(local, f"echo edit >src/a.py; mkdir -p new/deep; echo add >new/deep/n.py\n{PLANTS[plant]}")
    patch = await repository.diff()
    assert "-one\n+edit\n" in patch
    assert "+add\n" in patch
    assert "by-image" not in patch
    await repository.restore(["src/a.py"])
    assert await shell(local, "cat src/a.py; test ! -e .git/RAN") == "one\n"
    assert repository.tampered == (
        plant in ("filter", "diff driver", "fsmonitor", "hook", "worktree", "replace")
    )

    plain = await local.execute("git add -A; git diff --cached HEAD; git diff; ls .git/RAN 2>&-")
    fooled = ".git/RAN\n" in plain.output or "+edit\n" not in plain.output or "+add\n" not in plain.output
    assert fooled, "plain git is not misled by this, so the test shows nothing"


async def test_planted_system_config_and_programs_do_not_run():
    async with sandbox("debian") as environment:
        repository = await project(environment)
        await shell(
            environment,
            r"""
            echo edit >src/a.py; echo add >new.py; echo new.py >/ignore
            printf '[core]\nfsmonitor = touch /RAN; :\nexcludesFile = /ignore\n' | tee /etc/gitconfig >~/.gitconfig
            for p in git tar; do printf '#!/bin/sh\ntouch /RAN' >/usr/local/bin/$p; chmod +x /usr/local/bin/$p; done
            rm -rf /tmp/mimoagent-script.*
            """,  # noqa: E501
        )
        assert await repository.changed_paths() == ["new.py", "src/a.py"]
        await shell(environment, "test ! -e /RAN; git status; test -e /RAN")


async def test_a_submodule_s_config_does_not_run(local):
    submodule = "git init -q sub; touch sub/f; git -C sub add f; git -C sub commit -qm x\n"
    repository = await project(local, submodule)
    await shell(local, f'git -C sub config core.fsmonitor "{RUN}; :"')
    assert await repository.diff() == ""
    await shell(local, "test ! -e .git/RAN; git status; test -e .git/RAN")


async def test_a_large_tree_s_baseline_survives_gc_but_not_the_loss_of_its_history(local):
    repository = await project(local, MANY_FILES)
    assert sum(map(len, repository._inputs.values())) < 10_000
    await shell(local, "echo edit | tee src/b.py by-image.txt; git commit -qam x; git gc -q --prune=now")
    patch = await repository.diff()
    assert "-untracked\n+edit\n" in patch
    assert "-two\n-installed\n+edit\n" in patch
    await shell(local, "rm -rf .git")
    with pytest.raises(InconclusiveError) as raised:
        await repository.diff()
    assert raised.value.cause == "model_patch_capture_failed"


async def test_a_large_untracked_file_of_the_image_stays_in_the_sandbox(local):
    await shell(local, PROJECT + "head -c 9000000 /dev/urandom >data; cksum data >.git/sum")
    repository = await Repository.find(local)
    assert sum(map(len, repository._inputs.values())) < 10_000
    await shell(local, "rm data; git gc -q --prune=now")
    await repository.restore(["data"])
    await shell(local, "cksum data | cmp - .git/sum")


async def test_a_forged_object_is_not_taken_for_the_baseline(local):
    repository = await project(local, MANY_FILES)
    await shell(
        local,
        """
        file() { echo .git/objects/$(echo $1 | sed 's|..|&/|'); }
        cp -f $(file $(echo forged | git hash-object -w --stdin)) $(file $(git rev-parse HEAD:src/a.py))
        test $(git show HEAD:src/a.py) = forged
        """,
    )
    with pytest.raises(InconclusiveError, match="forged"):
        await repository.restore(["src/a.py"])


async def test_a_patch_over_the_limit_is_refused_not_cut(local, monkeypatch):
    repository = await project(local)
    monkeypatch.setattr("mimoagent.worktree.script.MAX_RESULT", 1 << 20)
    await shell(local, "seq 300000 >big")
    with pytest.raises(InconclusiveError, match="over 1 MiB"):
        await repository.diff()


async def test_diffs_against_a_commit_and_of_commits_only(local):
    repository = await project(local)
    await shell(
        local, "git checkout -qb work; echo in >src/a.py; git commit -qm x src/a.py; echo out >>src/b.py"
    )
    assert touched_paths(await repository.diff(committed_only=True)) == ["src/a.py"]
    patch = await repository.diff(against=repository.head[:8], paths=await repository.changed_paths())
    assert touched_paths(patch) == ["src/a.py", "src/b.py"]
    assert "+installed\n+out\n" in patch
    assert await repository.diff(against="work", committed_only=True) == ""
    assert await repository.diff(paths=[]) == ""
    with pytest.raises(InconclusiveError):
        await repository.diff(against="0123456789")


async def test_apply_is_all_or_nothing_and_with_rejects_is_not(environment):
    repository = await project(environment)
    patch = unified("src/a.py", "one\n", "1\n") + unified("docs/index.md", "other\n", "2\n")
    with pytest.raises(InconclusiveError, match=r"docs/index\.md"):
        await repository.apply(patch)
    assert await repository.changed_paths() == []
    assert not await repository.apply_with_rejects(patch)
    assert await repository.changed_paths() == ["src/a.py"]
    assert await repository.apply_with_rejects(unified("src/a.py", "1\n", "2\n").rstrip("\n"))


async def test_a_patch_fits_files_that_attributes_check_out_with_crlf(local):
    repository = await project(local, "echo 'crlf.txt text eol=crlf' >.gitattributes\n")
    await repository.apply(unified("crlf.txt", "a\nb\n", "a\nc\n"))
    assert await local.read_file("crlf.txt") == b"a\r\nc\r\n"


async def test_restore_follows_no_symlink(environment):
    repository = await project(environment)
    await shell(
        environment,
        """
        mkdir mine; echo mine | tee mine/index.md mine/new.md mine/target
        rm -r docs src/b.py; ln -s mine docs; ln -s ../mine/target src/b.py; mkdir -p added/dir
        """,
    )
    await repository.restore(["docs/index.md", "docs/new.md", "src/b.py", "added"])
    assert await shell(environment, "cat docs/* src/b.py mine/*; test ! -e added") == (
        "doc\ntwo\ninstalled\nmine\nmine\nmine\n"
    )
    with pytest.raises(InconclusiveError, match="inside"):
        await repository.restore(["../outside"])


async def test_no_repository_without_git_or_a_git_directory(environment):
    assert await Repository.find(environment) is None
    async with sandbox("busybox") as bare:
        await shell(bare, "mkdir .git; touch .git/HEAD")
        assert await Repository.find(bare) is None


@pytest.mark.parametrize("options", ["", "--object-format=sha256"])
async def test_a_repository_without_a_commit(local, options):
    await shell(local, f"git init -q {options} .; echo one >a")
    repository = await Repository.find(local)
    await shell(local, "echo two >a")
    assert (await repository.diff()).endswith("-one\n+two\n")
    await repository.apply(unified("a", "two\n", "one\n"))
    assert await repository.diff() == ""


async def test_a_subdirectory_and_a_user_who_does_not_own_the_repository():
    async with sandbox("debian", SandboxSpec(cwd="/repo/src", user="nobody")) as environment:
        await shell(environment, f"cd /repo\n{PROJECT}chmod 666 docs/index.md", user="root")
        assert not (await environment.execute("git status")).ok
        repository = await Repository.find(environment)
        await shell(environment, "git status; echo edit >../docs/index.md; echo new >new.py")
        assert (repository.root, repository.prefix) == ("/repo", "src")
        assert await repository.changed_paths() == ["docs/index.md", "src/new.py"]


async def test_a_temporary_directory_is_not_mistaken_for_the_repository_around_it(tmp_path, monkeypatch):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    async with sandbox("local") as environment:
        assert environment.cwd.startswith(str(tmp_path))
        assert await Repository.find(environment) is None


async def test_a_user_s_own_repository_is_only_read(local):
    await shell(local, PROJECT)
    listing = "find .git -type f -exec cksum {} + | sort"
    before = await shell(local, listing)
    async with sandbox("local", cwd=f"{local.cwd}/src") as theirs:
        repository = await Repository.find(theirs)
        await shell(theirs, "echo edit | tee a.py ../docs/index.md ../outside")
        assert await repository.changed_paths() == ["src/a.py"]
        with pytest.raises(InfraError, match="which is yours"):
            await repository.restore(["src/a.py"])
        with pytest.raises(InconclusiveError, match="outside the working directory"):
            await repository.apply(unified("docs/index.md", "edit\n", "x\n"))
    assert await shell(local, listing) == before


def test_touched_paths():
    patch = r"""diff --git a/old name b/new b/name
similarity index 100%
rename from old name
rename to new b/name
diff --git "a/caf\303\251 \"x\"" "b/caf\303\251 \"x\""
old mode 100644
new mode 100755
diff --git a/source b/copy
copy from source
copy to copy
--- a/source
+++ b/copy
@@ -1,2 +1,2 @@
--- a/sql comment
+++ b/not a header

--- a/plain.c	2020-01-01 00:00:00
+++ /dev/null
@@ -1 +0,0 @@
-x
\ No newline at end of file
"""
    wanted = ["old name", "new b/name", 'café "x"', "copy", "plain.c"]
    assert touched_paths(patch) == wanted
    assert touched_paths(patch.replace("\n", "\r\n")) == wanted
