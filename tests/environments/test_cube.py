"""The `cube` backend's own keys, snapshots and verdicts, through the real SDK."""

import asyncio
import json
import os
import socket
import ssl
import subprocess
from unittest import mock

import pytest
from aiohttp import web

from mimoagent.config.block import parse_block
from mimoagent.environments.cube import CubeConfig, CubeEnvironment
from mimoagent.environments.cube import environment as backend
from mimoagent.environments.spec import ImageBuild, SandboxSpec
from mimoagent.errors import InfraError, InputError, SandboxWreckedError
from tests.environments import services
from tests.environments.backends import cube, eventually, wait_for_file

pytestmark = services.NO_SDK_WARNINGS


@pytest.fixture
def name():
    return "cube"


def test_the_sdks_own_commands_work_on_the_stand_in(service):
    """So the stand-in's envd, which our streams are tested on, is held to the SDK."""
    import cubesandbox

    with cubesandbox.Sandbox.create("testbed/debian", network={"allow_public_traffic": False}) as sandbox:
        result = sandbox.commands.run("id -un; echo b >&2; cat; exit 3", user="nobody")
    assert (result.stdout, result.stderr[-2:], result.exit_code) == ("nobody\n", "b\n", 3)


async def test_every_key_reaches_the_service(service, tmp_path):
    (tmp_path / "file").write_text("mounted")
    mounts = [{"hostPath": str(tmp_path), "mountPath": "/data", "readOnly": True}]
    spec = SandboxSpec(image="not/used", labels={"run": "1"}, block_network=True)
    async with cube(spec, host_mounts=mounts, metadata={"a": "b"}, lease=90, cwd=None) as sandbox:
        assert (await sandbox.execute("pwd; cat /data/file")).output == "/testbed\nmounted"
        assert await sandbox.stop_processes() == 0
        assert (await sandbox.execute("pgrep -fx 'sleep 88888'")).ok  # the template's own service
    [request] = service.calls("create")
    assert json.loads(request["metadata"].pop("host-mount")) == mounts
    assert request == {
        "templateID": "testbed/debian",
        "timeout": 90,
        "metadata": {"app": "mimoagent", "a": "b", "run": "1"},
        "allow_internet_access": False,
        "network": {"allowPublicTraffic": False},
    }


async def test_rollback_and_clones_start_from_the_snapshot():
    async def state(sandbox):
        return (await sandbox.execute('echo "$(cat file) $STEP ${PWD##*/}"')).output.strip()

    async with cube() as sandbox:
        await sandbox.write_file("sub/file", b"saved")
        sandbox.cwd, sandbox.env["STEP"] = "/work/sub", "1"
        snapshot = await sandbox.snapshot()
        await sandbox.write_file("file", b"later")
        sandbox.env["STEP"] = "2"
        async with sandbox.clone(snapshot) as clone:
            assert (await state(clone), await state(sandbox)) == ("saved 1 sub", "later 2 sub")
            await clone.write_file("file", b"the clone's")
        await sandbox.rollback(snapshot)
        assert await state(sandbox) == "saved 1 sub"

        await sandbox.delete_snapshot(snapshot)
        with pytest.raises(InfraError, match=snapshot.id) as caught:
            await sandbox.clone(snapshot).__aenter__()
        assert not caught.value.fatal
        with pytest.raises(InfraError, match="cannot roll back"):
            await sandbox.rollback(snapshot)
        assert await state(sandbox) == "saved 1 sub"


async def test_a_snapshot_holds_none_of_our_shells_and_knows_what_was_kept(service):
    async with cube(block_network=True) as sandbox:
        await sandbox.execute("sleep 600 &")
        sandbox.keep_processes()
        running = asyncio.create_task(
            sandbox.execute("sleep 601 & echo x >up; until [ -e go ]; do sleep 0.05; done")
        )
        await wait_for_file(sandbox, "up")
        with pytest.raises(RuntimeError, match="still running"):
            await sandbox.snapshot()
        await sandbox.write_file("go", b"")
        assert (await running).ok

        snapshot = await sandbox.snapshot()

        async def has_one_shell():
            return (await sandbox.execute("pgrep -fc '^tee -a'")).output == "1\n"

        await eventually(has_one_shell, timeout=10)
        assert await sandbox.stop_processes() == 1
        async with sandbox.clone(snapshot) as clone:
            assert clone._runner.tags.kept == sandbox._runner.tags.kept
    assert [call["allow_internet_access"] for call in service.calls("create")] == [False, False]


