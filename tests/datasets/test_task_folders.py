"""Reading DeepSWE and Harbor folders, without a sandbox."""

import io
import json
import os
import posixpath
import shutil
import subprocess
import sys
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mimoagent.datasets.config import GradingConfig
from mimoagent.datasets.deepswe import DeepSWE
from mimoagent.datasets.harbor import Harbor, reward, tree
from mimoagent.datasets.loading import load_tasks
from mimoagent.errors import InputError
from mimoagent.worktree import artifacts
from tests.support import engines, tasks
from tests.support.tasks import deepswe_task, harbor_task

IMAGE = ("some/image:1", "0123456789" * 4)


def convert(source, out):
    script = engines.ROOT / "scripts/convert_deepswe.py"
    command = [sys.executable, script, "--src", source, "--out", out]
    return subprocess.run(command, capture_output=True, text=True)


def harbor(folder, **config):
    return Harbor(load_tasks(folder)[0].row, GradingConfig(**config))


def test_the_converter_and_the_folder_give_the_same_tasks(tmp_path):
    deepswe_task(tmp_path / "tâches", "old", layout="1.0", image=IMAGE)
    deepswe_task(tmp_path / "tâches", "new", image=IMAGE)
    (tmp_path / "tâches/notes").mkdir()
    assert convert(tmp_path / "tâches", tmp_path / "rows.jsonl").returncode == 0
    new, old = map(json.loads, (tmp_path / "rows.jsonl").read_text().splitlines())
    assert (new["schema_version"], new["base_commit"], new["ext_id"]) == ("1.1", "012345678", "")
    assert (old["schema_version"], old["grader_py"], old["patch"]) == ("1.0", "", tasks.SOLUTION_PATCH)
    assert (new["verifier_timeout_sec"], new["verifier_memory_mb"]) == (1800, 768)
    assert new["verifier_allow_internet"] is False
    converted = load_tasks(tmp_path / "rows.jsonl")
    for source in (tmp_path / "tâches", tmp_path):
        assert [task.digest() for task in load_tasks(source)] == [task.digest() for task in converted]
    dataset = DeepSWE(
        converted[0].row,
        GradingConfig(),
    )
    spec = dataset.sandbox()
    assert (spec.image, spec.cwd, spec.cpus, spec.memory_mb) == ("some/image:1", "/app", 1, 512)
    assert (spec.block_network, dataset.time_limit) == (True, 5400)


def test_the_converter_writes_nothing_if_there_is_no_task_or_a_bad_one(tmp_path):
    out = tmp_path / "rows.jsonl"
    out.write_text("earlier")
    empty = convert(tmp_path, out)
    deepswe_task(tmp_path, image=IMAGE, files={"tests/grader.py": None})
    bad = convert(tmp_path, out)
    assert (empty.returncode, bad.returncode, out.read_text()) == (1, 1, "earlier")
    assert "none of its subfolders" in empty.stderr
    assert "'adder'" in bad.stderr and "grader_py" in bad.stderr


def test_a_deepswe_task_saved_on_windows_is_the_same_task(tmp_path):
    folder = deepswe_task(tmp_path, image=IMAGE)
    clean = load_tasks(folder)[0].digest()
    for path in folder.rglob("*.*"):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_tasks(folder)[0].digest() == clean


def test_a_patch_to_a_file_with_crlf_keeps_its_bytes(tmp_path):
    patch = tasks.SOLUTION_PATCH.replace("))\n", "))\r\n")
    folder = deepswe_task(tmp_path, image=IMAGE, files={"solution/solution.patch": patch})
    assert load_tasks(folder)[0].row.patch == patch


@pytest.mark.parametrize(
    ("fields", "config", "message"),
    [
        ({"schema_version": 1.1}, {}, "needs both grader_py and config_json"),
        ({"base_commit": "--help"}, {}, "base_commit"),
        ({"test_sh": ""}, {}, "test_sh"),
        ({}, {"committed_only": True, "git_leak_prevention": "hide"}, "cannot commit"),
        ({"env": {"A": "${HOME}"}}, {}, "task_env_allowlist"),
    ],
)
def test_bad_deepswe_rows(fields, config, message):
    row = {"instance_id": "a", "problem_statement": "p", "docker_image": "i", "dataset_type": "deepswe"}
    with pytest.raises(InputError, match=message):
        [task] = load_tasks([{**row, "test_sh": "true", "base_commit": "abcdef1", **fields}])
        DeepSWE(task.row, GradingConfig(**config))


