import asyncio
import contextlib
import errno
import os
import platform
import shutil
import signal
import subprocess

import pytest

from mimoagent.environments.bubblewrap import cgroups
from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import InfraError, InputError, SandboxWreckedError
from mimoagent.testing import ScriptedModel
from tests.environments.backends import bubblewrap
from tests.support import daemonless, runs
from tests.support.disks import need_mounts


def busybox(spec=None, **keys):
    return bubblewrap(spec, image="testbed/busybox", **keys)


@pytest.fixture
def with_cgroups():
    if not {"memory", "cpu", "pids"} <= cgroups._parents().keys():
        pytest.skip("needs the right to make cgroups")


async def test_every_stream_has_dockers_capabilities_and_no_more():
    async with busybox() as sandbox:
        for user, effective in [(None, "a00425fb"), ("root:0", "a00425fb"), ("nobody", "00000000")]:
            shown = await sandbox.execute(
                "grep CapPrm /proc/self/status; mount -t tmpfs a /tmp 2>&-", user=user
            )
            assert (shown.output, shown.ok) == (f"CapPrm:\t00000000{effective}\n", False)


async def test_no_stream_reaches_a_keyring():
    number = {"x86_64": 250, "aarch64": 219}[platform.machine()]
    ask = (
        f"import ctypes as c; c.CDLL(None, use_errno=True).syscall({number}, 0, -3, 1); print(c.get_errno())"
    )
    async with bubblewrap() as sandbox:
        for user in (None, "nobody"):
            assert (await sandbox.execute(f"python3 -c '{ask}'", user=user)).output == f"{errno.EPERM}\n"


async def test_a_setuid_program_works_for_a_user_but_on_none_of_roots_streams():
    async with bubblewrap() as sandbox:
        await sandbox.execute("cp /usr/bin/id /id && chmod u+s /id")
        assert (await sandbox.execute("/id -u", user="nobody")).output == "0\n"
        for user in (None, "root:0"):
            assert (await sandbox.execute("setpriv --reuid 7 /id -u", user=user)).output == "7\n"


async def test_a_payload_is_mounted_and_cannot_be_changed(tmp_path):
    (source := tmp_path / "a b,\\c#é").mkdir()
    (source / "file").write_text("before")
    source.chmod(0o777)
    async with busybox(SandboxSpec(mounts={"/opt/payload": source})) as sandbox:
        assert await sandbox.provide(source, "/opt/payload") == "/opt/payload"
        (source / "file").write_text("after")
        shown = await sandbox.execute("cat file; touch new", cwd="/opt/payload")
        assert shown.output == "aftertouch: new: Read-only file system\n"


async def test_limits_hold_on_every_stream(with_cgroups):
    async with busybox(SandboxSpec(memory_mb=64), memory_limit="8g", cpu_limit="500m") as sandbox:
        for user in (None, "nobody"):
            hog = await sandbox.execute("dd if=/dev/zero of=/dev/null bs=200M count=1", user=user)
            assert hog.returncode == 137
        paths = sandbox._cgroups._paths
        [quota] = [*paths["cpu"].glob("cpu.max"), *paths["cpu"].glob("cpu.cfs_quota_us")]
        assert quota.read_text().split()[0] == "50000"
    assert not any(path.exists() for path in paths.values())


async def test_a_task_may_ask_for_more_processors_than_we_have(with_cgroups, monkeypatch):
    async with busybox(cpu_limit=1) as outer:
        if not (ours := outer._cgroups._paths["cpu"]).joinpath("cpu.cfs_quota_us").exists():
            pytest.skip("only cgroup version 1 refuses it")
        monkeypatch.setattr(cgroups, "_parents", lambda: {"cpu": ours})
        async with busybox(SandboxSpec(cpus=64)) as sandbox:
            assert (await sandbox.execute("true")).ok


async def test_filling_the_memory_for_good_is_a_wreck(with_cgroups):
    async with busybox(memory_limit="16m") as sandbox:
        with pytest.raises(SandboxWreckedError):
            for _ in range(20):
                await sandbox.execute("cat /dev/zero >>/dev/shm/hog")


async def test_using_up_the_process_limit_is_never_an_infrastructure_error(with_cgroups):
    async with busybox(pids_limit=40) as sandbox:
        refused = await sandbox.execute("for n in $(seq 50); do sleep 600 & done")
        assert "can't fork" in refused.output or refused.reason == "stream_lost"
        with contextlib.suppress(SandboxWreckedError):
            await sandbox.stop_processes()
            assert (await sandbox.execute("echo fine")).data == b"fine\n"


