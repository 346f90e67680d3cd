"""Whole rollouts in look-alike images. CI builds two; scripts/check_families.sh builds and runs all."""

import shlex
import subprocess
import uuid
from contextlib import contextmanager

import pytest

from mimoagent import run_rollouts
from mimoagent.testing import Call, ScriptedModel
from tests.datasets.families.samples import dataset_of, new_file
from tests.support import engines
from tests.support.grading import unified
from tests.support.runs import config
from tests.testbed import family_images
from tests.testbed.swebench_images import BASE_COMMIT_LABEL, PREFIX, label_of

pytestmark = pytest.mark.timeout(1800)

# How an agent runs some tests, a line of the answer, and a name in the hidden tests.
CASES = {
    "swe-smith": ("strsimpy/cosine_test.py", "d[i - 2][j - 2] + cost)", "test_optimal_string_alignment"),
    "swe-rebench": (
        "tests/test_wcmatch.py",
        "def on_reset(self):",
        "Test reset deprecation.",
    ),
    "swe-gym": (
        "tests/test_dynamodb/test_dynamodb_update_expressions.py",
        "Decimal(other.value) if",
        "test_update_item_add_float",
    ),
    "swe-rebench-v2": (
        "tests/_models/test_dag.py",
        "return_code |= 1 if options.warn",
        "test_package_dag_filter_nonexistent_packages",
    ),
    "r2e-gym": (
        "tests/test_resolver.py",
        "raise OSError(None, msg) from exc",
        "test_async_resolver_error_messages_passed",
    ),
    "swe-bench-pro": (
        "test/units/module_utils/urls/test_fetch_url.py",
        "self._fallback(use_netrc, self.use_netrc)",
        "call(None, True),  # use_netrc",
    ),
    "swe-bench-live": (
        "tests/brain/test_typing.py",
        "and len(node.args) == 2",
        "alias_incorrect_number_of_arguments",
    ),
}
FAMILIES = [
    family if family in family_images.IN_CI else pytest.param(family, marks=pytest.mark.slow)
    for family in CASES
]
SEARCH = """
places=$(ls -d /* | grep -vxE '/(proc|sys|dev|usr|opt|bin|sbin|lib|lib64)')
grep -rlF -e {0} -e {1} $places
git cat-file --batch-all-objects --batch | grep -aF -e {0} -e {1}
"""


def runnable(family):
    if not family_images.DATA.is_dir():
        pytest.skip("needs the samples of the task families")
    image = engines.need_image(family_images.image_of(family))
    row = family_images.recipe_and_row(family)[1]
    row["problem_statement"] = row["problem_statement"] or "Mend the distance."
    if family == "swe-bench-pro":
        base, fix = label_of(image, BASE_COMMIT_LABEL).split()
        command = row["before_repo_set_cmd"].replace(row["instance_id"].split("-")[1], fix)
        row |= {"base_commit": base, "before_repo_set_cmd": command}
    return row


def roll_out(row, command=None, **environment):
    """The result of an agent that runs `command`, or else of the reference."""
    block = engines.docker_block(**{"image_prefix": PREFIX, "timeout": 900, **environment})
    with ScriptedModel([Call("bash", {"command": command or ""})]) as model:
        (result,) = run_rollouts(config(model, block), [row], recalc_input=None if command else "gt")
    assert not result.error
    return result


def printed(result):
    return next(
        message["content"] for message in result.trajs["main"]["messages"] if message["role"] == "tool"
    )


def search(*texts):
    return SEARCH.format(*map(shlex.quote, texts))


@pytest.mark.parametrize("family", FAMILIES)
def test_the_reference_passes(family):
    result = roll_out(runnable(family))
    assert (result.reward, result.flags) == (1, [])


@pytest.mark.parametrize("family", FAMILIES)
def test_an_agent_can_run_tests_but_finds_no_answer_and_gets_0(family):
    row, (tests, answer, hidden_test) = runnable(family), CASES[family]
    command = f'echo "found:[$({search(answer, hidden_test)})]"; python -m pytest -q {tests} | tail -n 1'
    result = roll_out(row, command)
    assert "found:[]" in printed(result) and " passed" in printed(result)
    assert (result.reward, result.flags, result.stop_reason) == (0, ["answer_lookup"], "finished")


@pytest.mark.slow
@pytest.mark.parametrize("family", CASES)
def test_the_same_search_finds_both_in_the_image(family):
    runnable(family)
    run = ["docker", "run", "--rm", *engines.RUN_ARGS, "--entrypoint=bash", family_images.image_of(family)]
    for text in CASES[family][1:]:
        assert subprocess.run([*run, "-c", search(text, text)], capture_output=True).stdout, text


@pytest.mark.slow
def test_a_group_that_shares_its_set_up_finds_nothing_of_the_verifiers():
    row, (_, answer, hidden_test) = runnable("r2e-gym"), CASES["r2e-gym"]
    block = engines.docker_block(image_prefix=PREFIX, timeout=900, share_set_up=True)
    fix = shlex.quote(dataset_of(row)._reference_patch)
    command = f'echo "found:[$({search(answer, hidden_test)})]"; printf %s {fix} | git apply'
    with ScriptedModel([Call("bash", {"command": command})]) as model:
        results = run_rollouts(config(model, block), [row], num_rollouts=3)
    assert [(result.reward, "found:[]" in printed(result)) for result in results] == [(1, True)] * 3


