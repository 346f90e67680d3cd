"""What every backend promises. Nothing here harms the machine that it runs on."""

import asyncio
import errno
import os
import random
import shlex
import tracemalloc

import pytest

from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import InfraError
from tests.environments.backends import SMALLER_FLOODS, is_running, runs_on_host, wait_for_file

AWKWARD = 'it\'s "$HOME" `id` $(id) \\n * ; -- \n é \x81 %s'
# Each adds its process id to the file `pids`. macOS has no setsid command.
ESCAPES = """
sleeper='echo $$ >>pids; exec sleep 600'; : >pids
sh -c "$sleeper" &
(sh -c "$sleeper" &)
($(command -v setsid) sh -c "trap '' TERM HUP; $sleeper" >/dev/null 2>&1 &)
(env $([ -d /proc ] && echo -i setsid) /bin/sh -c "$sleeper" &)
until [ $(wc -l <pids) -eq 4 ]; do sleep 0.05; done; cp pids ready
"""


async def survivors(sandbox, pids):
    return [pid for pid in pids.split() if await is_running(sandbox, pid)]


async def test_a_command_gives_its_output_in_order_and_its_status(sandbox):
    result = await sandbox.execute("echo a; echo b >&2; echo c >/dev/stdout; printf d; exit 7")
    assert (result.data, result.returncode, result.reason, result.omitted) == (b"a\nb\nc\nd", 7, "ok", 0)
    assert (await sandbox.execute("")).ok
    assert (await sandbox.execute("no-such-program")).returncode == 127
    assert (await sandbox.execute("kill -9 $$")).returncode == 137
    assert (await sandbox.execute("echo 'unclosed")).returncode == 2
    assert (await sandbox.execute("echo a\0b")).returncode == 126
    assert (await sandbox.execute("echo \ud800")).ok
    assert (await sandbox.execute(f"printf %s {shlex.quote(AWKWARD)}")).output == AWKWARD


async def test_each_command_gets_a_fresh_shell_no_stdin_and_default_signals(sandbox):
    await sandbox.execute("export A=1; cd /; f() { :; }; exec >/dev/null; set -e")
    assert (await sandbox.execute('echo "$A"; pwd; cat; read line')).output == f"\n{sandbox.cwd}\n"
    for name, status in [("INT", 130), ("TERM", 143), ("HUP", 129), ("PIPE", 141)]:
        assert (await sandbox.execute(f"sh -c 'kill -{name} $$'; exit $?")).returncode == status
    has_bash = (await sandbox.execute("command -v bash")).ok
    assert bool((await sandbox.execute("printf %s $BASH_VERSION")).data) == has_bash


async def test_variables_and_directory(backend):
    async with backend(SandboxSpec(env={"B": "task"}), env={"A": "config", "B": "config"}) as sandbox:
        sandbox.env["C"] = AWKWARD
        show = 'printf %s "$A,$B,$C"'
        assert (await sandbox.execute(show)).output == f"config,task,{AWKWARD}"
        assert (await sandbox.execute(show, env={"C": "call", "PATH": "/no"})).output == "config,task,call"
        with pytest.raises(ValueError, match="not a name"):
            await sandbox.execute("true", env={"A;id": ""})

        await sandbox.write_file(f"{AWKWARD}/file", b"found")
        assert (await sandbox.execute("cat file", cwd=AWKWARD)).data == b"found"
        missing = await sandbox.execute("echo ran", cwd="missing")
        assert missing.returncode == 1
        assert missing.output == f"cannot enter the working directory {sandbox.cwd}/missing\n"
        sandbox.cwd += f"/{AWKWARD}"
        assert (await sandbox.execute("cat file")).data == await sandbox.read_file("file") == b"found"


async def test_a_background_child_lives_on_and_its_output_stays_out(sandbox):
    chatter = "while :; do echo noise; echo noise >&2; echo x >>ticks; sleep 0.01; done"
    pid = (await sandbox.execute(f"({chatter}) & echo $! >pid; echo $!", timeout=60)).output
    pid = pid.replace("noise", "")
    await sandbox.execute("(head -c 3000000 /dev/zero && echo done >flooded) &")
    assert await wait_for_file(sandbox, "flooded") == "done\n"
    for _ in range(3):
        quiet = await sandbox.execute(
            ": >ticks; until [ $(wc -l <ticks) -ge 2 ]; do sleep 0.02; done; echo ok"
        )
        assert quiet.data == b"ok\n"
    assert await is_running(sandbox, pid)


