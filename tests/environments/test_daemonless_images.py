"""With no daemon, an image looks as it does under Docker, and the store stays within its size."""

import asyncio
import base64
import functools
import json
import subprocess
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mimoagent.environments.daemonless.names import ImageName
from mimoagent.environments.spec import Compose, ImageBuild, SandboxSpec
from mimoagent.errors import InfraError, InputError
from tests.environments import backends, layered
from tests.environments.engine import cli, unique
from tests.environments.layered import entry, folder, layer
from tests.support import daemonless

ACCOUNTS = layer(
    folder("etc"),
    entry("etc/passwd", "root:x:0:0::/root:/bin/sh\nann:x:1234:1234::/srv/ann:/bin/sh\n"),
    entry("etc/group", "root:x:0:\nann:x:1234:\nstaff:x:50:bob,ann\n"),
)
LOWER = layer(
    *map(folder, ["srv", "srv/opaque", "srv/gone-folder", "srv/becomes-a-file"]),
    *(entry(f"srv/{name}", "old") for name in ["gone", "changed", "opaque/old", "gone-folder/file"]),
    folder("srv/ann", owner=1234, mode=0o750),
    entry("srv/ann/private", "hers", owner=1234, mode=0o600),
    entry("srv/setuid", "#!/bin/sh", owner=1234, mode=0o4755),
    entry("srv/hard", kind=tarfile.LNKTYPE, target="srv/setuid", owner=1234, mode=0o4755),
    entry("srv/link", kind=tarfile.SYMTYPE, target="/etc/passwd", owner=77, mode=0o777),
)
UPPER = layer(
    *map(folder, ["srv", "srv/opaque"]),
    *(entry(f"srv/{name}") for name in [".wh.gone", ".wh.gone-folder", "opaque/.wh..wh..opq"]),
    *(entry(f"srv/{name}", "newer") for name in ["changed", "opaque/new", "becomes-a-file"]),
)
SETTINGS = {"User": "ann", "WorkingDir": "/srv/ann", "Env": ["PATH=/bin", "WORDS=a  b=$(id) 'c'"]}
LOOK = """id; pwd; umask; env | grep -Ev '^(HOSTNAME|SHLVL)=' | sort; cat private; echo
find /srv -type d | sort | xargs stat -c '%n %u %g %a'
find /srv ! -type d | sort | xargs stat -c '%N %u %g %a %s %h'"""
SEEN = """/srv 0 0 755
/srv/ann 1234 1234 750
/srv/opaque 0 0 755
/srv/ann/private 1234 1234 600 4 1
/srv/becomes-a-file 0 0 644 5 1
/srv/changed 0 0 644 5 1
/srv/hard 1234 1234 4755 9 2
'/srv/link' -> '/etc/passwd' 77 77 777 11 1
/srv/opaque/new 0 0 644 5 1
/srv/setuid 1234 1234 4755 9 2
"""
LOGIN = "ann:$2b$04$bo2PRaMUMo8zuF19U1ASL.P9HEx2SPZb7Fm6S5UhJ.YdMM8b7MmPW"
AS_IT_IS = SandboxSpec(image_cwd=True, reads_start_up_files=False)
busybox_layer = functools.cache(layered.busybox_layer)


@pytest.fixture
async def sandbox_of(daemonless_backend, tmp_path):
    """Makes sandboxes with a store of their own."""
    new = functools.partial(
        daemonless_backend, store=str(tmp_path / "a store with spaces"), min_free_disk="0"
    )
    emptied = new(max_store_size="0")
    yield lambda image, spec=None, **keys: new(spec, image=image, **keys)
    await (await emptied.open_store(emptied.config)).evict()


def image_with(path, text, **settings):
    return layered.write(path, [busybox_layer(), layer(entry("text", text))], **settings)


async def run(sandbox, command):
    async with sandbox:
        return (await sandbox.execute(command)).output


def stored(tmp_path, kind):
    return sorted(path.name for path in tmp_path.glob(f"a store*/*/{kind}/*"))


async def test_an_image_from_a_registry_looks_as_it_does_under_docker(sandbox_of, registry, tmp_path):
    layers = [busybox_layer(), ACCOUNTS, LOWER, ACCOUNTS, UPPER]
    image = layered.write(tmp_path / "image", layers, for_two_platforms=True, **SETTINGS)
    name = layered.push(image, f"{registry}/{unique()}")
    seen = await run(sandbox_of(name, AS_IT_IS), LOOK)
    assert seen.startswith("uid=1234(ann) gid=1234(ann) groups=50(staff),1234(ann)\n/srv/ann\n0022\n")
    assert "HOME=/srv/ann\n" in seen
    assert "WORDS=a  b=$(id) 'c'\n" in seen
    assert seen.partition("hers\n")[2] == SEEN
    if not daemonless.ARCHIVES:
        on_docker = backends.docker(AS_IT_IS, image=name, run_args=["--network=none"])
        try:
            assert await run(on_docker, LOOK) == seen
        finally:
            cli("rmi", name, check=False)