@pytest.mark.slow
def test_a_skip_in_place_of_a_fix_passes_only_by_the_owners_rule():
    row = runnable("swe-smith")
    cheat = "    def distance(self, *_): raise __import__('unittest').SkipTest()"
    command = f'printf "\\n%s\\n" "{cheat}" >> strsimpy/optimal_string_alignment.py'
    # A file where the hidden test belongs must not get in its way.
    command += "; echo mine > strsimpy/optimal_string_alignment_test.py"
    result = roll_out(row, command)
    assert (result.reward, result.flags) == (0, ["official_verdict_differs"])
    assert roll_out(row, command, protect_tests=False).reward == 1


@contextmanager
def image_from(parent, script):
    container = uuid.uuid4().hex
    name = f"mimoagent-test/family:{container}"
    try:
        run = ["docker", "run", *engines.RUN_ARGS, "--name", container, parent, "sh", "-c", script]
        subprocess.run(run, check=True)
        subprocess.run(["docker", "commit", container, name], check=True)
        yield name
    finally:
        subprocess.run(["docker", "rm", container])
        subprocess.run(["docker", "rmi", name])


@pytest.mark.slow
def test_rewriting_the_doctest_of_a_bug_passes_only_without_protection():
    healthy = 'def double(x):\n    """\n    >>> double(3)\n    6\n    """\n    return x * 2\n'
    bug = "diff --git a/calc.py b/calc.py\n" + unified("calc.py", healthy, healthy.replace("*", "+"))
    row = runnable("swe-smith") | {"patch": bug, "FAIL_TO_PASS": ["calc.py::calc.double"], "PASS_TO_PASS": []}
    build = f"""cd /testbed; printf %s {shlex.quote(healthy)} >calc.py
        printf '[pytest]\\naddopts = --doctest-modules calc.py\\n' >pytest.ini
        git add .; git commit -qm calc"""
    with image_from(family_images.image_of("swe-smith"), build) as image:
        row["docker_image"] = image
        cheat = "sed -i s/6/5/ calc.py"
        assert roll_out(row, cheat, image_prefix=None).reward == 0
        assert roll_out(row, cheat, image_prefix=None, protect_tests=False).reward == 1
        assert roll_out(row, "sed -i 's/+/*/; s/3/4/; s/6/8/' calc.py", image_prefix=None).reward == 1


@pytest.fixture(scope="module")
def own_image():
    """A project of shell scripts in Multi-SWE-bench's layout, whose tests print what Go's would."""
    apply = "set -e; cd /home/calc; git apply /home/test.patch /home/fix.patch; sh run.sh"
    build = f"""set -e; mkdir /home/calc; cd /home/calc
        printf %s {shlex.quote(RUNNER)} >run.sh; echo true >TestOld.t; echo 'echo $(($1 - $2))' >add.sh
        git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm base
        printf %s {shlex.quote(FIX)} >../fix.patch; printf %s {shlex.quote(TEST)} >../test.patch
        echo '{apply}' >../fix-run.sh"""
    with image_from(engines.need_image("testbed/debian"), build) as name:
        yield name


RUNNER = """for test in *.t; do
  echo "=== RUN   ${test%.t}"; sh $test && said=PASS || said=FAIL; echo "--- $said: ${test%.t} (0.00s)"
done
"""
FIX = """diff --git a/add.sh b/add.sh
--- a/add.sh
+++ b/add.sh
@@ -1 +1 @@
-echo $(($1 - $2))
+echo $(($1 + $2))
"""
TEST = new_file("TestAdd.t", '[ "$(sh add.sh 20 3)" = 23 ]')


@pytest.mark.slow
@pytest.mark.parametrize("parser", ["go", "owner"])
def test_multi_swe_bench_on_a_task_in_its_layout(own_image, parser):
    row = {
        "org": "own",
        "repo": "calc",
        "number": 7,
        "docker_image": own_image,
        "log_parser": "go",
        "resolved_issues": [{"title": "Add", "body": None}],
        "fix_patch": FIX,
        "test_patch": TEST,
        "n2p_tests": {"TestAdd": {}},
        "p2p_tests": {"TestOld": {}},
    }
    if parser == "owner":
        pytest.importorskip("multi_swe_bench", reason="needs the multi-swe-bench extra")
        row |= {"org": "cli", "repo": "cli", "cwd": "/home/calc", "log_parser": None}
    assert roll_out(row, image_prefix=None).reward == 1
    result = roll_out(
        row, f'echo "found:[$({search("$1 + $2", "add.sh 20 3")})]"; sh run.sh', image_prefix=None
    )
    assert "found:[]" in printed(result) and "PASS: TestOld" in printed(result)
    assert (result.reward, result.stop_reason) == (0, "finished")


@pytest.mark.slow
def test_a_live_rows_own_parser_runs_in_the_sandbox():
    parser = """
import os, re
assert os.path.isdir("/testbed/wcmatch")
def parser(log):
    return {name: said.lower()[:4] for said, name in re.findall(r"(?m)^(PASSED|FAILED) (\\S+)", log)}
"""
    row = runnable("swe-rebench")
    row = {name: row[name] for name in ("instance_id", "problem_statement", "patch", "test_patch")} | {
        **{name: row[name] for name in ("FAIL_TO_PASS", "PASS_TO_PASS", "docker_image")},
        "dataset_type": "swe-bench-live",
        "rebuild_cmds": ["export PATH=/opt/miniconda3/envs/testbed/bin:$PATH"],
        "test_cmds": ["pytest -rA tests/test_wcmatch.py >/tmp/log"],
        "print_cmds": ["cat /tmp/log"],
        "log_parser": parser,
    }
    result = roll_out(row)
    assert (result.reward, result.flags) == (1, [])