async def test_killing_its_own_process_group_touches_nothing_else(sandbox):
    earlier = (await sandbox.execute("sleep 600 & echo $!")).output
    assert (await sandbox.execute("kill -9 0")).returncode == 137
    assert await is_running(sandbox, earlier)


async def test_a_timeout_kills_all_that_the_command_started_and_no_earlier_job(sandbox, monkeypatch):
    monkeypatch.setattr("mimoagent.environments.stream._EXIT_GRACE", 0)  # as if the machine were slow
    earlier = (await sandbox.execute("(while echo x; do sleep 0.2; done) >&2 & echo $! >earlier")).ok
    result = await sandbox.execute(f"printf 'so far'; {ESCAPES} sleep 600", timeout=2)
    assert earlier
    assert (result.data, result.returncode, result.reason) == (b"so far", None, "timeout")
    assert await survivors(sandbox, (await sandbox.read_file("pids")).decode()) == []
    assert await is_running(sandbox, await sandbox.read_file("earlier"))


async def test_a_timeout_holds_against_a_flood_and_against_unread_input(sandbox):
    flood = await sandbox.execute("yes", timeout=1, max_output=100)
    assert (flood.reason, len(flood.data)) == ("timeout", 100)
    deaf = await sandbox.execute("sleep 600", timeout=0.3, stdin=b"touch leaked\n" * 500_000)
    assert deaf.reason == "timeout"
    assert (await sandbox.execute("ls . /leaked 2>/dev/null | grep leaked")).data == b""
    assert await sandbox.count_processes() == 0


async def test_cancelling_kills_the_command(sandbox):
    call = asyncio.create_task(sandbox.execute(f"{ESCAPES} sleep 600", timeout=600))
    pids = await wait_for_file(sandbox, "ready")
    assert len(await survivors(sandbox, pids)) == 4
    while call.cancel():
        await asyncio.sleep(0.001)
    assert call.cancelled()
    assert await survivors(sandbox, pids) == []


async def test_stop_processes_spares_only_what_was_kept(sandbox):
    service = (await sandbox.execute("sleep 600 & echo $!")).output
    await sandbox.execute("mkfifo go; (read x <go; sleep 600 & echo $! >worker) &")
    sandbox.keep_processes()
    assert await sandbox.count_processes() == 0
    await sandbox.execute(f"{ESCAPES} echo >go")
    worker, pids = await wait_for_file(sandbox, "worker"), await wait_for_file(sandbox, "ready")
    assert await sandbox.count_processes() == 4
    assert await sandbox.stop_processes() == 4
    assert await survivors(sandbox, f"{service} {worker} {pids}") == [service.strip(), worker.strip()]
    assert await sandbox.stop_processes() == 0


async def test_sandboxes_do_not_stop_each_others_processes(backend, sandbox):
    pid = (await sandbox.execute("sleep 600 & echo $!")).output
    async with backend() as other:
        await other.execute("sleep 600 &")
        assert await other.stop_processes() == 1
    assert await is_running(sandbox, pid)


async def test_output_is_bytes_and_is_capped_to_head_and_tail(sandbox):
    data = random.Random(0).randbytes(300_000)
    assert (await sandbox.execute("cat", stdin=data)).data == data
    capped = await sandbox.execute("cat; exit 3", stdin=data, max_output=1000)
    assert (capped.data, capped.omitted, capped.returncode) == (data[:500] + data[-500:], 299_000, 3)
    assert (await sandbox.execute(r"printf 'a\377b'")).output == "a\ufffdb"
    forged = "0" * 32 + ">0 0\n"
    assert (await sandbox.execute(f"printf '{forged}'; exit 1")).returncode == 1


async def test_a_gigabyte_of_output_takes_flat_memory(sandbox):
    megabytes, most = SMALLER_FLOODS.get(sandbox.config.environment_class, (1000, 16 << 20))
    tracemalloc.start()
    try:
        result = await sandbox.execute(
            f"dd if=/dev/zero bs=1000000 count={megabytes} 2>/dev/null", timeout=280
        )
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (result.returncode, len(result.data) + result.omitted) == (0, megabytes * 10**6)
    assert peak < most


async def test_unread_input_and_long_commands(sandbox):
    assert (await sandbox.execute("echo deaf", stdin=b"echo leaked\n" * 100_000)).data == b"deaf\n"
    text = AWKWARD * 10_000
    result = await sandbox.execute(f"cat; printf %s {shlex.quote(text)}; exit 4", stdin=b"input")
    assert (result.output, result.returncode) == (f"input{text}", 4)