def test_a_harbor_task_gives_its_name_statement_and_needs(tmp_path):
    top = '[task]\nname = "org/hello"\n[agent]\ntimeout_sec = 90\nuser = 1000'
    environment = 'cpus = 0.5\nmemory = "2G"\nallow_internet = false\nenv = {A = "a${B}"}'
    dataset = harbor(harbor_task(tmp_path, top=top, environment=environment))
    spec = dataset.sandbox()
    assert (dataset.row.instance_id, dataset.time_limit) == ("org/hello", 90)
    assert dataset.row.problem_statement == "Write hello into hello.txt.\n"
    assert (spec.cwd, spec.user, spec.cpus, spec.memory_mb) == ("/app", "1000", 0.5, 2048)
    assert (spec.block_network, spec.env, spec.build) == (True, {"A": "a${B}"}, None)
    assert dataset.has_reference and dataset.keeps_processes


def test_network_mode_beats_its_old_spelling(tmp_path):
    folder = harbor_task(tmp_path, environment='allow_internet = false\nnetwork_mode = "public"')
    assert not harbor(folder).sandbox().block_network


def test_only_allowed_host_variables_reach_a_task(tmp_path, monkeypatch):
    monkeypatch.setenv("HOST_TOKEN", "secret")
    optional = harbor_task(tmp_path, "optional", environment='env = {A = "${HOST_TOKEN:-none}"}')
    required = harbor_task(tmp_path, "required", top='[verifier]\nenv = {A = "${HOST_TOKEN}"}')
    assert harbor(optional).sandbox().env == {"A": "none"}
    assert harbor(optional, task_env_allowlist=["HOST_TOKEN"]).sandbox().env == {"A": "secret"}
    with pytest.raises(InputError, match=r"HOST_TOKEN, which environment\.task_env_allowlist does not list"):
        harbor(required)
    monkeypatch.delenv("HOST_TOKEN")
    with pytest.raises(InputError, match="HOST_TOKEN, which is not set"):
        harbor(required, task_env_allowlist=["HOST_TOKEN"])


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"files": {"trajectory.json": "{}"}}, "prior conversation"),
        ({"environment": 'network_mode = "allowlist"'}, "network allowlist .environment"),
        ({"environment": "gpus = -1"}, "environment.gpus"),
        ({"top": "[verifier.environment]\ntpu = {type = 'v4'}"}, "verifier.environment.tpu"),
        ({"environment": 'mcp_servers = [{name = "a"}]'}, "mcp_servers.0: .*sse takes a `url`"),
        ({"environment": 'os = "Windows"'}, "Windows containers"),
        ({"top": '[agent]\nnetwork_mode = "no-network"'}, "changes within one sandbox"),
        ({"top": 'artifacts = ["/a/../b"]'}, "artifacts.0.source"),
        ({"top": '[verifier]\nenvironment_mode = "shared"\nenvironment = {}'}, "contradicts"),
        ({"environment": 'memory = "1G"\nmemory_mb = 5'}, "memory and memory_mb disagree"),
        ({"environment": 'cpus = "many"'}, r"task\.toml: environment\.cpus"),
        ({"image": None}, "needs environment.docker_image"),
        ({"files": {"tests/.harborignore": "*.sh"}}, "has no tests/test.sh"),
        ({"files": {"instruction.md": None}}, "instruction.md: no such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_supported_is_refused_by_name_if_selected(tmp_path, task, message):
    harbor_task(tmp_path, "bad", **task)
    harbor_task(tmp_path, "good", environment="gpus = 0\nstorage = '10G'")
    with pytest.raises(InputError, match=f"bad.*{message}"):
        load_tasks(tmp_path)
    assert [each.id for each in load_tasks(tmp_path, filter="good")] == ["good"]


def test_a_broken_or_missing_manifest_is_not_skipped(tmp_path):
    harbor_task(tmp_path, "good")
    folder = harbor_task(tmp_path, "bad", top="\nkey = ")
    with pytest.raises(InputError, match=r"bad/task\.toml: not valid TOML: .*line 2"):
        load_tasks(tmp_path)
    (folder / "task.toml").unlink()
    with pytest.raises(InputError, match=r"bad: has an instruction\.md but no task\.toml"):
        load_tasks(tmp_path)


def test_warnings_for_a_mistyped_key_and_for_work_that_cannot_cross(tmp_path, caplog):
    load_tasks(harbor_task(tmp_path, top='[verifier]\ntimeout_secs = 5\nenvironment_mode = "separate"'))
    assert "unknown key 'verifier.timeout_secs' (did you mean 'timeout_sec'?)" in caplog.text
    assert "separate verifier but no artifacts" in caplog.text


@pytest.mark.parametrize(
    "name", ["task.toml", "instruction.md", "tests/test.sh", "tests/more", "environment", "pre_artifacts.sh"]
)
def test_a_link_cannot_lead_to_the_host(tmp_path, name):
    folder = harbor_task(tmp_path)
    (tmp_path / "private").write_text("")
    (folder / name).unlink(missing_ok=True)
    (folder / name).symlink_to(tmp_path / "private")
    with pytest.raises(InputError, match="leads out of the task's folder"):
        load_tasks(folder)


def test_a_link_in_a_deepswe_task_cannot_either(tmp_path):
    folder = deepswe_task(tmp_path, image=IMAGE, files={"tests/config.json": None})
    (tmp_path / "private").write_text("{}")
    (folder / "tests/config.json").symlink_to("../../private")
    with pytest.raises(InputError, match="leads out of the task's folder"):
        load_tasks(folder)


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to("..")], ids=["fifo", "circle"])
def test_a_pipe_or_a_circle_of_links_does_not_hang_the_reader(tmp_path, make):
    make(harbor_task(tmp_path) / "tests/odd")
    with pytest.raises(InputError, match="special file, or a link"):
        load_tasks(tmp_path)


