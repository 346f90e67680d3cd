import dataclasses

import pytest
from pydantic import ValidationError

from mimoagent.datasets.base import Dataset
from mimoagent.errors import InfraError
from mimoagent.grading.grade import Grade
from tests.support.grading import make, sandbox, shell, started

HISTORY = """
git init -q .; git checkout -qb main
echo old >a; git add a; git commit -qm old; git tag -a v1 -m v1; echo bug >a; git commit -qam base
git checkout -qb future; echo SECRET >a
GIT_COMMITTER_DATE='2000-01-01 00:00' git commit -qam fix; git checkout -q main
"""
DROP = "git branch -qD future"
FORGET = f"{DROP}; git reflog expire --expire=now --all"
HIDING_PLACES = {
    "branch": "",
    "tag": f"git tag -a v2 -m v2 future; git tag tree future^{{tree}}; {DROP}",
    "remote": "git remote add origin .; git fetch -q origin; git remote set-head origin future; git gc -q",
    "reflog": DROP,
    "stash": f"{FORGET}; echo SECRET >a; git stash -q",
    "notes": "git notes add -m SECRET",
    "dangling blob": f"{FORGET}; git gc -q --prune=now; echo SECRET | git hash-object -w --stdin",
    "kept pack": f"git gc -q; for p in .git/objects/pack/*.pack; do touch ${{p%.pack}}.keep; done; {FORGET}",
    "alternates": "mv .git/objects .git/o; d=.git/objects/info; mkdir -p $d; echo ../o >$d/alternates",
    "detached": "git checkout -q --detach",
}
EVERYTHING = "git cat-file --batch-all-objects --batch | tr -d '\\000'"


class Mine(Dataset):
    """A user's own type, which knows nothing of leaks."""

    async def grade(self, environment, new_sandbox):
        return Grade(1)


@pytest.mark.parametrize("place", HIDING_PLACES)
async def test_strip_leaves_the_past_and_nothing_else(place):
    async with sandbox("local") as environment:
        await shell(
            environment, f"{HISTORY}{HIDING_PLACES[place]}\necho staged >b; git add b; echo dirty >>a"
        )
        await make({}, Mine).setup(environment)
        assert "SECRET" in await shell(environment, EVERYTHING)
        await make({}, Mine, git_leak_prevention="strip").setup(environment)
        assert "SECRET" not in await shell(environment, EVERYTHING)
        left = "git log --all --topo-order --format=%s; git tag; git remote; git status -s; git fsck"
        assert await shell(environment, left) == "base\nold\nv1\n M a\nA  b\n"


async def test_strip_keeps_a_shallow_clone_usable():
    image = f"mkdir .o; cd .o; {HISTORY} cd ..; git clone -q --depth 1 --no-single-branch file://$PWD/.o .c"
    dataset = make({}, Mine, git_leak_prevention="strip")
    async with started("local", dataset, f"{image}; mv .c/.git .c/a .; rm -rf .o .c") as environment:
        assert "SECRET" not in await shell(environment, EVERYTHING)
        assert await shell(environment, "git fsck --no-progress; git log --format=%s") == "base\n"


@pytest.mark.parametrize(
    ("backend", "image"),
    [("local", f"{HISTORY}touch .git/refs/heads/future.lock"), ("busybox", "mkdir .git; touch .git/HEAD")],
)
async def test_strip_fails_closed(backend, image):
    with pytest.raises(InfraError) as raised:
        async with started(backend, make({}, Mine, git_leak_prevention="strip"), image):
            pass
    assert raised.value.cause == "git_strip_failed"


@pytest.mark.parametrize("backend", ["local", "debian"])
async def test_hide_takes_the_history_away_until_the_patch_is_taken(backend):
    dataset = make({}, Mine, git_leak_prevention="hide")
    async with started(
        backend, dataset, HISTORY, cwd="/work" if backend == "debian" else None
    ) as environment:
        assert await shell(environment, "ls -A") == "a\n"
        hidden = f"export GIT_DIR={dataset.repository.git_dir}; git log -1; {EVERYTHING}"
        assert "SECRET" not in await shell(environment, hidden)
        await shell(environment, "echo mine >a; git init -q .; git add a; git commit -qm mine")
        assert (await dataset.take_patch(environment)).endswith("-bug\n+mine\n")
        assert await shell(environment, "git log --format=%s") == "base\nold\n"