async def test_commands_run_at_the_same_time(sandbox):
    meet = "touch here.{0}; until [ $(ls here.* | wc -l) -eq 3 ]; do sleep 0.05; done; echo {0}"
    results = await asyncio.gather(*(sandbox.execute(meet.format(n), timeout=60) for n in range(3)))
    assert [result.data for result in results] == [b"0\n", b"1\n", b"2\n"]
    results = await asyncio.gather(*(sandbox.execute(f"echo {n}") for n in range(30)))
    assert [int(result.data) for result in results] == list(range(30))


async def test_files_keep_their_bytes_and_modes(sandbox, monkeypatch):
    async def mode_of(path):
        return (await sandbox.execute(f"ls -ld {path}")).output[:10]

    for path in [AWKWARD, "-rf", "new/deep/file", f"{sandbox.cwd}/absolute"]:
        assert await sandbox.write_file(path, bytes(range(256))) is False
        assert await sandbox.read_file(path) == bytes(range(256))
    await sandbox.write_file("script", b"old", mode=0o750)
    await sandbox.execute("ln -s script link; ln -s nowhere dangling; mkdir -p tree/branch")
    assert await sandbox.write_file("link", b"") is True
    assert (await sandbox.read_file("script"), await mode_of("script")) == (b"", "-rwxr-x---")
    for path in ["link", "dangling", "tree"]:
        assert await sandbox.write_file(path, b"new", mode=0o600, replace=True) is True
        assert await mode_of(path) == "-rw-------"
    assert await sandbox.read_file("script") == b""

    commands, run = [], sandbox._runner.run
    monkeypatch.setattr(sandbox._runner, "run", lambda command: commands.append(1) or run(command))
    big = random.Random(0).randbytes(50_000_000)
    await sandbox.write_file("big", big)
    intact = await sandbox.read_file("big") == big
    assert intact
    assert len(commands) == 2


async def test_file_errors_are_os_errors_and_never_hang(sandbox):
    await sandbox.execute("mkfifo fifo; mkdir dir; printf 12345 >file")
    read, write = sandbox.read_file, lambda path: sandbox.write_file(path, b"x" * 200_000)
    for operation, path, code in [
        (read, "missing/file", errno.ENOENT),
        *[(operation, "dir", errno.EISDIR) for operation in (read, write)],
        *[(operation, "file/child", errno.ENOTDIR) for operation in (read, write)],
        *[(op, path, errno.EINVAL) for op in (read, write) for path in ("fifo", "/dev/zero", "a\0b")],
        (write, "new/", errno.EISDIR),
        (lambda path: read(path, max_bytes=4), "file", errno.EFBIG),
    ]:
        with pytest.raises(OSError) as caught:
            await operation(path)
        assert (caught.value.errno, caught.value.filename) == (code, path)
    assert await read("file", max_bytes=5) == b"12345"


async def test_upload(sandbox, tmp_path):
    (tmp_path / "empty dir").mkdir()
    (tmp_path / ".hidden").write_bytes(b"\xff\0")
    (tmp_path / "run").write_text("#!/bin/sh\necho ran")
    (tmp_path / "run").chmod(0o755)
    (tmp_path / "link").symlink_to("run")
    if os.getuid() == 0:
        os.chown(tmp_path / "run", 1234, 1234)
    await sandbox.upload(tmp_path, "a/b")
    check = "[ -d 'empty dir' ] && [ -L link ] && [ -O run ] && ./link && cat .hidden"
    assert (await sandbox.execute(check, cwd="a/b")).data == b"ran\n\xff\0"
    await sandbox.upload(tmp_path / "empty dir", "nothing")
    assert (await sandbox.execute("[ -d nothing ]")).ok
    with pytest.raises(NotADirectoryError):
        await sandbox.upload(tmp_path, "a/b/run")
    with pytest.raises(FileNotFoundError):
        await sandbox.upload(tmp_path / "missing", "a")


async def test_a_raw_stream_and_the_end_of_a_sandbox(backend):
    async with backend() as sandbox:
        stream = await sandbox.open_stream(["cat"])
        await stream.write(b"\0\xff")
        assert await stream.read() == b"\0\xff"
        await stream.close()
        assert await stream.read() == b""
        pid = (await sandbox.execute("sleep 600 & echo $!")).output
        sandbox.keep_processes()
    assert sandbox.isolated or not runs_on_host(pid)
    with pytest.raises(InfraError, match="stopped"):
        await sandbox.execute("true")
