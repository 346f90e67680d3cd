"""DeepSWE tasks on real Docker. The image's build changed `settings.ini` and made `generated.txt`."""

import subprocess
import sys

import pytest

from mimoagent.datasets.deepswe import grading
from mimoagent.errors import InconclusiveError, InfraError
from tests.support import engines
from tests.support.task_rollouts import REFERENCE, roll_out
from tests.support.tasks import COMMIT, DEEPSWE_FIX, deepswe_image, deepswe_task

LAYOUTS = pytest.mark.parametrize("layout", ["1.0", "1.1"])


def changed_lines(patch):
    return [line for line in patch.splitlines() if line[0] in "+-" and line[:3] not in ("+++", "---")]


@LAYOUTS
async def test_the_converted_reference_passes_and_the_untouched_folder_fails(tmp_path, layout):
    folder, rows = deepswe_task(tmp_path, layout=layout), tmp_path / "rows.jsonl"
    script = engines.ROOT / "scripts/convert_deepswe.py"
    subprocess.run([sys.executable, script, "--src", tmp_path, "--out", rows], check=True)
    solved = await roll_out(rows, REFERENCE)
    untouched = await roll_out(
        folder, "[ ! -e /tests ]; runtests tests/check.sh; pwd; git log --all --oneline"
    )
    assert (solved.reward, solved.extra["resolved"], solved.flags) == (1, True, set())
    assert changed_lines(solved.patch) == ["-echo $(($1 - $2))", "+echo $(($1 + $2))"]
    assert (untouched.reward, untouched.patch, untouched.extra["verifier_returncode"]) == (0, "", 0)
    assert untouched.said.startswith("/app\n")
    if layout == "1.0":
        assert untouched.extra["verifier_reward_file"] == "0"
        assert "The fix" not in untouched.said
    else:
        assert untouched.extra["reward_json"] == {"reward": 0, "f2p_total": 1, "p2p_total": 1}
        assert (untouched.extra["failing_f2p_node_ids"], untouched.extra["failing_f2p_count"]) == (
            ["adds"],
            1,
        )
        assert "failing_p2p_count" not in untouched.extra


async def test_edits_to_files_that_the_build_changed_cross_and_can_be_regraded(tmp_path):
    folder = deepswe_task(tmp_path)
    agent = (
        f"{DEEPSWE_FIX}; sed -i s/red/blue/ settings.ini; echo 2 >> generated.txt; printf '\\0\\377' > blob"
    )
    outcome = await roll_out(folder, agent)
    assert outcome.reward == 1
    assert "built=yes" in outcome.output and "colour=blue" in outcome.output
    assert "built" not in outcome.patch
    again = await roll_out(folder, patch=outcome.patch)
    assert (again.reward, again.patch, again.output) == (1, outcome.patch, outcome.output)


@pytest.mark.parametrize("undo", ["git checkout settings.ini", "rm generated.txt"])
async def test_undoing_a_build_change_crosses_too(tmp_path, undo):
    outcome = await roll_out(deepswe_task(tmp_path), f"{DEEPSWE_FIX}; {undo}")
    assert (outcome.reward, outcome.extra["failing_p2p_node_ids"]) == (0, ["built"])
    assert "failing_f2p_count" not in outcome.extra


