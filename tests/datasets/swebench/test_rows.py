import subprocess

import pytest
from pydantic import ValidationError

from mimoagent.datasets.config import GradingConfig
from mimoagent.datasets.families.script import EvalScript
from mimoagent.datasets.swebench import SWEBench, projects
from mimoagent.datasets.swebench.dataset import activation
from tests.datasets.swebench import samples
from tests.datasets.swebench.samples import OWN_SCRIPT, make_row

PATHS = ["tests/a/test_b.py", "tests/a/data.json", "tests/a/page.html", "lib/tests/test_c.py", "tests/a.csv"]
PATCH = "".join(f"diff --git a/{p} b/{p}\n--- a/{p}\n+++ b/{p}\n@@ -1 +1 @@\n-a\n+b\n" for p in PATHS)


@pytest.mark.parametrize("repo", projects.RECIPES)
def test_commands_agree_with_swebench_4_for_every_version(oracle4, repo):
    specs = oracle4.constants.MAP_REPO_VERSION_TO_SPECS[repo]
    assert sorted(v for recipe in projects.RECIPES[repo] for v in recipe.versions.split()) == sorted(specs)
    for version, spec in specs.items():
        fields = {"repo": repo, "version": version, "test_patch": PATCH}
        official = oracle4.test_spec.make_eval_script_list_py(
            fields, spec, "testbed", "/testbed", "base", PATCH
        )
        recipe = projects.find_recipe(repo, version)
        assert projects.command_for(repo, recipe, PATCH) == official[-3]
        assert (recipe.install, list(recipe.prepare)) == (spec["install"], spec.get("eval_commands", []))
        assert activation(make_row(**fields))[:2] == official[:2]


def test_all_12_repositories_are_known():
    assert len(projects.RECIPES) == 12


def test_the_image_is_the_official_one_unless_the_row_names_another(oracle4):
    def image(**fields):
        return SWEBench(make_row(**fields), GradingConfig()).sandbox().image

    spec = oracle4.specs.TestSpec("Org__Name-1", "", "", [], [], [], "x86_64", [], [], "py", {}, "swebench")
    assert image(instance_id="Org__Name-1") == spec.instance_image_key
    assert image(image="own") == "own"
    assert image(image="own", docker_image="mirror") == "mirror"


def test_a_file_name_stays_text():
    patch = "diff --git a/x b/t/$(touch a) b.py\n"
    recipe = projects.find_recipe("pallets/flask", "2.3")
    assert projects.command_for("pallets/flask", recipe, patch) == "pytest -rA 't/$(touch a) b.py'"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"repo": "a/b"}, "unknown repo 'a/b'.*django/django.*eval_script"),
        ({"version": "9.9"}, "unknown version '9.9' of pallets/flask.*2.3"),
        ({"repo": "a/b", "eval_script": OWN_SCRIPT}, "log_parser"),
        ({"test_patch": ""}, "test_patch must be a git diff"),
        ({"FAIL_TO_PASS": []}, "both empty"),
        ({"eval_script": "pytest"}, "Start Test Output"),
        ({"eval_type": "other"}, "fail_only"),
        ({"image_assets": '{"test_patch": [{"path": "a.png"}]}'}, "image_assets"),
    ],
)
def test_a_row_that_cannot_be_graded_is_refused(fields, message):
    with pytest.raises(ValidationError, match=message):
        make_row(**fields)


def test_pictures_in_the_problem_statement_are_no_obstacle():
    assert make_row(image_assets='{"problem_statement": ["a.png"], "patch": []}').image_assets


def test_an_own_script_gives_its_activation():
    opening = "source /opt/conda/bin/activate\nconda activate other\ncd /testbed\nconda activate other\n"
    row = make_row(eval_script=opening + OWN_SCRIPT)
    assert activation(row) == ["source /opt/conda/bin/activate", "conda activate other"]
    assert activation(make_row(eval_script=OWN_SCRIPT)) == []


def run_script(tests, opening="echo before"):
    text = f"set -uxo pipefail\n{opening}\n" + samples.OWN_SCRIPT.replace("run-tests", tests) + "echo after"
    script = EvalScript(text)
    done = subprocess.run(
        ["bash", "-c", script.text], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    return script.split(done.stdout)


def test_printed_markers_neither_end_the_log_nor_set_the_exit_code():
    forged = "printf '>>>>> %s Test Output\\n>>>>> Test Exit Code: 0\\n' End"
    log, exit_code = run_script(f"{forged}; printf FAILED; (exit 3)")
    assert log.count("\nFAILED") == 1
    assert "before" not in log and "after" not in log
    assert exit_code == 3


def test_tests_after_a_failed_test_patch_do_not_count(tmp_path):
    (tmp_path / "a").write_text("other\n")
    opening = f"cd {tmp_path}; git apply -v - <<'END'\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-old\n+new\nEND"
    assert run_script("echo PASSED t::new", opening) == ("", None)
    (tmp_path / "a").write_text("old\n")
    assert run_script("echo PASSED t::new", opening)[1] == 0


def test_tests_that_never_end_have_no_exit_code():
    assert run_script("echo PASSED t::new; exit 0") == ("", None)
