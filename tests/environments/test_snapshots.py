"""What every backend that takes snapshots has to promise."""

import asyncio
import contextlib
import subprocess
import sys

import pytest

from mimoagent.environments.base import RUN_LABEL
from mimoagent.environments.bubblewrap import snapshots as bubblewrap_snapshots
from mimoagent.environments.snapshots import SNAPSHOT_MISSING
from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import InfraError, SnapshotError
from tests.environments import backends
from tests.environments.engine import cli, unique
from tests.support.engines import ROOT

CHANGES = """set -e
rm -r /usr/share/doc /etc/issue; mkdir /usr/share/doc; echo new >/usr/share/doc/only
echo text >'odd $name'; ln 'odd $name' hard; ln -s nowhere soft; mkfifo pipe; mkdir -p new/empty
chown 1234:99 hard; chmod 4751 hard
echo built >target; sleep 0.02; echo edited >source
echo '0.0.0.0 answers.example' >>/etc/hosts
"""
LOOK = """ls -A / /usr/share/doc; ls /etc/issue; stat -c '%n %a %u:%g %h %F' *; stat -c '%n %y' source target
grep answers /etc/hosts; cat /proc/sys/kernel/hostname hard; echo "$ADDED"; pwd"""
WORK = """perl -e 'rename "new", "moved" or die $!'; echo mine >>hard; cat odd*; rm -r /usr/share/doc"""


@pytest.fixture(params=["debian", "bubblewrap"])
def backend(request):
    return backends.ISOLATED[request.param]


@contextlib.asynccontextmanager
async def saved(sandbox, **options):
    snapshot = await sandbox.take_snapshot((await sandbox.survey()).surroundings, **options)
    try:
        yield snapshot
    finally:
        await sandbox.remove_snapshot(sandbox.config, snapshot.id)


async def test_a_copy_is_like_its_original_and_keeps_its_changes_to_itself(backend):
    async with backend() as original:
        assert (await original.execute(CHANGES)).ok
        original.env["ADDED"] = "by set-up"
        before = (await original.execute(LOOK)).output
        assert (await original.survey()).unsaved is None
        async with saved(original) as snapshot:
            assert (await original.execute(LOOK)).output == before
            for _ in range(2):
                await original.execute("echo later >>hard")
                async with backend(SandboxSpec(snapshot=snapshot)) as copy:
                    assert (await copy.execute(LOOK)).output == before
                    assert (await copy.execute(WORK)).output == "text\nmine\n"
    with pytest.raises(InfraError) as gone:
        await backend(SandboxSpec(snapshot=snapshot)).__aenter__()
    assert gone.value.cause == SNAPSHOT_MISSING


async def test_what_a_snapshot_would_lack_is_found_and_its_size_is_limited(backend):
    async with backend(max_snapshot_size="1m") as sandbox:
        await sandbox.execute("head -c 2000000 /dev/urandom >big; : >/dev/shm/state")
        assert (await sandbox.survey()).unsaved == "shared memory is in use"
        await sandbox.execute("rm /dev/shm/state; setsid sleep 600 >/dev/null 2>&1 &")
        sandbox.keep_processes()
        assert (await sandbox.survey()).unsaved == "processes are running"
        with pytest.raises(SnapshotError, match="max_snapshot_size"):
            await sandbox.take_snapshot(None)


@pytest.mark.slow
async def test_a_kept_snapshot_outlives_the_one_that_it_started_from(backend):
    async with backend() as original:
        await original.execute("echo set up >first; rm /etc/issue; : >dropped")
        async with saved(original) as below, backend(SandboxSpec(snapshot=below)) as copy:
            await copy.execute("echo worked >second; rm dropped")
            kept = await copy.take_snapshot(None, kept=True)
    try:
        assert kept.id not in [each.id for each in await copy.kept_snapshots(copy.config)]  # We still run.
        async with backend(SandboxSpec(snapshot=kept)) as again:
            assert (await again.execute("[ ! -e /etc/issue -a ! -e dropped ]")).ok
            assert (await again.execute("cat *")).output == "set up\nworked\n"
    finally:
        await copy.remove_snapshot(copy.config, kept.id)