async def test_limits_that_cannot_hold_are_named_once(monkeypatch, caplog):
    monkeypatch.setattr(cgroups, "_parents", dict)
    monkeypatch.setattr(cgroups, "_reported", set())
    for _ in range(2):
        async with busybox(memory_limit="1g"):
            pass
    assert caplog.text.count("no limit on: memory, the number of processes.") == len(caplog.records) == 1


def test_under_cgroup_version_2_a_sandbox_goes_beside_us(tmp_path, monkeypatch):
    """A directory stands in for the kernel's files."""
    (parent := tmp_path / "user.slice").mkdir()
    (parent / "cgroup.subtree_control").write_text("cpu memory\n")
    parents = cgroups.find_parents(tmp_path, "0::/user.slice/our.scope\n")
    assert parents == {"cpu": parent, "memory": parent}
    assert cgroups.find_parents(tmp_path, "0::/\n") == {}
    monkeypatch.setattr(cgroups, "_parents", lambda: parents)
    (directory := tmp_path / "sandbox").mkdir()
    (made := cgroups.Cgroups(directory, {"memory": 1 << 30, "cpu": 1.5})).create()
    written = {path.name: path.read_text() for path in (parent / "sandbox").iterdir()}
    assert written == {"memory.max": "1073741824", "cpu.max": "150000 100000"}
    assert made.entrances == [str(parent / "sandbox/cgroup.procs")]


async def test_ending_the_sandbox_from_inside_is_a_wreck():
    async with bubblewrap() as sandbox:
        with pytest.raises(SandboxWreckedError, match="ended from inside, with status 137"):
            await sandbox.execute("prlimit --pid 1 --cpu=0; while kill -INT 1; do :; done", timeout=60)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
async def test_a_signal_from_outside_is_not_the_agents_doing(number):
    async with busybox() as sandbox:
        call = asyncio.create_task(sandbox.execute("sleep 600", timeout=60))
        await asyncio.sleep(0.1)
        os.kill(sandbox._sandbox.process.pid, number)
        with pytest.raises(InfraError) as caught:
            await call
    assert (caught.value.cause, caught.value.fatal) == ("sandbox_lost", False)


async def test_a_host_that_starts_no_shell_is_not_the_agents_wreck(monkeypatch):
    async with busybox() as sandbox:
        monkeypatch.setattr("sys.executable", shutil.which("false"))
        with pytest.raises(InfraError) as caught:
            await sandbox.execute("true", user="nobody")
    assert (caught.value.cause, caught.value.fatal) == ("engine_overloaded", False)


def test_a_bare_path_is_refused(tmp_path):
    with pytest.raises(InputError, match="oci-archive:"):
        (sandbox := bubblewrap(image=str(tmp_path))).check_spec(sandbox.config, SandboxSpec())


# Each is a shell script that spoils a private namespace, and then the remedy that must be named.
UNFIT = {
    "masked-proc": ("mount --bind /dev/null /proc/keys", "procMount: Unmasked"),
    "store-on-overlay": (
        "mkdir a b c store; mount -t overlay overlay -o lowerdir=a,upperdir=b,workdir=c store",
        "on a local disk",
    ),
    "no-user-namespaces": (
        'set -- unshare -Ur sh -c \'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"\' sh "$@"',
        "User namespaces are off here",
    ),
    "no-skopeo": ("mount --bind /dev/null $(command -v skopeo)", "apt install bubblewrap skopeo"),
}


@pytest.mark.parametrize(("case", "command"), [*((case, "doctor") for case in UNFIT), ("masked-proc", "run")])
def test_where_it_cannot_work_doctor_and_a_run_name_the_remedy(case, command, tmp_path):
    need_mounts()
    spoil, remedy = UNFIT[case]
    with ScriptedModel(lambda request: "Done.") as model:
        block = daemonless.bubblewrap_block(image="testbed/busybox", store=str(tmp_path / "store"))
        flags = runs.arguments(tmp_path, runs.config(model, block), [runs.task()])
        words = ["doctor", *flags[:2]] if command == "doctor" else flags
        argv = ["unshare", "--mount", "sh", "-ec", f'{spoil}; exec "$@"', "sh", *runs.COMMAND, *words]
        done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
        assert command == "doctor" or model.requests == []
    assert done.returncode == 1
    assert remedy in " ".join((done.stdout + done.stderr).split())