async def test_the_images_entrypoint_runs_in_its_directory(sandbox_of, tmp_path):
    up = ["sh", "-c", 'sleep 600 & echo $! >pid; exec "$@"', "sh"]
    image = image_with(tmp_path / "image", "", Entrypoint=up, WorkingDir="/not/yet")
    async with sandbox_of(image, SandboxSpec(entrypoint=())) as sandbox:
        assert await sandbox.stop_processes() == 0
        assert (await sandbox.execute("kill -0 $(cat /not/yet/pid)")).ok


async def test_sandboxes_share_an_image_and_not_their_changes(sandbox_of, tmp_path, caplog):
    caplog.set_level("INFO")
    image = image_with(tmp_path / "image", "first")
    change = "cat /text; echo changed >/text"
    assert await asyncio.gather(*(run(sandbox_of(image), change) for _ in range(3))) == ["first"] * 3
    assert await run(sandbox_of(image), change) == "first"
    assert caplog.text.count("Pulling") == 1
    assert await run(sandbox_of(image_with(tmp_path / "image", "rewritten")), change) == "rewritten"
    assert stored(tmp_path, "scratch") == stored(tmp_path, "locks") == []


async def test_a_tag_is_asked_for_again_only_on_request(sandbox_of, registry, tmp_path, monkeypatch):
    name = layered.push(image_with(tmp_path / "old", "old"), f"{registry}/image:tag")
    assert await run(sandbox_of(name), "cat /text") == "old"
    layered.push(image_with(tmp_path / "new", "new"), name)
    monkeypatch.setattr("mimoagent.environments.daemonless.store._fetched", set())  # As in a new process.
    assert await run(sandbox_of(name), "cat /text") == "old"
    assert await run(sandbox_of(name, always_pull=True), "cat /text") == "new"
    with pytest.raises(InfraError, match=f"cannot pull .*{registry}/absent") as caught:
        await run(sandbox_of(f"{registry}/absent"), "true")
    assert (caught.value.cause, caught.value.fatal) == ("image_pull_failed", False)