async def test_a_snapshot_that_gc_removes_while_it_is_copied_does_not_start(monkeypatch):
    backend, copy = backends.ISOLATED["bubblewrap"], bubblewrap_snapshots._copy
    async with backend() as original, saved(original, kept=True) as kept:

        async def copy_as_gc_removes(*arguments):
            complaint = await copy(*arguments)
            await original.remove_snapshot(original.config, kept.id)
            return complaint

        monkeypatch.setattr(bubblewrap_snapshots, "_copy", copy_as_gc_removes)
        with pytest.raises(InfraError, match="removed meanwhile"):
            async with backend(SandboxSpec(snapshot=kept)):
                pass


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (":", "192.0.2.2"),
        pytest.param("echo nameserver 192.0.2.3 >/etc/resolv.conf", "192.0.2.3", marks=pytest.mark.slow),
    ],
)
async def test_a_copy_has_todays_name_server_unless_the_original_chose_its_own(change, expected):
    backend = backends.ISOLATED["debian"]
    async with backend(extra_args=["--dns=192.0.2.1"]) as original:
        await original.execute(change)
        async with (
            saved(original) as snapshot,
            backend(SandboxSpec(snapshot=snapshot), extra_args=["--dns=192.0.2.2"]) as copy,
        ):
            assert (
                await copy.execute("grep ^nameserver /etc/resolv.conf")
            ).output == f"nameserver {expected}\n"


async def test_a_volume_is_a_reason_not_to_save():
    async with backends.busybox(extra_args=["--tmpfs", "/data"]) as sandbox:
        assert (await sandbox.survey()).unsaved == "/data is a volume"


OWNER = """
import asyncio, sys
from mimoagent.environments.base import RUN_LABEL
from mimoagent.environments.spec import SandboxSpec
from tests.environments import backends

async def main():
    backend, labels = backends.ISOLATED[sys.argv[1]], {RUN_LABEL: sys.argv[2]}
    async with backend(SandboxSpec(labels=labels)) as original:
        snapshot = await original.take_snapshot(None)
    async with backend(SandboxSpec(labels=labels, snapshot=snapshot)):
        print(flush=True)
        await asyncio.sleep(600)

asyncio.run(main())
"""


@pytest.mark.slow
@pytest.mark.parametrize(("name", "while_it_runs", "left_to_gc"), [("debian", 2, 0), ("bubblewrap", 0, 2)])
async def test_a_snapshot_ends_with_its_owner_or_with_gc(name, while_it_runs, left_to_gc):
    run, unstarted = unique(), backends.ISOLATED[name]()

    async def found():
        return await unstarted.sandboxes_of(unstarted.config, run)

    async def has_settled():
        return len(await found()) == left_to_gc

    with subprocess.Popen(
        [sys.executable, "-c", OWNER, name, run], cwd=ROOT, stdout=subprocess.PIPE
    ) as owner:
        try:
            assert await asyncio.to_thread(owner.stdout.readline)
            assert len(await found()) == while_it_runs
            assert run not in [each.run for each in await unstarted.leftovers(unstarted.config)]
        finally:
            owner.kill()
    await backends.eventually(has_settled)
    await unstarted.remove_leftovers(unstarted.config, await found())
    assert not await found()


@pytest.mark.slow
async def test_docker_keeps_no_image_of_removed_snapshots():
    labels = {RUN_LABEL: unique()}
    async with (
        backends.busybox(SandboxSpec(labels=labels)) as original,
        saved(original) as below,
        backends.busybox(SandboxSpec(labels=labels, snapshot=below)) as copy,
    ):
        kept = await copy.take_snapshot(None, kept=True)
    await copy.remove_snapshot(copy.config, kept.id)
    assert not cli("images", "--all", "--quiet", f"--filter=label={RUN_LABEL}={labels[RUN_LABEL]}").strip()
