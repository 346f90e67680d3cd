"""An image's start-up files and entrypoint take effect, and what a bare image lacks is supplied."""

import io
import json
import subprocess
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mimoagent.datasets.harbor import dockerfile
from mimoagent.environments import entrypoint, startup
from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import InfraError
from tests.environments.backends import PrefixEnvironment, docker, prefix
from tests.environments.engine import cli, unique
from tests.support import engines

TOOL = {"opt/tool/tool": "#!/bin/sh\necho found"}


@pytest.fixture
def image():
    """Makes an image from files and a Dockerfile's lines."""
    made = []

    def make(files, *lines, base="testbed/debian"):
        recipe = "\n".join([f"FROM {engines.need_image(base)}", "COPY tree /", *lines])
        context = io.BytesIO()
        with tarfile.open(fileobj=context, mode="w") as tar:
            for name, text in {"Dockerfile": recipe, **{f"tree/{n}": t for n, t in files.items()}}.items():
                member = tarfile.TarInfo(name)
                member.size, member.mode = len(text), 0o755
                tar.addfile(member, io.BytesIO(text.encode()))
        made.append(unique())
        subprocess.run(["docker", "build", "-qt", made[-1], "-"], input=context.getvalue(), check=True)
        return made[-1]

    yield make
    cli("rmi", *made, check=False)


async def test_what_a_shell_prints_at_its_start_is_in_no_result(sandbox):
    await sandbox.write_file("noisy", b"echo hello; echo there >&2; cd /")
    for env in [{"LC_ALL": "xx_XX.UTF-8"}, {"BASH_ENV": f"{sandbox.cwd}/noisy"}]:
        result = await sandbox.execute("echo $#; pwd >&2; cat; exit 3", env=env, stdin=b"input")
        assert (result.output, result.returncode) == (f"0\n{sandbox.cwd}\ninput", 3)


async def test_start_up_files_are_read_once_whatever_else_they_do(image):
    bashrc = """case $- in *i*) ;; *) return ;; esac
echo welcome; cd /; read answer; echo x >>/reads; alias printf=false; sleep 600 &
export PATH=/opt/tool:$PATH WORD=rc; greet() { echo hello; }; tar() { echo no; }; exec sh"""
    name = image({**TOOL, "root/.bashrc": bashrc}, "ENV PATH=/opt/own:$PATH")
    async with docker(image=name) as sandbox:
        await sandbox.execute("echo 'export PATH=/planted' >~/.bashrc")
        result = await sandbox.execute("tool; greet; type -t tar; pwd; cat /reads; echo $WORD ${PATH%%/usr*}")
        assert result.output == "found\nhello\nfile\n/work\nx\nrc /opt/own:/opt/tool:\n"
        assert await sandbox.stop_processes() == 0


async def test_a_start_up_file_that_hangs_gives_what_it_had_set(image, monkeypatch, caplog):
    monkeypatch.setattr(startup, "_TIMEOUT", 3)
    async with docker(image=image({**TOOL, "root/.bashrc": "PATH=$PATH:/opt/tool\nsleep 600"})) as sandbox:
        assert (await sandbox.execute("tool")).output == "found\n"
    assert "did not end" in caplog.text


async def test_an_images_bash_env_reaches_scripts_and_cannot_be_edited(image):
    name = image({"rc": "echo noise; WORD=set; greet() { echo $WORD; }"}, "ENV BASH_ENV=/rc")
    async with docker(image=name) as sandbox:
        await sandbox.execute("echo 'exit 0' >/rc; echo greet >script")
        assert (await sandbox.execute("bash script")).output == "set\n"


async def test_each_user_gets_their_own_files_even_without_bash(image):
    files = {**TOOL, "home/ann/.profile": "PATH=/opt/tool:$PATH; exit"}
    files["etc/passwd"] = "root:x:0:0::/root:/bin/sh\nann:x:7:7::/home/ann:/bin/sh\n"
    async with docker(SandboxSpec(user="ann"), image=image(files, base="testbed/busybox")) as sandbox:
        assert (await sandbox.execute("tool")).output == "found\n"
        assert (await sandbox.execute("tool", user="root")).returncode == 127


