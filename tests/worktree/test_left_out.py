import asyncio

import pytest

from mimoagent.errors import InconclusiveError
from mimoagent.worktree.script import run_script
from tests.support.grading import make, sandbox, shell, started

ROW = {
    "files": {".gitignore": "build/\n*.env\n", "calc.py": "", "test_calc.py": "def test(tmp_path): pass\n"},
    "setup_command": "mkdir -p build/deep node_modules/a; touch build/deep/old /opt/by-set-up",
}
SITE = "/usr/lib/python3/dist-packages"


async def test_ordinary_work_leaves_nothing_out():
    dataset = make(ROW, git_leak_prevention="hide")
    async with started("debian", dataset) as environment:
        await shell(environment, "echo 1 >calc.py; mkdir new; touch new/a; python3 -m pytest -q")
        await dataset.take_patch(environment)
        assert dataset.repository.left_out == []


async def test_each_kind_of_change_that_a_patch_lacks_is_found():
    written = ["-a.env", "build/deep/old", "node_modules/a/b", "/etc/passwd", "/tmp/answer", "/srv/a/b/c/d"]
    written += ["/usr/local/bin/tool", f"{SITE}/_pytest/main.py"]
    dataset = make(ROW)
    async with started("debian", dataset) as environment:
        await shell(environment, "mkdir -p /srv/a/b/c\n" + "".join(f"echo >>{path}\n" for path in written))
        await shell(environment, "cp -p /etc/group /opt/with-an-old-date")
        assert await dataset.take_patch(environment) == ""
        assert sorted(dataset.repository.left_out) == sorted([*written, "/opt/with-an-old-date"])


@pytest.mark.parametrize("cancel", [True, False])
async def test_a_script_that_is_killed_leaves_no_directory(tmp_path, monkeypatch, cancel):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    async with sandbox("local") as environment:
        script = 'while :; do mkdir -p "$T/made"; done'
        task = asyncio.create_task(run_script(environment, script, cause="x", timeout=60 if cancel else 1))
        while cancel and not list(tmp_path.glob("*/made")):
            await asyncio.sleep(0.01)
        if cancel:
            task.cancel()
        with pytest.raises(asyncio.CancelledError if cancel else InconclusiveError):
            await task
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("backend", ["local", "debian"])
async def test_many_ignored_files_give_a_few_samples_and_spare_the_patch(backend):
    dataset = make({"files": {".gitignore": "build/\n"}})
    async with started(backend, dataset) as environment:
        await shell(environment, "echo 1 >new; mkdir build; cd build; seq 3000 | xargs touch")
        assert (await dataset.take_patch(environment)).endswith("+1\n")
        assert [path.partition("/")[0] for path in dataset.repository.left_out] == ["build"] * 10


@pytest.mark.parametrize(("backend", "modes"), [("local", []), ("debian", ["calc.py", "private"])])
async def test_empty_directories_and_odd_modes_are_left_out(backend, modes):
    dataset = make({"files": ROW["files"]})
    async with started(backend, dataset) as environment:
        await shell(environment, "mkdir -p logs new/empty private; touch new/run private/key")
        await shell(environment, "chmod +x new/run; chmod 600 calc.py; chmod 700 private")
        await dataset.take_patch(environment)
        assert sorted(dataset.repository.left_out) == sorted(["logs/", "new/empty/", *modes])