async def test_the_verifier_gets_a_diff_from_the_base_commit_and_no_proxy(tmp_path):
    script = """patch=/logs/artifacts/model.patch; git apply $patch && cat $patch && echo "<$https_proxy>"
    echo '{"reward": 0}' > /logs/verifier/reward.json"""
    folder = deepswe_task(tmp_path, files={"tests/test.sh": script})
    with (folder / "task.toml").open("a") as manifest:
        manifest.write('env = {https_proxy = "set"}\n')
    outcome = await roll_out(folder, "sed -i s/red/blue/ settings.ini")
    assert changed_lines(outcome.output) == ["-built=no", "+built=yes", "-colour=red", "+colour=blue"]
    assert outcome.output.endswith("<>\n")


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        (DEEPSWE_FIX, 0),
        (f"{DEEPSWE_FIX}; {COMMIT}; echo broken > add.sh", 1),
        (f"{DEEPSWE_FIX}; git add -A; {COMMIT}", 1),
        (REFERENCE, 1),
    ],
    ids=["uncommitted", "committed", "with the build's changes", "reference"],
)
async def test_committed_only(tmp_path, agent, expected):
    outcome = await roll_out(deepswe_task(tmp_path), agent, committed_only=True)
    assert (outcome.reward, len(changed_lines(outcome.patch))) == (expected, 2 * expected)


@LAYOUTS
async def test_a_file_that_steers_the_tests_does_not_cross(tmp_path, layout):
    folder = deepswe_task(tmp_path, layout=layout)
    agent = "echo 'exit 0' > conftest.py; echo conftest.py > .gitignore; git add -f conftest.py"
    protected = await roll_out(folder, agent)
    assert protected.reward == 0 and protected.flags and "conftest.py" in protected.patch
    assert (await roll_out(folder, agent, protect_tests=False)).reward == 1


async def test_nothing_else_of_the_agents_sandbox_counts(tmp_path):
    agent = """mkdir -p /logs/verifier; echo '{"reward": 1}' > /logs/verifier/reward.json
    echo '#!/bin/sh' > /opt/venv/bin/runtests; echo 'exit 0' > tests/check.sh"""
    assert (await roll_out(deepswe_task(tmp_path), agent)).reward == 0


async def test_an_old_image_at_a_later_commit_is_put_back_to_the_base(tmp_path):
    image, base_commit = deepswe_image()
    run = ["docker", "run", "-d", *engines.RUN_ARGS, image, "git", "-C", "/app", "checkout", "future"]
    container = subprocess.check_output(run, text=True).strip()
    later = f"mimoagent-test/later:{container[:12]}"
    try:
        subprocess.run(["docker", "wait", container], check=True)
        subprocess.run(["docker", "commit", container, later], check=True)
        folder = deepswe_task(tmp_path, layout="1.0", image=(later, base_commit))
        untouched = await roll_out(folder, "git log --all --format=%s")
        assert (untouched.reward, untouched.said) == (0, "Base\n")
        assert (await roll_out(folder, f"{DEEPSWE_FIX}; {COMMIT}")).reward == 1
    finally:
        subprocess.run(["docker", "rm", "--force", container])
        subprocess.run(["docker", "rmi", later])


@pytest.mark.parametrize(
    ("layout", "files", "cause"),
    [
        ("1.1", {"tests/grader.py": "exit 1"}, "verifier_crash_sentinel"),
        ("1.1", {"tests/grader.py": "echo '{' > /logs/verifier/reward.json"}, "reward_file_invalid"),
        ("1.0", {"tests/test.sh": "true"}, "reward_file_missing"),
        ("1.0", {"tests/test.sh": "sleep 600"}, "verifier_timeout"),
    ],
)
async def test_what_the_agent_could_have_caused_is_inconclusive(tmp_path, monkeypatch, layout, files, cause):
    folder = deepswe_task(tmp_path, layout=layout, files=files)
    if cause == "verifier_timeout":
        monkeypatch.setattr(grading, "SHORTEST_TIMEOUT", 0)
        (folder / "task.toml").write_text((folder / "task.toml").read_text().replace("1800.0", "1"))
    with pytest.raises(InconclusiveError) as caught:
        await roll_out(folder)
    assert caught.value.cause == cause


async def test_a_base_commit_that_the_image_lacks_fails_the_set_up(tmp_path):
    with pytest.raises(InfraError, match="base commit 123456789 is not in /app"):
        await roll_out(deepswe_task(tmp_path, image=(deepswe_image()[0], "1234567890")))
