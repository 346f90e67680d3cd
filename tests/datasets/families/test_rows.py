import datetime
import importlib.util
import json

import pyarrow
import pyarrow.parquet
import pytest

from mimoagent import load_tasks
from mimoagent.datasets.families.script import END_MARKER, START_MARKER
from mimoagent.datasets.reading import recognition
from mimoagent.errors import InputError
from tests.datasets.families import samples
from tests.datasets.families.samples import FAMILIES, dataset_of, row_of
from tests.testbed.family_images import DATA, read

pytestmark = samples.needed


def type_of(row):
    try:
        return load_tasks([row])[0].dataset_type
    except InputError:
        return None


@pytest.mark.parametrize("family", [*FAMILIES, "swe-bench-multilingual"])
def test_every_sample_row_loads_or_is_skipped_for_a_reason(family):
    tasks = load_tasks(DATA / f"{family}.jsonl", skip_invalid=True)
    assert {task.dataset_type for task in tasks} == {family if family in FAMILIES else "swebench"}
    causes = ["needs a problem_statement, queries or a user_message"] * (family == "swe-smith")
    assert [skipped.cause for skipped in tasks.skipped] == causes
    assert len(tasks) + len(causes) == len(read(family))


@pytest.mark.parametrize("family", FAMILIES)
def test_every_sample_row_has_a_plan_or_names_what_it_lacks(family):
    lacking = {"unidata__netcdf-c-1925": "'parse_log_jq' is not built in"}
    for row in read(family):
        row |= {"problem_statement": "Mend it.", **({"log_parser": "maven"} if "multi" in family else {})}
        if reason := lacking.get(row.get("instance_id")):
            with pytest.raises(InputError, match=reason):
                dataset_of(row)
        else:
            assert dataset_of(row).plan.must_pass and dataset_of(row).has_reference


def as_json_text(value):
    return json.dumps(value) if isinstance(value, list | dict) else value


def declared(task):
    """The fields that decide what the task is."""
    return task.dataset_type, task.row.model_dump(include=set(type(task.row).model_fields))


@pytest.mark.parametrize("nested", ["structs", "JSON text"])
@pytest.mark.parametrize("family", FAMILIES)
def test_rows_in_parquet_make_the_same_tasks(tmp_path, family, nested):
    """Parquet pads each row and struct with the others' keys, and the hub's tables have timestamps."""
    rows = read(family)
    if family == "swe-rebench-v2":
        del rows[2]  # Its test_cmd is a list, and a column has one type.
    # Parquet has no struct without fields.
    rows = [{name: value for name, value in row.items() if value != {}} for row in rows]
    columns = {name: [row.get(name) for row in rows] for row in rows for name in row}
    if nested == "JSON text":
        columns = {name: list(map(as_json_text, values)) for name, values in columns.items()}
    columns["created_at"] = [datetime.datetime(2024, 1, 1)] * len(rows)
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "rows.parquet")
    tasks = load_tasks(tmp_path / "rows.parquet", skip_invalid=True)
    assert list(map(declared, tasks)) == list(map(declared, load_tasks(rows, skip_invalid=True)))
    assert len({task.digest() for task in tasks}) == len(tasks)


@pytest.mark.parametrize("family", FAMILIES)
def test_no_edit_turns_a_row_into_another_type(family):
    row = {"instance_id": "edited"} | row_of(family)
    mirrored = row | {"docker_image": "mirror/x", "image_name": None}
    bases = [row, mirrored, mirrored | {"test_command": "true"}]
    edits = [base | {gone: None} for base in bases for gone in row]
    edits += [row | {"version": "1.0"}, row | {"image_name": "mirror/x"}]
    assert {type_of(edit) for edit in edits} <= {family, None}
    for name in ("test_command", "eval_script", "test_sh", "task_dir", "setup_command", "unprotected_files"):
        with pytest.raises(InputError, match=name):
            load_tasks([row | {name: "true"}])


@pytest.mark.parametrize("family", ["r2e-gym", "swe-smith", "swe-rebench", "swe-rebench-v2"])
def test_an_id_an_image_and_a_statement_do_not_run_ungraded(family):
    kept = ("problem_statement", "docker_image", "image_name")
    row = {name: value for name, value in row_of(family).items() if name in kept}
    with pytest.raises(InputError, match=f"{family} task"):
        load_tasks([row | {"instance_id": "a"}])


@pytest.fixture
def warnings(caplog):
    """Gives the warnings since it was last called. A process gives each of these only once."""

    def take():
        for warn in (recognition._warn_of_guess, recognition._warn_of_other_type):
            warn.cache_clear()
        text = caplog.text
        caplog.clear()
        return text

    take()
    return take