@pytest.mark.parametrize(
    ("method", "status", "kind"), [("Start", 502, SandboxWreckedError), ("SendInput", 413, InfraError)]
)
async def test_a_daemon_that_is_gone_is_a_wreck_and_a_proxy_that_fails_is_not(service, method, status, kind):
    async with cube(lease=8) as sandbox:
        service.fail(method, *[status] * 1000)
        service.cut()
        with pytest.raises(kind, match="no stream to it worked"):
            await sandbox.execute("true")


async def test_a_failed_renewal_is_tried_again(service):
    async with cube(lease=8):
        service.fail("set_timeout", 500, 409)
        await eventually(lambda: len(service.calls("set_timeout")) >= 3)


async def test_an_old_daemon_that_cannot_close_input_ends_the_process(service):
    async with cube() as sandbox:
        stream = await sandbox.open_stream(["cat", "-", "/marker"])
        service.fail("CloseStdin", 404)
        await stream.close()
        assert not (await sandbox.execute("pgrep -fx 'cat - /marker'")).ok


async def test_a_full_cluster_is_waited_for_and_another_failure_is_not(service):
    service.fail("create", "full", "full")
    async with cube() as sandbox:
        assert (await sandbox.execute("true")).ok
    service.fail("create", 500)
    with pytest.raises(InfraError) as caught:
        await cube().__aenter__()
    assert (caught.value.cause, len(service.calls("create"))) == ("sandbox_start_failed", 4)


async def test_what_the_service_does_not_provide_is_said(service, caplog):
    backend._warn_once.cache_clear()
    async with cube():
        assert "access token" not in caplog.text
    sandbox = cube(SandboxSpec(memory_mb=512), metadata={"stand-in": "without tokens"})
    CubeEnvironment.check_spec(sandbox.config, sandbox.spec)
    async with sandbox:
        assert "no access token" in caplog.text
    assert caplog.text.count("a task's memory") == 1


async def test_a_missing_template_stops_the_run(service):
    with pytest.raises(InfraError, match="absent") as caught:
        await cube(template_id="absent").__aenter__()
    assert (caught.value.cause, caught.value.fatal) == ("image_pull_failed", True)


async def test_a_service_that_is_away_stops_the_run(service, monkeypatch):
    monkeypatch.setattr("mimoagent.environments.cube.environment.BRIEFLY", 0.1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        config = cube(api_url=f"http://127.0.0.1:{deaf.getsockname()[1]}").config
        with pytest.raises(InfraError, match=r"not reached.*127\.0\.0\.1") as caught:
            await CubeEnvironment.check_engine(config)
    assert (caught.value.cause, caught.value.fatal) == ("engine_lost", True)


async def test_ssl_cert_file_is_trusted(service, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)

    async def no_sandboxes(request):
        return web.json_response([])

    runner = web.ServerRunner(web.Server(no_sandboxes))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    url = f"https://127.0.0.1:{runner.addresses[0][1]}"
    try:
        with mock.patch.dict(os.environ):
            with pytest.raises(InfraError, match="cannot be trusted"):
                await CubeEnvironment.check_engine(cube(api_url=url).config)
            await CubeEnvironment.check_engine(cube(api_url=url, ssl_cert_file=str(certificate)).config)
            with pytest.raises(InputError, match="no file"):
                await CubeEnvironment.check_engine(cube(api_url=url, ssl_cert_file="/absent").config)
    finally:
        await runner.cleanup()


def test_a_missing_key_is_named_with_its_variable(monkeypatch):
    monkeypatch.delenv("CUBE_API_URL", raising=False)
    with pytest.raises(InputError, match=r"needs environment.api_url \(or \$CUBE_API_URL\)$"):
        CubeConfig(template_id="t", sandbox_domain="d").check_complete()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"api_url": "cube:3000"}, "api_url: must start with http"),
        ({"proxy_port": 0}, "proxy_port: is not a port"),
        ({"host_mounts": [{"hostPath": "relative", "mountPath": "/a"}]}, "host_mounts.0.hostPath"),
    ],
)
def test_a_bad_key_is_named(keys, words):
    with pytest.raises(InputError, match=words):
        parse_block(CubeConfig, keys, "config")


def test_a_task_with_only_a_dockerfile_is_refused(tmp_path):
    with pytest.raises(InputError, match="only templates"):
        CubeEnvironment.check_spec(CubeConfig(), SandboxSpec(build=ImageBuild(tmp_path)))