@pytest.mark.parametrize("prevention", ["strip", "hide"])
async def test_a_user_who_is_not_root_can_still_commit(prevention):
    dataset = make(
        {}, Mine, git_leak_prevention=prevention, anti_hack_cleanup=True, answer_leak_blocklist=["a.test"]
    )
    spec = dataclasses.replace(dataset.sandbox(), cwd="/work", user="nobody")
    async with sandbox("debian", spec) as environment:
        await shell(environment, HISTORY)
        await dataset.setup(environment)
        await shell(environment, "echo mine >a")
        assert (await dataset.take_patch(environment)).endswith("+mine\n")
        assert await shell(environment, "git commit -qam mine; find . ! -user nobody") == ""


async def test_cleanup_deletes_leftovers_and_spares_dependencies():
    gone = "/tests/t /logs/l /tmp/build.log /root/.m2/repository/x/1-SNAPSHOT/x.jar build/fixed target/x"
    kept = "node_modules/m .venv/v /root/.m2/repository/x/1/x.jar"
    image = f"{HISTORY}for f in {gone} {kept}; do mkdir -p ${{f%/*}}; touch $f; done"
    for cleanup, wanted in ((False, f"{gone} {kept}"), (True, kept)):
        dataset = make({"cwd": "/work", "language": "Python"}, Mine, anti_hack_cleanup=cleanup)
        async with started("debian", dataset, image) as environment:
            left = await shell(environment, f"ls {gone} {kept} 2>&- || :")
            assert sorted(left.split()) == sorted(wanted.split())
            assert await dataset.take_patch(environment) == ""


async def test_the_blocklist_beats_the_image_s_own_entries():
    dataset = make({}, Mine, answer_leak_blocklist=["answers.test"])
    async with started(
        "debian", dataset, "echo '127.0.0.9 answers.test other.test' >>/etc/hosts"
    ) as environment:
        lookup = "getent ahosts {} | cut -d' ' -f1 | sort -u"
        assert set((await shell(environment, lookup.format("answers.test"))).split()) == {"0.0.0.0", "::"}
        assert await shell(environment, lookup.format("other.test")) == "127.0.0.9\n"


async def test_a_blocklist_that_cannot_be_written_fails_set_up(tmp_path):
    (tmp_path / "hosts").write_text("")
    dataset = make({}, Mine, answer_leak_blocklist=["answers.test"])
    environment = sandbox("busybox")
    run_args = [*environment.config.run_args, "-v", f"{tmp_path}/hosts:/etc/hosts:ro"]
    async with type(environment)(environment.config.model_copy(update={"run_args": run_args})) as environment:
        with pytest.raises(InfraError) as raised:
            await dataset.setup(environment)
    assert raised.value.cause == "answer_leak_blocklist_failed"


def test_the_blocklist_takes_host_names_only():
    with pytest.raises(ValidationError):
        make({}, Mine, answer_leak_blocklist=["https://answers.test/"])


@pytest.mark.parametrize(
    "config",
    [
        {"git_leak_prevention": "strip"},
        {"git_leak_prevention": "hide"},
        {"anti_hack_cleanup": True},
    ],
)
async def test_a_user_s_own_directory_is_refused(tmp_path, config):
    async with sandbox("local", cwd=str(tmp_path)) as environment:
        await shell(environment, f"{HISTORY}touch untracked")
        with pytest.raises(InfraError, match=next(iter(config))) as raised:
            await make({}, Mine, **config).setup(environment)
        assert raised.value.fatal
        await shell(environment, "git rev-parse future; test -e untracked")


async def test_the_blocklist_is_refused_on_local(monkeypatch):
    monkeypatch.delattr("mimoagent.worktree.leaks.block_hosts")  # whatever happens, not this machine's file
    async with sandbox("local") as environment:
        with pytest.raises(InfraError, match="/etc/hosts"):
            await make({}, Mine, answer_leak_blocklist=["answers.test"]).setup(environment)