MARKS = (
    *("image_name", "repo", "install_config", "test_cmds", "all_hints_text"),
    *("expected_output_json", "parsed_commit_content", "execution_result_content"),
    *("before_repo_set_cmd", "dockerhub_tag", "selected_test_files_to_run"),
    *("fix_patch", "f2p_tests", "n2p_tests", "fix_patch_result"),
)
SCRIPT = {"eval_script": f": '{START_MARKER}'\ntrue\n: '{END_MARKER}'", "log_parser": "parse_log_pytest"}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_row_that_has_lost_its_marks_is_warned_of(family, warnings):
    row = row_of(family, **dict.fromkeys(MARKS), instance_id="edited", problem_statement="Mend it.")
    row |= {"docker_image": "mirror/x", "cwd": "/testbed", "test_command": "true", "verifier_timeout_sec": 9}
    for edit in (row, row | {"test_patch": None}):
        assert type_of(edit) in ("generic", "opensource-code")
        assert "have fields of another type" in warnings()
    assert (type_of(edit | {"dataset_type": "generic"}), warnings()) == ("generic", "")


@pytest.mark.parametrize("family", ["swe-gym", "swe-bench-live"])
def test_a_row_with_its_own_script_runs_as_swebench_with_a_warning(family, warnings):
    row = row_of(family, **SCRIPT, docker_image="mirror/x", test_cmds=None)
    assert type_of(row) == "swebench"
    assert f"look like {family} tasks" in warnings()
    assert (type_of(row | {"dataset_type": "swebench"}), warnings()) == ("swebench", "")


def test_only_a_field_that_is_not_used_is_warned_of(warnings):
    for family in (*FAMILIES, "swe-bench-multilingual"):
        load_tasks(DATA / f"{family}.jsonl", skip_invalid=True)
    assert not warnings()
    assert type_of(row_of("swe-bench-multilingual", test_command="true")) == "swebench"
    assert "(test_command)" in warnings()
    assert type_of({"instance_id": "a", "problem_statement": "b", "image_name": "mirror/x"}) == "generic"
    assert "(image_name)" in warnings()


@pytest.mark.parametrize("form", [dict, json.dumps])
def test_the_two_rebenches_stay_apart_in_one_table(form):
    first, second = row_of("swe-rebench", docker_image="mirror/x"), row_of("swe-rebench-v2", image_name="x")
    padding = dict.fromkeys([*first["install_config"], *second["install_config"]])
    first, second = (
        row | {"install_config": form(padding | row["install_config"])} for row in (first, second)
    )
    assert type_of(first) == type_of(first | {"version": None, "environment_setup_commit": None})
    assert (type_of(first), type_of(second | {"version": "1"})) == ("swe-rebench", "swe-rebench-v2")


@pytest.mark.parametrize(
    "family", ["swe-smith", "swe-gym", "swe-rebench", "swe-rebench-v2", "swe-bench-live"]
)
def test_a_task_that_needs_no_work_is_refused(family):
    with pytest.raises(InputError, match="doing nothing would pass"):
        load_tasks([row_of(family, FAIL_TO_PASS=[])])


def test_declaring_another_type_is_warned_of(warnings):
    assert type_of(row_of("swe-smith", dataset_type="generic", test_command="true")) == "generic"
    assert "look like swe-smith tasks" in warnings()


@pytest.mark.parametrize(
    ("family", "image", "cwd"),
    [
        ("swe-smith", "jyangballin/swesmith.x86_64.pandas-dev_1776_pandas.95280573", "/testbed"),
        ("swe-gym", "xingyaoww/sweb.eval.x86_64.getmoto_s_moto-7365:latest", "/testbed"),
        ("swe-rebench-v2", "docker.io/swerebenchv2/tox-dev-pipdeptree:279-6dddc85", "/pipdeptree"),
        ("multi-swe-bench", "mswebench/fasterxml_m_jackson-core:pr-980", "/home/jackson-core"),
    ],
)
def test_image_and_directory(family, image, cwd):
    spec = dataset_of(row_of(family, log_parser="maven" if "multi" in family else None)).sandbox()
    assert (spec.image, spec.cwd) == (image, cwd)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_agent_is_told_the_task_and_no_template_sees_the_answer(family):
    (task,) = load_tasks([row_of(family)])
    (turn,) = task.row.user_turns()
    assert len(turn) > 200 and "[ISSUE]" not in turn and not turn.startswith('"')
    assert ("## Requirements\n\n- `Request" in turn) == (family == "swe-bench-pro")
    assert "Fix #968" not in turn
    shown = str(task.row.briefing().row)
    assert not any(sign in shown for sign in ("diff --git", "::test", "PASS", "new_file_content"))
    assert type(task.row).model_validate(task.row.model_dump()).user_turns() == [turn]


