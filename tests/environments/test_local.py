import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from mimoagent.environments.local import LocalConfig, LocalEnvironment, processes
from mimoagent.environments.spec import ImageBuild, SandboxSpec
from mimoagent.errors import InfraError, InputError
from tests.environments.backends import eventually, local, runs_on_host


async def test_its_own_directory_and_processes_end_with_it():
    async with local(SandboxSpec(default_cwd="/testbed", image="ignored", user="nobody")) as sandbox:
        assert sandbox.owns_cwd
        assert int((await sandbox.execute("id -u")).data) == os.getuid()
        pid = (await sandbox.execute("mkdir -p a/b; chmod 500 a .; sleep 600 & echo $!")).output
    assert not Path(sandbox.cwd).exists()
    assert not runs_on_host(pid)


@pytest.mark.parametrize(
    ("exists", "scratch", "remains"),
    [(True, True, True), (True, False, True), (False, False, True), (False, True, False)],
)
async def test_a_named_directory_is_removed_only_if_we_made_it_as_scratch(tmp_path, exists, scratch, remains):
    directory = tmp_path / "work"
    if exists:
        directory.mkdir()
    async with local(SandboxSpec(cwd=str(directory), scratch=scratch), cwd=str(tmp_path)) as sandbox:
        assert (sandbox.cwd, sandbox.owns_cwd) == (str(directory), not exists)
        await sandbox.write_file("file", b"")
    assert (directory / "file").exists() == remains


async def test_a_file_in_place_of_the_directory_is_an_error_and_is_kept(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InfraError, match="no working directory"):
        await local(SandboxSpec(cwd=str(tmp_path / "file"), scratch=True)).__aenter__()
    assert (tmp_path / "file").exists()


async def test_sandboxes_in_one_directory_take_turns_even_if_a_waiter_is_cancelled(tmp_path):
    async def visit():
        async with local(cwd=str(tmp_path)) as sandbox:
            return (await sandbox.execute("mkdir inside && sleep 0.05 && rmdir inside")).ok

    async with local(cwd=str(tmp_path)):
        visits = [asyncio.create_task(visit()) for _ in range(3)]
        visits.append(asyncio.create_task(asyncio.to_thread(asyncio.run, visit())))
        await asyncio.sleep(0.05)
        visits.pop(0).cancel()
        assert not (await asyncio.wait(visits, timeout=0.5))[0]
    assert await asyncio.gather(*visits) == [True] * 3


async def test_no_host_variable_that_holds_a_model_key_reaches_a_command(monkeypatch):
    monkeypatch.setenv("ANY_NAME", "sk-secret")
    monkeypatch.setenv("HARMLESS", "seen")
    async with local(SandboxSpec(model_keys=frozenset({"sk-secret"}))) as sandbox:
        assert (await sandbox.execute('printf %s "$ANY_NAME,$HARMLESS"')).output == ",seen"


@pytest.mark.parametrize("spec", [SandboxSpec(block_network=True), SandboxSpec(build=ImageBuild(Path()))])
def test_it_refuses_what_it_cannot_honour(spec):
    with pytest.raises(InputError, match="Docker"):
        LocalEnvironment.check_spec(LocalConfig(), spec)


@pytest.mark.parametrize("portable", [False, True], ids=["native", "as on macOS"])
async def test_it_stops_a_process_that_changed_its_limit_and_no_stranger(monkeypatch, portable):
    if portable:
        monkeypatch.setattr(processes, "HAS_PROC", False)
        monkeypatch.delattr(os, "pidfd_open", raising=False)
    async with local() as sandbox:
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=sandbox.cwd) as stranger:
            pid = (await sandbox.execute("ulimit -x 5 2>/dev/null; sleep 600 & echo $!")).output
            assert (await sandbox.execute("env -i sleep 600; :", timeout=0.3)).reason == "timeout"
            assert await sandbox.stop_processes() == 1
            assert not runs_on_host(pid)
            assert stranger.poll() is None


OWNER = """
import asyncio
from mimoagent.environments.local import LocalEnvironment
async def main():
    async with LocalEnvironment() as sandbox:
        await sandbox.execute("sleep 600 & echo $! $$ >new; mv new ../pids; sleep 600", timeout=600)
asyncio.run(main())
"""


async def test_commands_and_the_directory_do_not_outlive_a_killed_owner(tmp_path):
    with subprocess.Popen([sys.executable, "-c", OWNER], env=os.environ | {"TMPDIR": str(tmp_path)}) as owner:
        try:
            await eventually((tmp_path / "pids").exists)
            pids = (tmp_path / "pids").read_text().split()
            assert all(map(runs_on_host, pids))
        finally:
            owner.kill()
    await eventually(lambda: not any(map(runs_on_host, pids)))
    await eventually(lambda: [path.name for path in tmp_path.iterdir()] == ["pids"])


async def test_a_command_does_not_inherit_what_nohup_ignores():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        async with LocalEnvironment() as sandbox:
            assert (await sandbox.execute("sh -c 'kill -HUP $$'; exit $?")).returncode == 129
    finally:
        signal.signal(signal.SIGHUP, before)


async def test_a_burst_of_commands_lets_the_event_loop_pass_between_them(monkeypatch):
    events, popen = [], subprocess.Popen
    async with LocalEnvironment() as sandbox:
        monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: events.append("s") or popen(*a, **k))
        burst = asyncio.gather(*(sandbox.execute("true") for _ in range(20)))
        while not burst.done():
            events.append(".")
            await asyncio.sleep(0)
    assert events.count("s") == 20 and "ss" not in "".join(events)
