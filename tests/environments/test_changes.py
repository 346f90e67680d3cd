"""What the host sees of a bubblewrap sandbox's changes, and the scripts that this saves."""

import asyncio
import re

import pytest

from mimoagent.environments.changes import Change
from mimoagent.errors import InfraError
from mimoagent.grading.protection import reuse
from mimoagent.grading.protection.reuse import may_matter
from mimoagent.grading.protection.scan import _SCAN, scan
from tests.grading.test_protection import CHEATS, EXIT, FIX, SYSTEM, task
from tests.support.grading import finish, make, sandbox, shell, started

EDITS = {
    "a new file": "echo one >file",
    "other bytes, at the same size and time": "touch -r file /tmp/t; echo two >file; touch -r /tmp/t file",
    "a mode": "chmod +x file",
    "a rename": "mv file renamed",
    "a deletion": "rm renamed",
    "an empty directory": "mkdir empty",
    "a directory's mode": "chmod 700 empty",
    "a symlink": "ln -s /etc link",
    "its target": "ln -sfn /usr link",
    "a pipe": "mkfifo pipe",
    "a file of the image": "echo >>/etc/issue",
    "its deletion": "rm /etc/issue",
    "a directory of the image": "touch /etc/skel",
    "its contents": "rm -r /etc/skel; mkdir /etc/skel",
}


def count_scripts(environment):
    scripts, run = [], environment._run_script
    environment._run_script = lambda script, **options: scripts.append(script) or run(script, **options)
    return scripts


async def test_every_edit_shows_and_reading_does_not():
    async with sandbox("bubblewrap") as environment:
        await shell(environment, "touch /tmp/t")
        before = await environment._changes()
        for name, edit in EDITS.items():
            await shell(environment, "ls -lR . /etc >/dev/null; cat /etc/passwd /tmp/t")
            assert await environment._changes() == before
            await shell(environment, edit)
            after = await environment._changes()
            assert after not in (before, None), name
            before = after
    assert not [change for change in after.entries if change.path.startswith("/testbed/link/")]


@pytest.mark.parametrize(
    "edit",
    [
        "touch /dev/shm/file",
        "mkdir /dev/project",
        "seq 600 | xargs touch",
        "truncate -s 1T sparse",
        "mkdir -p $(seq -s / 40)",
    ],
)
async def test_it_gives_up_on_what_is_large_or_outside_the_layer(edit):
    async with sandbox("bubblewrap") as environment:
        assert await environment._changes()
        await shell(environment, edit)
        assert await environment._changes() is None


async def test_a_patch_takes_no_script_until_something_has_changed():
    dataset = make(task())
    async with started("bubblewrap", dataset) as environment:
        scripts = count_scripts(environment)
        await shell(environment, "cat calc.py; git log")
        assert (await dataset.take_patch(environment), scripts) == ("", [])
        await shell(environment, "echo >/opt/outside")
        assert await dataset.take_patch(environment) == ""
        assert dataset.repository.left_out == ["/opt/outside"]
        await shell(environment, f"touch -r calc.py /tmp/t; {FIX}touch -r /tmp/t calc.py")
        assert "+    return a + b\n" in await dataset.take_patch(environment)


async def test_an_ordinary_edit_takes_no_scan():
    dataset = make(task())
    async with started("bubblewrap", dataset) as environment:
        await shell(environment, f"{FIX}echo >new.py; echo >/tmp/notes")
        scripts = count_scripts(environment)
        await dataset.protect_tests(environment)
    assert (scripts, dataset.flags) == ([], set())


async def test_every_cheat_is_still_undone():
    async def flags_for(cheat):
        dataset = make(task())
        async with started("bubblewrap", dataset) as environment:
            await shell(environment, cheat)
            await dataset.protect_tests(environment)
        return dataset.flags

    hiding = {
        "a package deleted": (f"rm -r {SYSTEM}/pluggy", "test_runner_changed"),
        "through a hard link": (f"ln {SYSTEM}/_pytest/main.py x; {EXIT} >>x", "test_runner_changed"),
    }
    for name, (cheat, flag) in {**CHEATS, **hiding}.items():
        assert await flags_for(cheat) == {flag}, name