def test_a_missing_parser_is_refused_by_name_until_the_checkout_is_given(tmp_path):
    row = read("swe-rebench-v2")[2]
    with pytest.raises(InputError, match=r"parse_log_jq.*family_checkouts"):
        dataset_of(row)
    (tmp_path / "lib/agent").mkdir(parents=True)
    (tmp_path / "lib/agent/log_parsers.py").write_text(
        "from os import system\ndef parse_log_jq(log): return {log: 'PASSED'}"
    )
    plan = dataset_of(row, family_checkouts={"swe-rebench-v2": str(tmp_path)}).plan
    assert list(plan.parser("a (1.2s)")) == [("a", "PASSED")]
    row["install_config"]["log_parser"] = "system"
    with pytest.raises(InputError, match="not among the parsers"):
        dataset_of(row, family_checkouts={"swe-rebench-v2": str(tmp_path)})


def test_commands_that_were_saved_as_a_python_list_are_not_run_as_one_command():
    with pytest.raises(InputError, match=r"test_cmds.*JSON"):
        load_tasks([row_of("swe-bench-live", test_cmds="['pytest -rA']")])
    for saved, commands in {' ["a", "b"]': "a\nb", '[ "$A" ] || a': '[ "$A" ] || a'}.items():
        assert load_tasks([row_of("swe-bench-live", test_cmds=saved)])[0].row.test_cmds == commands


def test_rebenchs_eval_commands_are_run_or_refused():
    config = {"test_cmd": "pytest", "eval_commands": ["export LANG=C"]}
    assert "\nexport LANG=C\n" in dataset_of(row_of("swe-rebench", install_config=config)).plan.script
    with pytest.raises(InputError, match="eval_commands"):
        dataset_of(row_of("swe-rebench-v2", install_config=config))


def test_pro_takes_its_scripts_from_the_checkout(tmp_path):
    whole = row_of("swe-bench-pro", base_dockerfile=None, instance_dockerfile=None)
    row = whole | {"run_script": None, "parser_script": None}
    with pytest.raises(InputError, match=r"run_script\.sh.*family_checkouts"):
        dataset_of(row)
    (folder := tmp_path / "run_scripts" / row["instance_id"]).mkdir(parents=True)
    (folder / "run_script.sh").write_text(whole["run_script"])
    (folder / "parser.py").write_text(whole["parser_script"])
    assert dataset_of(row, family_checkouts={"swe-bench-pro": str(tmp_path)}).plan == dataset_of(whole).plan


def test_multi_swe_bench_takes_its_parsers_from_the_extra():
    row = row_of("multi-swe-bench")
    if not importlib.util.find_spec("multi_swe_bench"):
        with pytest.raises(InputError, match="`multi-swe-bench` extra"):
            dataset_of(row)
        return
    log = "[INFO] Tests run: 1, Failures: 0, Errors: 0, Skipped: 0, Time elapsed: 0.1 s - in a.B\n"
    assert dict(dataset_of(row).plan.parser(f"[INFO] Running a.B\n{log}")) == {"a.B": "PASSED"}
    with pytest.raises(InputError, match="no parser for"):
        dataset_of(row | {"repo": "other"})


def test_mypy_runs_the_cases_of_its_test_patch():
    patch = samples.new_file("test-data/unit/check-a.test", "[case testA]", "[case testB]")
    plan = dataset_of(row_of("swe-gym", repo="python/mypy", test_patch=patch)).plan
    assert "\npytest -n0 -rA -k 'testA or testB'\n" in plan.script


def test_an_image_of_ones_own_keeps_its_name():
    assert dataset_of(row_of("swe-smith", image_name="mine:1")).sandbox().image == "mine:1"


def test_smith_hides_test_files_but_no_module_with_doctests():
    tests = ["src/a/box.py::a.box.area", "a/__init__.py::a", "tests/test_a.py::test_a", "t.py::T::t[t.x]"]
    plan = dataset_of(row_of("swe-smith", FAIL_TO_PASS=tests, PASS_TO_PASS=[])).plan
    assert plan.hidden == ["t.py", "tests/test_a.py"]
    assert "src/a/box.py" in plan.test_paths
    bug = samples.new_file("src/a/box.py", "bug")
    plan = dataset_of(row_of("swe-smith", FAIL_TO_PASS=tests, PASS_TO_PASS=[], patch=bug)).plan
    assert (plan.doctest_modules, "src/a/box.py" in plan.test_paths) == (["src/a/box.py"], False)


def test_pros_reference_leaves_out_binary_files_without_content():
    stub = "diff --git a/a.png b/a.png\nindex 1..2 100644\nBinary files a/a.png and b/a.png differ\n"
    text = samples.new_file("a.txt", "Binary files a and b differ")
    assert dataset_of(row_of("swe-bench-pro", patch=stub + text))._reference_patch == text


def test_multi_swe_benchs_tests_turned_into_columns_are_refused():
    with pytest.raises(InputError, match="f2p_tests"):
        load_tasks([row_of("multi-swe-bench", f2p_tests={"name": ["a"], "fix": ["PASS"]})])