async def test_a_backend_that_runs_on_our_own_files_is_left_alone(monkeypatch, tmp_path):
    monkeypatch.setattr(PrefixEnvironment, "isolated", True)
    # Only the guard is run, so that a fault in it cannot change this machine.
    guard = startup._SCRIPT.partition("_m_report() {")[0]
    monkeypatch.setattr(startup, "_SCRIPT", f"{guard}touch {tmp_path}/reached; }}")
    async with prefix():
        assert not (tmp_path / "reached").exists()


def test_only_an_activated_environment_comes_before_the_images_own_path():
    before = {"PATH": "/own:/usr/bin"}
    for name, expected in [("base", "/own:/conda:/usr/bin"), ("testbed", "/conda:/own:/usr/bin")]:
        assert (
            startup._merge_paths(before, {"PATH": "/conda:/usr/bin", "CONDA_DEFAULT_ENV": name}) == expected
        )


async def test_the_ordinary_commands_of_an_agents_day_work():
    day = """set -e; git init -q; git commit -q --allow-empty -m one; git commit -q --allow-empty --amend
    touch ~/file; getent hosts $(hostname) >/dev/null; head -c 70000000 /dev/zero >/dev/shm/big
    (true &); while ps -eo stat | grep -q Z; do sleep 0.05; done; echo $USER $(printf é | wc -m)"""
    async with docker(SandboxSpec(user="nobody")) as sandbox:
        with sandbox.agent_at_work():
            assert (await sandbox.execute(day)).output == "nobody 1\n"
        assert (await sandbox.execute("echo $EDITOR$PAGER$LANG")).output == "\n"


async def test_an_entrypoint_starts_its_service_before_any_command(image):
    script = '#!/bin/sh\nsleep 0.5; sleep 600 & echo $! >pid; printf starting; exec "$@"'
    name = image({"up": script}, "WORKDIR /srv", 'ENTRYPOINT ["/usr/bin/env", "/up"]')
    async with docker(SandboxSpec(entrypoint=()), image=name) as sandbox:
        assert await sandbox.stop_processes() == 0
        assert (await sandbox.execute("kill -0 $(cat /srv/pid)")).ok


@pytest.mark.parametrize("script", ['set -x; exec "$@"', 'echo "Starting $*"; exec "$@"'])
async def test_an_entrypoint_may_print_its_arguments(script):
    async with prefix() as sandbox:
        await entrypoint.run(sandbox._runner, ["sh", "-c", script, "sh"], "/", {})
        assert await sandbox.stop_processes()


async def test_a_task_can_do_without_the_start_up_files(image):
    name = image({"root/.profile": "export WORD=read"}, base="testbed/busybox")
    async with docker(SandboxSpec(reads_start_up_files=False), image=name) as sandbox:
        assert (await sandbox.execute("echo $WORD")).output == "\n"


def test_variables_that_bash_will_not_set_are_not_kept():
    fields = [":variables", ":end", ":variables", "UID=0", "GID=0", ":end"]
    assert startup._parse(fields).variables == {"GID": "0"}


async def test_entrypoints_that_stay_do_nothing_or_fail(monkeypatch):
    monkeypatch.setattr(entrypoint, "_PATIENCE", 2)
    async with docker() as sandbox:
        for argv in (["/usr/bin/env"], ["/bin/bash"], ["true"], ["sh", "-c", "exec sleep 600"]):
            await entrypoint.run(sandbox._runner, argv, "/", {})
        monkeypatch.setattr(entrypoint, "_PATIENCE", 60)
        with pytest.raises(InfraError, match="no database\nexit status 3"):
            await entrypoint.run(sandbox._runner, ["sh", "-c", "echo no database; exit 3"], "/", {})


@settings(derandomize=True, max_examples=50, deadline=None)
@given(argv=st.lists(st.text(min_size=1), max_size=3), newline=st.sampled_from(["\n", "\r\n"]))
def test_the_entrypoint_of_a_dockerfiles_last_stage(tmp_path_factory, argv, newline):
    path = tmp_path_factory.getbasetemp() / "Dockerfile"
    stages = f"FROM a AS one\nentrypoint \\\n# note\n {json.dumps(argv)}\nFROM b\nENTRYPOINT up now\n"
    for last, expected in [("FROM one", argv), ("FROM c", []), ("", ["/bin/sh", "-c", "up now"])]:
        path.write_text(stages + last, newline=newline)
        assert list(dockerfile.entrypoint(path)) == expected