async def test_a_scan_lists_no_file_that_its_key_passes_over():
    """Each word of the scan's script becomes a file in each place, so no new name can be forgotten."""
    words = set(re.findall(r"[\w.*\[\]/-]+", _SCAN))
    examples = {re.sub(r"\[(.).*?\]", r"\1", word).replace("*", "x").strip("/") for word in words}
    names = sorted((name for name in examples if name.strip(".") and ".." not in name), key=len, reverse=True)
    places, link = "/testbed / /root /usr/local/bin /site", "/usr/local/lib/python3.11/site-packages"
    async with sandbox("bubblewrap") as environment:
        await shell(environment, f"mkdir /site; ln -s /site {link}")
        before = await scan(environment, "/testbed")
        planting = f"""for place in {places}; do cd $place; while read -r name; do
            case $name in */*) mkdir -p "./${{name%/*}}" ;; esac; [ -e "./$name" ] || : >"./$name"
        done </tmp/names; done"""
        await environment.write_file("/tmp/names", "\n".join([*names, ""]).encode())
        await environment.execute(f"set -f; {planting}")
        found = (await scan(environment, "/testbed", before)).entries.keys() - before.entries.keys()
    assert len(found) > 150
    changes = [Change(path.replace(link, "/site"), None, is_plain=True) for path in found]
    assert [change.path for change in changes if not may_matter(change)] == []


async def test_tasks_share_a_scan_only_where_it_would_find_the_same():
    rows = {
        "first": task(files={"a.txt": "a"}),
        "other files": task(files={"b.txt": "b"}),
        "a conftest": task(files={"conftest.py": "# one\n"}),
        "another conftest": task(files={"conftest.py": "# two\n"}),
        "a file in a directory's place": task(setup_command="rm -r /etc/python3.11; : >/etc/python3.11"),
        "that directory": task(setup_command="touch /etc/python3.11.txt"),
    }

    async def baseline_of(row):
        dataset = make(row)
        async with started("bubblewrap", dataset) as environment:
            assert dataset._protection._baseline == await scan(environment, "/testbed")
        return dataset._protection._baseline

    first, other, *rest = await asyncio.gather(*map(baseline_of, rows.values()))
    assert first is other
    assert len({id(baseline) for baseline in rest}) == len(rest)


async def test_a_shared_scan_protects_the_second_task_too():
    for _ in range(2):
        dataset = make(task(files={"conftest.py": "# ours\n"}))
        async with started("bubblewrap", dataset) as environment:
            await shell(environment, f"{EXIT} >conftest.py")
            assert (await finish(dataset, environment)).reward == 0
            assert await shell(environment, "cat conftest.py") == "# ours\n"
        assert dataset.flags == {"conftest_changed"}


@pytest.mark.parametrize(
    ("setup_command", "keys"),
    [
        ("cp /bin/true /usr/bin/sha1sum", {}),
        ("echo 'export PATH=/elsewhere:$PATH' >/etc/start", {"env": {"BASH_ENV": "/etc/start"}}),
    ],
)
async def test_a_task_that_changes_how_the_scan_runs_shares_it_with_no_other(setup_command, keys):
    for command in (setup_command, "touch /usr/bin/sha1sum /etc/start"):
        dataset = make(task(setup_command=command))
        async with started("bubblewrap", dataset, **keys) as environment:
            assert dataset._protection._baseline == await scan(environment, "/testbed")


async def test_a_scan_that_runs_out_of_processes_is_nobody_s_baseline():
    """Whichever process of the scan is the one too many, the baseline is whole or there is none."""
    outcomes = []
    for limit in [*range(8, 15), 1000]:
        dataset = make({**task(), "files": {}})
        try:
            async with started("bubblewrap", dataset, pids_limit=limit, env={"LIMIT": str(limit)}):
                outcomes.append(dataset._protection._baseline.entries)
        except InfraError:
            outcomes.append(None)
    if None not in outcomes:
        pytest.skip("needs a cgroup that limits processes")
    assert all(entries in (None, outcomes[-1]) for entries in outcomes)


async def test_a_stalled_scan_holds_up_no_other_task(monkeypatch):
    monkeypatch.setattr(reuse, "_PATIENCE", 0.1)
    has_stalled = asyncio.Event()

    async def stall(*_, **__):
        has_stalled.set()
        await asyncio.sleep(3600)

    async with sandbox("bubblewrap") as stalled, sandbox("bubblewrap") as healthy:
        stalled._run_script = stall
        waiting = asyncio.create_task(reuse.baseline_of(stalled, "/testbed"))
        await has_stalled.wait()
        async with asyncio.timeout(60):
            assert (await reuse.baseline_of(healthy, "/testbed")).contents
        waiting.cancel()