def test_ignore_rules_nest_as_in_git(tmp_path):
    names = ["a.log", "cache/x", "sub/b.log", "sub/keep.log", "sub/top", "top"]
    rules = {"tests/.harborignore": "*.log\ncache/\n/top\n", "tests/sub/.harborignore": "!keep.log\n"}
    folder = harbor_task(tmp_path, files={f"tests/{name}": "" for name in names} | rules)
    found = [str(node.name) for node in tree.walk(folder, "tests")]
    assert found == ["tests", "tests/sub", "tests/sub/keep.log", "tests/sub/top", "tests/test.sh"]


def test_the_digest_follows_the_files_and_not_the_folders_place(tmp_path):
    folder = harbor_task(tmp_path / "here")
    digests = [load_tasks(folder)[0].digest()]
    assert load_tasks(shutil.copytree(folder, tmp_path / "there/hello"))[0].digest() == digests[0]
    assert load_tasks([{"instance_id": "hello", "task_dir": str(folder)}])[0].digest() == digests[0]
    for name in [
        "tests/test.sh",
        "tests/a/b",
        "environment/c",
        "solution/solve.sh",
        "instruction.md",
        "task.toml",
    ]:
        before = (folder / name).read_text() if (folder / name).exists() else ""
        tasks.write_files(folder, {name: f"{before}# more\n"})
        digests.append(load_tasks(folder)[0].digest())
    assert len(set(digests)) == 7


@given(name=st.sampled_from(["reward.txt", "reward.json"]), value=st.floats(), padding=st.sampled_from(" \n"))
def test_only_finite_rewards_are_read(name, value, padding):
    text = json.dumps({"score": value} if name == "reward.json" else value) + padding
    if value - value == 0:
        assert reward.main_reward(reward.parse_rewards(name, text)) == value
    else:
        with pytest.raises(ValueError, match="finite"):
            reward.parse_rewards(name, text)


@pytest.mark.parametrize(
    "text", ["", "1", "{}", '{"reward": "1"}', "[" * 9999, f'{{"a": {"9" * 999}}}'], ids=range(6)
)
def test_json_that_is_no_reward(text):
    with pytest.raises(ValueError, match="not an object of finite numbers"):
        reward.parse_rewards("reward.json", text)


PATHS = st.lists(st.sampled_from(["a", "b", "..", ".", ""]), min_size=1, max_size=3).map("/".join)
KINDS = st.sampled_from([tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.CHRTYPE])


def archive_of(members):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for name, kind, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode = kind, link, 0o4755
            archive.addfile(member)
    return data.getvalue()


@given(st.lists(st.tuples(PATHS, KINDS, PATHS), max_size=8))
def test_nothing_in_a_carried_archive_leads_out_of_it(tmp_path_factory, members):
    parcel = artifacts.sanitize("/out", archive_of(members), True)
    root = tmp_path_factory.mktemp("parcel").resolve()
    with tarfile.open(fileobj=io.BytesIO(parcel.archive)) as archive:
        for member in archive:
            assert member.mode == 0o755 and not member.isdev()
            path = root / member.name
            assert posixpath.realpath(path) == str(path) and path.is_relative_to(root)
            if member.issym():
                path.symlink_to(member.linkname)
            elif member.isdir():
                path.mkdir()
    assert all(posixpath.realpath(path).startswith(str(root)) for path in root.rglob("*"))


def test_a_chain_of_links_that_each_look_harmless_is_cut():
    link = tarfile.SYMTYPE
    members = [
        ("d", tarfile.DIRTYPE, ""),
        ("d/up", link, ".."),
        ("d/out", link, "up/.."),
        ("d/up/x", link, ".."),
    ]
    parcel = artifacts.sanitize("/out", archive_of(members), True)
    with tarfile.open(fileobj=io.BytesIO(parcel.archive)) as archive:
        assert (archive.getnames(), parcel.dropped) == (["./d", "./d/up"], 2)