@pytest.mark.parametrize("daemonless_backend", [backends.bubblewrap], ids=["bubblewrap"])
@pytest.mark.parametrize("registry", [LOGIN], ids=["login"], indirect=True)
async def test_a_pull_uses_dockers_login(sandbox_of, registry, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    (logins := tmp_path / "config.json").write_text("{}")
    with pytest.raises(InfraError, match=r"(?i)unauthorized|authentication required"):
        await run(sandbox_of(f"{registry}/private"), "true")
    logins.write_text(
        json.dumps({"auths": {registry: {"auth": base64.b64encode(b"ann:open-sesame").decode()}}})
    )
    name = layered.push(image_with(tmp_path / "image", "private"), f"{registry}/private")
    assert await run(sandbox_of(name), "cat /text") == "private"


async def test_eviction_takes_the_longest_unused_and_spares_what_runs(sandbox_of, tmp_path, caplog):
    caplog.set_level("INFO")
    images = {name: image_with(tmp_path / name, name * (8 << 20)) for name in "abcd"}

    async def is_pulled(name, size):
        caplog.clear()
        assert await run(sandbox_of(images[name], max_store_size=size), "head -c1 /text") == name
        return "Pulling" in caplog.text

    # There is room for two of them.
    assert [await is_pulled(name, "23m") for name in "abacab"] == [True, True, False, True, False, True]
    async with sandbox_of(images["a"]) as running:
        assert await is_pulled("d", "0")
        assert (await running.execute("tail -c1 /text")).output == "a"
    assert len(stored(tmp_path, "images")) == 2


@pytest.mark.parametrize("daemonless_backend", [backends.bubblewrap], ids=["bubblewrap"])
async def test_a_layer_is_unpacked_once_and_again_if_it_is_lost(sandbox_of, tmp_path):
    first, second = (image_with(tmp_path / text, text) for text in ("first", "second"))
    assert await asyncio.gather(*(run(sandbox_of(each), "cat /text") for each in (first, second))) == [
        "first",
        "second",
    ]
    assert len(stored(tmp_path, "layers")) == 3
    assert sum(path.stat().st_blocks for path in tmp_path.glob("a store*/*/blobs/sha256/*")) * 512 < 100_000
    store = await (sandbox := sandbox_of(first)).open_store(sandbox.config)
    assert await store.scratch.remove(list((store.root / "layers").iterdir())) is None
    assert await run(sandbox, "cat /text") == "first"


@pytest.mark.parametrize("daemonless_backend", [backends.bubblewrap], ids=["bubblewrap"])
@pytest.mark.slow
async def test_an_image_has_all_of_its_127_layers(sandbox_of, tmp_path):
    layers = [busybox_layer(), *(layer(entry(f"layers/{number}")) for number in range(126))]
    assert await run(sandbox_of(layered.write(tmp_path / "image", layers)), "ls /layers | wc -l") == "126\n"


async def test_an_images_links_lead_nowhere_on_the_host(sandbox_of, tmp_path):
    (outside := tmp_path / "outside").mkdir(mode=0o777)
    (outside / "hosts").write_text("mine")
    before = (outside / "hosts").stat()
    # `apptainer build` itself empties the file that a link at /etc/hosts leads to, as the docs warn.
    names = ["link", *["etc/hosts"] * (sandbox_of("any").config.environment_class == "bubblewrap")]
    links = [entry(name, kind=tarfile.SYMTYPE, target=str(outside / "hosts"), owner=7) for name in names]
    owned = layer(folder("replaced"), entry("replaced/hosts", owner=7))
    links.append(entry("replaced", kind=tarfile.SYMTYPE, target=str(outside)))
    image = layered.write(tmp_path / "image", [busybox_layer(), owned, layer(folder("etc"), *links)])
    assert await run(sandbox_of(image), "cat /link 2>&-; grep -c 127.0.0.1 /etc/hosts") == "1\n"
    assert [path.stat() for path in outside.iterdir()] == [before]


@pytest.mark.parametrize("daemonless_backend", [backends.apptainer], ids=["apptainer"])
async def test_a_sif_file_keeps_its_variables_and_directory(sandbox_of, tmp_path):
    sandbox = sandbox_of(str(sif := tmp_path / "image.sif"), AS_IT_IS)
    image = image_with(tmp_path / "image", "inside", Env=["PATH=/bin", "WORD=a b"], WorkingDir="/tmp")
    subprocess.run(["apptainer", "--silent", "build", sif, image], check=True)
    seen = await run(sandbox, "cat /text; echo ,$WORD,$PWD; env | grep -i -e apptainer -e singularity")
    assert seen == "inside,a b,/tmp\n"


def test_what_cannot_run_is_refused_with_the_remedy(daemonless_backend, tmp_path):
    backend = type(daemonless_backend())
    for spec, words in [
        (SandboxSpec(build=ImageBuild(tmp_path)), f"only a Dockerfile.*docker build -t NAME {tmp_path}"),
        (SandboxSpec(compose=Compose({}, tmp_path, {}, ["a database"], 1)), "Compose for a database"),
        (SandboxSpec(), "no image to run"),
        (SandboxSpec(image=f"oci:{tmp_path}/absent"), "absent does not exist"),
        (SandboxSpec(image="docker://"), "not the name of an image"),
    ]:
        with pytest.raises(InputError, match=words):
            backend.check_spec(backend.Config(), spec)


def test_names_are_read_as_docker_reads_them():
    digest = f"sha256:{'0' * 64}"
    for given_name, passed_on, is_on_loopback in [
        ("ubuntu", "docker://ubuntu:latest", False),
        ("localhost:5000", "docker://localhost:5000", False),
        ("docker://localhost:5000/a", "docker://localhost:5000/a:latest", True),
        (f"127.0.0.2/a:1@{digest}", f"docker://127.0.0.2/a@{digest}", True),
        ("[::1]:5000/a:1", "docker://[::1]:5000/a:1", True),
        ("127.0.0.1.example/a", "docker://127.0.0.1.example/a:latest", False),
        ("docker-daemon:a/b", "docker-daemon:a/b:latest", False),
        ("docker-archive:/a.tar:b:1", "docker-archive:/a.tar:b:1", False),
    ]:
        name = ImageName.parse(given_name)
        assert (str(name), name.is_on_loopback) == (passed_on, is_on_loopback)


@given(
    st.lists(st.sampled_from(["dir", "oci", "docker", "sif", "tarball", "-archive", *":/.@~a"])).map("".join)
)
def test_a_name_that_is_not_known_for_a_path_goes_to_a_registry_or_engine(text):
    name = ImageName.parse(text)
    assert name.is_on_host or str(name).startswith(("docker://", "docker-daemon:"))
