"""Installing, packing and unpacking. The registry here is a server of our own, and npm is the real one."""

import asyncio
import base64
import dataclasses
import functools
import hashlib
import http.server
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import threading
import zlib

import pytest

from mimoagent import registry
from mimoagent.agents.blackbox import payloads
from mimoagent.agents.blackbox.clis import NAMES
from mimoagent.agents.blackbox.config import CliConfig
from mimoagent.agents.blackbox.payloads import packages, store
from mimoagent.agents.blackbox.payloads.packages import GitHubRelease, Npm
from mimoagent.errors import InfraError
from mimoagent.testing import ScriptedModel
from tests.agents.blackbox.stand_in import StandIn, make_payload
from tests.agents.blackbox.support import need_cli, roll_out, worker
from tests.support import engines

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="payloads are built on Linux")
needs_npm = pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")

TOOL = Npm(name="tool", version="1.0.0", package="tool", entry="run")


def archive_of(files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text), 0o600
            tar.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


class Site(http.server.ThreadingHTTPServer):
    def __init__(self, root):
        self.root, self.asked = root, []
        site = self

        class Handler(http.server.SimpleHTTPRequestHandler):
            def log_request(self, *_):
                site.asked.append(self.path)

        root.mkdir()
        super().__init__(("127.0.0.1", 0), functools.partial(Handler, directory=root))
        self.url = f"http://127.0.0.1:{self.server_port}"

    def put(self, path, data):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_bytes(data)

    def publish(self, text):
        facts = {"name": "tool", "version": "1.0.0", "scripts": {"postinstall": f"touch {self.root}/ran"}}
        data = archive_of({"package/package.json": json.dumps(facts), "package/run": text})
        self.put("tool.tgz", data)
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()
        versions = {"1.0.0": {**facts, "dist": {"tarball": f"{self.url}/tool.tgz", "integrity": integrity}}}
        self.put(
            "tool",
            json.dumps({"name": "tool", "dist-tags": {"latest": "1.0.0"}, "versions": versions}).encode(),
        )


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path / "site") as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def mirror(site, tmp_path, monkeypatch):
    """The `install_env` of `site`. The runtime is left out: the real CLIs' tests cover it."""
    (tmp_path / "runtime").mkdir()
    monkeypatch.setattr(store, "_runtime", lambda *_: tmp_path / "runtime")
    npm = {"cache": str(tmp_path / "npm"), "update_notifier": "false", "fetch_retries": "0"}
    env = {f"npm_config_{key}": value for key, value in npm.items()}
    return {"NPM_REGISTRY": site.url, "GITHUB_BASE": site.url, **env}


async def refusal(package, **keys):
    with pytest.raises(InfraError) as raised:
        await payloads.obtain(package, CliConfig(**keys))
    assert raised.value.fatal
    return str(raised.value)


@needs_npm
async def test_many_rollouts_install_once_from_the_mirror_with_scripts_off(site, mirror):
    site.publish("the tool")
    config = CliConfig(version="latest", install_env=mirror)
    [payload] = set(await asyncio.gather(*(payloads.obtain(TOOL, config) for _ in range(50))))
    entry = payload.directory / "app/node_modules/tool/run"
    assert (payload.package.version, entry.read_text()) == ("1.0.0", "the tool")
    assert entry.stat().st_mode & 0o777 == 0o755
    assert not (site.root / "ran").exists()

    site.asked.clear()
    payloads._ready.clear()  # as in another process
    assert await payloads.obtain(TOOL, CliConfig(install_env=mirror)) == payload
    assert site.asked == []


@needs_npm
async def test_a_mirror_that_serves_other_content_than_the_lock_is_refused(
    site, mirror, tmp_path, monkeypatch
):
    site.publish("the tool")
    monkeypatch.setattr(packages, "LOCKS", tmp_path)
    tool = dataclasses.replace(TOOL, arch=store.host_architecture())
    tool.lock_file.write_text(tool.resolve(store.Clients(mirror, 200), tmp_path))
    site.publish("something else")
    assert "EINTEGRITY" in await refusal(
        TOOL, install_env={**mirror, "npm_config_cache": str(tmp_path / "new")}
    )
    assert store.built(TOOL) is None


async def test_a_missing_tool_is_named(tmp_path):
    message = await refusal(TOOL, install_env={"PATH": str(tmp_path)})
    assert "takes uv, micromamba, mamba or conda; none is on PATH" in message


async def test_an_install_that_hangs_is_stopped(tmp_path, mirror):
    (tmp_path / "npm-bin").mkdir()
    (npm := tmp_path / "npm-bin/npm").write_text("#!/bin/sh\nexec /bin/sleep 600\n")
    npm.chmod(0o755)
    message = await refusal(TOOL, install_env={"PATH": str(npm.parent)}, install_timeout=0.5)
    assert "npm was not done after agent.install_timeout" in message


async def test_a_release_comes_from_the_mirror_and_is_checked(site, mirror):
    release = GitHubRelease(name="rel", version="2.0", repository="a/b", asset="rel.tar.gz", binary="rel")
    site.put("a/b/releases/download/v2.0/rel.tar.gz", archive_of({"folder/rel": "the binary"}))
    assert "SHA-256" in await refusal(release, install_env={**mirror, "REL_SHA256": "0" * 64})
    payload = await payloads.obtain(release, CliConfig(install_env=mirror))
    assert (payload.directory / "app/rel").read_text() == "the binary"


