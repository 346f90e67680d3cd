import asyncio
import logging

import pytest

from mimoagent.environments.docker import DockerConfig
from mimoagent.environments.spec import ImageBuild, SandboxSpec
from mimoagent.errors import InfraError
from tests.environments.backends import docker
from tests.environments.engine import cli, recording_client, unique

BUILD_ARGS = ["--network", "none"]


@pytest.fixture
def context(busybox, tmp_path):
    """Makes a build context from a Dockerfile's lines, and removes the images afterwards."""
    directory, label = tmp_path / "context", unique()
    directory.mkdir()

    def make(*lines):
        (directory / "Dockerfile").write_text("\n".join([f"FROM {busybox}", f"LABEL {label}=1", *lines]))
        return ImageBuild(directory)

    yield make
    for image in cli("images", "--quiet", f"--filter=label={label}").split():
        cli("rmi", image, check=False)


async def run(sandbox, command):
    async with sandbox:
        return (await sandbox.execute(command)).output


def test_image_prefix_is_added_once():
    config = DockerConfig(image="fallback", image_prefix="host/team/")
    names = [config.image_for(SandboxSpec(image=image)) for image in (None, "host/team/a", "host/teams/a")]
    assert names == ["host/team/fallback", "host/team/a", "host/team/host/teams/a"]


async def test_an_image_is_pulled_once_for_all_who_wait(registry, busybox, tmp_path, caplog):
    image = f"{registry}/task:1"
    cli("tag", busybox, image)
    cli("push", image)
    cli("rmi", image)
    executable, calls = recording_client(tmp_path)
    keys = {"image_prefix": registry, "executable": executable, "run_args": ["--network=none"]}
    caplog.set_level(logging.INFO, "mimoagent.environments")
    try:
        with pytest.raises(InfraError, match="--pull never"):
            await run(docker(image="task:1", image_prefix=registry), "true")
        first, *others = [asyncio.create_task(run(docker(image="task:1", **keys), "echo hi")) for _ in "abc"]
        await asyncio.sleep(0)
        first.cancel()
        assert await asyncio.gather(*others) == ["hi\n"] * 2
        assert len(calls("pull")) == 1
        assert caplog.messages[0] == f"Pulling {image}"
        assert caplog.messages[-1].startswith(f"Pulled {image}")
    finally:
        cli("rmi", image, check=False)

    missing = [run(docker(image="missing", **keys), "true") for _ in range(3)]
    errors = await asyncio.gather(*missing, return_exceptions=True)
    assert [(error.cause, error.fatal) for error in errors] == [("image_pull_failed", False)] * 3
    assert len(calls("pull")) == 2


async def test_a_full_disk_evicts_only_idle_images_that_we_pulled(registry, context):
    names = ["theirs", "idle", "busy", "next"]
    for name in names:
        cli("build", *BUILD_ARGS, "--tag", f"{registry}/{name}", str(context(f"ENV NAME={name}").context))
        cli("push", f"{registry}/{name}")
    cli("rmi", *(f"{registry}/{name}" for name in names[1:]))

    def sandbox(name, **keys):
        return docker(image=name, image_prefix=registry, run_args=["--network=none"], **keys)

    for name in names[:2]:
        await run(sandbox(name), "true")
    async with sandbox("busy", min_free_disk="0"):
        await run(sandbox("next", min_free_disk="1000000t"), "true")
    left = cli("images", "--format={{.Repository}}").split()
    assert [name for name in names if f"{registry}/{name}" in left] == ["theirs", "busy", "next"]
    assert await run(sandbox("idle", min_free_disk="0"), "echo $NAME") == "idle\n"


async def test_an_image_is_built_once_per_content(context, tmp_path):
    executable, calls = recording_client(tmp_path)
    build = context("COPY note /note")

    def read_note():
        sandbox = docker(SandboxSpec(build=build), executable=executable, build_args=BUILD_ARGS)
        return run(sandbox, "cat /note")

    (build.context / "note").write_text("one")
    assert [*await asyncio.gather(read_note(), read_note()), await read_note()] == ["one"] * 3
    assert len(calls("build")) == 1
    (build.context / "note").write_text("two")
    assert await read_note() == "two"


async def test_a_failed_build_shows_its_output(context):
    spec = SandboxSpec(build=context("RUN echo the $((6 * 7)) reason; exit 3"))
    with pytest.raises(InfraError, match="the 42 reason") as caught:
        await run(docker(spec, build_args=BUILD_ARGS), "true")
    assert caught.value.cause == "image_build_failed"


async def test_an_image_with_an_entrypoint_a_user_variables_and_a_directory(context):
    build = context("WORKDIR /app", "ENV HOME=/app WORD=image", "USER nobody", 'ENTRYPOINT ["false"]')
    show = 'echo "$(id -u) $HOME $WORD $PWD"'
    async with docker(SandboxSpec(build=build, image_cwd=True), build_args=BUILD_ARGS) as sandbox:
        assert (await sandbox.execute(show)).output == "65534 /app image /app\n"
        assert (await sandbox.execute(f"{show}; rmdir /app", user="root")).output == "0 /root image /app\n"
        assert (await sandbox.execute("kill -9 -1", cwd="/")).reason == "stream_lost"
        assert (await sandbox.execute("true", cwd="/")).ok
    for spec, cwd, expected in [
        (SandboxSpec(build=build, cwd="/task/dir", image_cwd=True), "/config", "/task/dir"),
        (SandboxSpec(build=build, default_cwd="/default"), "/config", "/config"),
        (SandboxSpec(build=build, default_cwd="/default", scratch=True), None, "/default"),
        (SandboxSpec(build=build, default_cwd="/tmp"), None, "/tmp"),
        (SandboxSpec(build=build), None, "/"),
    ]:
        output = await run(docker(spec, cwd=cwd, build_args=BUILD_ARGS), "pwd; [ -w . ] && echo writable")
        assert output.split() == [expected] + ["writable"] * (expected != "/")
