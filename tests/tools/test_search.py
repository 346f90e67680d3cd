"""Search in a container that has no ripgrep of its own."""

import hashlib
import io
import tarfile

import pytest

from mimoagent import run_rollouts
from mimoagent.errors import InfraError
from mimoagent.testing import ScriptedModel
from mimoagent.tools import ripgrep
from mimoagent.tools.ripgrep import static_binary
from tests.support.agents import need_ripgrep
from tests.support.runs import LOCAL, config, lines, task

in_container = pytest.mark.asyncio(loop_scope="module")
TREE = """mkdir -p src/deep .git; echo ignored.py >.gitignore
printf 'one\\nNeedle\\nthree\\n' >src/a.py; echo needle >src/deep/b.py; echo needle >top.py
echo needle >.hidden
echo needle >ignored.py; echo needle >.git/object; printf 'needle \\351\\n' >"odd \\$'
name.txt"
find . -type f -exec touch -d '2020-01-01 00:00:00' {} +; touch -d '2021-01-01 00:00:00' src/deep/b.py"""


async def searching(bench, agent_type, *tools):
    need_ripgrep()
    await bench.sh(TREE)
    await bench.use(agent_type, tools=list(tools))

    async def search(tool, arguments=None, **keys):
        answer = await bench.call(tool, arguments, **keys)
        assert bench.cost <= 2
        return answer.replace(f"{bench.cwd}/", "")

    return search


@in_container
async def test_cc_grep(bench):
    search = await searching(bench, "cc-agent", "grep")
    assert await search("Grep", pattern="needle") == ".hidden\nodd $'\nname.txt\nsrc/deep/b.py\ntop.py"
    content = {"pattern": "NEEDLE", "-i": True, "output_mode": "content", "path": "src/a.py"}
    assert await search("Grep", content) == "2:Needle"
    assert await search("Grep", content | {"-B": 1, "-n": False}) == "one\nNeedle"
    assert await search("Grep", content, context=1) == "1-one\n2:Needle\n3-three"
    assert await search("Grep", pattern="e", glob="src/*.py", output_mode="count") == "src/a.py:3"
    assert await search("Grep", pattern="one.Needle", multiline=True, type="py") == "src/a.py"
    page = await search("Grep", pattern="e", type="py", head_limit=1, offset=1)
    assert page == "src/deep/b.py\n(there are 3 lines; go on with offset 2)"
    assert await search("Grep", pattern="--version; $(id)") == "(no matches)"
    assert "regex parse error" in await search("Grep", pattern="(")
    assert "unrecognized file type" in await search("Grep", pattern="a", type="nonsense")
    assert await search("Grep", pattern="a", path="nowhere") == "Error: nowhere does not exist."


@in_container
async def test_cc_glob_is_anchored_and_newest_first(bench):
    search = await searching(bench, "cc-agent", "Glob")
    assert await search("Glob", pattern="*.py") == "ignored.py\ntop.py"
    assert await search("Glob", pattern="**/*.py") == "src/deep/b.py\nignored.py\nsrc/a.py\ntop.py"
    assert await search("Glob", pattern=f"{bench.cwd}/src/*", path="/") == "src/a.py"
    assert await search("Glob", pattern="{.h,odd}*") == ".hidden\nodd $'\nname.txt"
    assert await search("Glob", pattern="nowhere/*.py") == "(no matches)"
    assert "does not exist" in await search("Glob", pattern="*", path="nowhere")


@in_container
async def test_mimocode_grep_and_glob(bench):
    search = await searching(bench, "mimocode-agent", "grep", "glob")
    found = await search("grep", pattern="(?i)needle", include="*.{py,txt}", path="src")
    assert found == "Found 2 matches\n\nsrc/deep/b.py:\n  Line 1: needle\n\nsrc/a.py:\n  Line 2: Needle"
    assert "odd $'\nname.txt:\n  Line 1: needle \ufffd" in await search("grep", pattern="needle")
    assert await search("glob", pattern="[ab].py") == "src/deep/b.py\nsrc/a.py"
    assert await search("glob", pattern="*.rs") == await search("grep", pattern="absent") == "No files found"
    await bench.sh("mkdir many; for n in $(seq 101 250); do echo hay >many/$n; done; touch -r top.py many/*")
    listed = (await search("glob", pattern="many/*")).splitlines()
    assert listed[:100] == [f"many/{n}" for n in range(101, 201)] and "100 of 150" in listed[-1]
    matches = await search("grep", pattern="hay")
    assert matches.startswith("Found 150 matches") and matches.count("Line 1") == 100


@in_container
async def test_ripgrep_is_staged_again_if_the_agent_removes_it(bench):
    await searching(bench, "cc-agent", "Grep")
    await bench.sh("rm -r /tmp/.mimoagent")
    assert await bench.call("Grep", pattern="three") == f"{bench.cwd}/src/a.py"


def test_a_download_needs_its_checksum(tmp_path, monkeypatch):
    archive = tmp_path / "rg.tar.gz"
    with tarfile.open(archive, "w:gz") as tar:
        member = tarfile.TarInfo("ripgrep-15/rg")
        member.size = 6
        tar.addfile(member, io.BytesIO(b"binary"))
    monkeypatch.setenv("MIMOAGENT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("MIMOAGENT_RG_URL", archive.as_uri())
    with pytest.raises(InfraError, match="MIMOAGENT_RG_SHA256"):
        static_binary("x86_64")
    monkeypatch.setenv("MIMOAGENT_RG_SHA256", "0" * 64)
    with pytest.raises(InfraError, match="has the SHA-256"):
        static_binary("x86_64")
    monkeypatch.setenv("MIMOAGENT_RG_SHA256", hashlib.sha256(archive.read_bytes()).hexdigest())
    assert static_binary("x86_64").read_bytes() == b"binary"
    monkeypatch.setenv("MIMOAGENT_RG_PATH", str(archive))
    assert static_binary("x86_64") == archive


def test_a_run_that_cannot_get_ripgrep_stops_once_with_the_remedy(tmp_path, monkeypatch):
    programs = tmp_path / "bin"
    programs.mkdir()
    for name, script in {
        "rg": "exit 127",
        "npm": f"echo >>{tmp_path}/tries; sleep 3; echo offline; exit 1",
    }.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(programs), prepend=":")
    monkeypatch.setenv("MIMOAGENT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(ripgrep, "_in_codex_extra", lambda machine: None)
    rows = [task(f"t{n}") for n in range(16)]
    with ScriptedModel([]) as model, pytest.raises(InfraError, match=r"(?s)MIMOAGENT_RG_PATH.*offline"):
        list(
            run_rollouts(
                config(model, LOCAL, type="mimocode-agent"), rows, output=tmp_path / "run", workers=8
            )
        )
    assert model.requests == []
    assert {(line["reward"], line["error_cause"]) for line in lines(tmp_path / "run")} == {
        (None, "ripgrep_unavailable")
    }
    assert (tmp_path / "tries").read_text() == "\n"