@pytest.mark.parametrize("key", ["payload_path", "payload_url", "STAND_IN_PAYLOAD", "STAND_IN_PAYLOAD_URL"])
async def test_a_packed_payload_is_taken_by_path_or_url(key, site, tmp_path):
    sha256 = store.pack(make_payload(tmp_path / "payload"), archive := site.root / "p.tar.gz")
    place = f"{site.url}/p.tar.gz" if key.lower().endswith("url") else str(archive)
    keys = {key: place} if key.islower() else {"install_env": {key: place}}
    assert "SHA-256" in await refusal(StandIn.package, payload_sha256="0" * 64, **keys)
    payload = await payloads.obtain(StandIn.package, CliConfig(payload_sha256=sha256, **keys))
    assert os.access(payload.directory / "python/bin/python3", os.X_OK)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "No such file"),
        (b"<html>", "not a sound archive"),
        (archive_of({"big": os.urandom(9000).hex()})[:-4000], "not a sound archive"),
        (archive_of({"../../escaped": "x"}), "not a sound archive"),
        (archive_of({"bin/cli": "x"}), "make a payload with `mimoagent payload stand-in -o DIR`"),
    ],
    ids=["missing", "html", "cut", "escaping", "foreign"],
)
async def test_a_bad_archive_is_refused_with_the_reason(content, complaint, tmp_path):
    if content:
        (tmp_path / "p.tar.gz").write_bytes(content)
    assert complaint in await refusal(StandIn.package, payload_path=str(tmp_path / "p.tar.gz"))
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize("name", [name for name in NAMES if name != "mimocode"])
def test_every_pin_has_a_lock_with_no_address(name):
    package = registry.resolve("agent", name).package
    lock = package.lock_file.read_text()
    assert package.name == name
    assert package.version in lock
    assert "://" not in lock


def contents(root):
    def of(path):
        if path.is_symlink():
            return path.readlink()
        return path.stat().st_mode, path.is_file() and zlib.crc32(path.read_bytes())

    return {path.relative_to(root): of(path) for path in root.rglob("*")}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", [name for name in NAMES if name != "mimocode"])
async def test_a_real_payload_comes_out_of_its_archive_unchanged(name, tmp_path):
    if not os.environ.get("MIMOAGENT_TEST_ALL_CLIS"):
        pytest.skip("only scripts/test_coding_clis.sh packs every CLI")
    built = need_cli(name)
    os.environ["MIMOAGENT_CACHE_DIR"] = str(tmp_path / "cache")
    store.pack(built, archive := tmp_path / "payload.tar.gz")
    try:
        package = registry.resolve("agent", name).package
        payload = await payloads.obtain(package, CliConfig(payload_path=str(archive)))
        assert contents(payload.directory) == contents(built)
    finally:
        shutil.rmtree(tmp_path)


async def test_the_build_script_writes_an_archive_that_runs(tmp_path):
    need_cli("claude-code")
    script = engines.ROOT / "scripts/harness_payloads/build_harness_payloads.sh"
    env = {**os.environ, "BBH_OUT": str(tmp_path), "PATH": f"{os.path.dirname(sys.executable)}:/usr/bin:/bin"}  # noqa: PTH120
    sha256, archive = subprocess.run(
        [script, "claude-code"], env=env, capture_output=True, text=True, check=True
    ).stdout.split()
    assert archive == str(tmp_path / f"claude-code-2.1.269-linux-{store.host_architecture()}.tar.gz")

    os.environ["MIMOAGENT_CACHE_DIR"] = str(tmp_path / "cache")
    agent = {"type": "claude-code", "payload_path": archive, "payload_sha256": sha256}
    with ScriptedModel(worker({"Do it.": "rg --version > done"})) as server:
        rollout = await roll_out(
            tmp_path / "run", agent, server.config(), {"test_command": "grep ripgrep done"}
        )
    assert rollout.result.exit_status == "Completed - Pass", rollout
    shutil.rmtree(tmp_path / "cache")


def test_a_python_payload_starts_without_compiling_anything():
    python = need_cli("hermes") / "python/bin/python3"
    trace = subprocess.run(
        [python, "-IBvc", "import asyncio, yaml"], capture_output=True, text=True, check=True
    )
    assert "asyncio/__pycache__/tasks" in trace.stderr
    assert "bytecode is stale" not in trace.stderr


async def test_an_image_without_glibc_is_told_so(tmp_path, busybox):
    need_cli("codex")
    model = {"model_name": "never-asked", "base_url": "http://127.0.0.1:1/v1"}
    rollout = await roll_out(tmp_path, {"type": "codex"}, model, {"files": {}}, {"image": busybox})
    assert (rollout.result.error_cause, rollout.result.reward) == ("image_unfit", None)
    assert "it needs glibc 2.28 or later, and the image has no glibc" in rollout.result.error


def test_the_command_refuses_an_agent_that_is_no_cli():
    done = subprocess.run(
        [sys.executable, "-m", "mimoagent", "payload", "default"], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert "default is not a coding CLI; choose from claude-code, codex" in done.stderr
