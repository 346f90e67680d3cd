"""Selection, types and coercion, whatever the source."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field

from mimoagent.datasets.base import Dataset
from mimoagent.datasets.loading import load_tasks
from mimoagent.datasets.task import Row
from mimoagent.errors import InputError


class Quiz(Dataset):
    class Row(Row):
        answers: list[str] = Field(default_factory=list, alias="ANSWERS")
        weights: dict[str, float] | None = None
        attempts: int = 1
        note: str = "none"


def row(instance_id="a", **fields):
    return {"instance_id": instance_id, "problem_statement": "Fix it.", **fields}


def ids(rows, **selection):
    return [task.id for task in load_tasks(rows, **selection)]


ROWS = [row(name) for name in ["b2", "a1", "c1", "a3", "b1", "a2", "ca"]]


def test_selection_is_shuffle_then_filter_then_ids_then_slice():
    shuffled = sorted(ids(ROWS))
    random.Random(42).shuffle(shuffled)
    assert ids(ROWS, shuffle=True) == ids(ROWS[::-1], shuffle=True) == shuffled != sorted(shuffled)
    assert ids(ROWS, shuffle=True, filter="a", slice="1:") == [i for i in shuffled if i[0] == "a"][1:]
    assert ids(ROWS, filter="a") == ["a1", "a3", "a2"]
    assert ids(ROWS, ids={"a2", "c1", "b1"}, slice="2") == ["c1", "b1"]
    assert ids(ROWS, ids=["a2", "c1"], filter="a") == ["a2"]
    assert ids(iter([row(1), row(2)]), ids=[2]) == ["2"]


@given(st.slices(len(ROWS)))
def test_a_slice_is_pythons(window):
    text = ":".join("" if part is None else str(part) for part in (window.start, window.stop, window.step))
    if expected := ids(ROWS)[window]:
        assert ids(ROWS, slice=text) == expected
    else:
        with pytest.raises(InputError, match="selects none of the 7 rows"):
            ids(ROWS, slice=text)


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"slice": "a:b"}, "slice 'a:b' is not"),
        ({"slice": "1:2:3:4"}, "is not START"),
        ({"slice": "::0"}, "other than 0"),
        ({"filter": "("}, "not a regular expression"),
        ({"filter": "1"}, "none of the 7 ids, such as 'b2'"),
        ({"ids": ["a1", "caa"]}, "no row with the id 'caa' .did you mean 'ca'"),
        ({"ids": []}, "list of ids is empty"),
        ({"ids": ["a1"], "filter": "b"}, "none of the given ids"),
    ],
)
def test_bad_selections(selection, message):
    with pytest.raises(InputError, match=message):
        load_tasks(ROWS, **selection)


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "holds no rows"),
        (row(), "list of rows, not a dict"),
        ([row(), "text"], "row 2: a row must be an object"),
        ([{"id": 1}], "row 1: the row has no instance_id .its fields: id"),
        ([row(" ")], "instance_id is empty"),
        ([row("a\nb")], "cannot be printed"),
        ([row(True)], "text or a number"),
        ([row(float("nan"))], "text or a number"),
        ([row(1), row("b"), row("1")], "row 3: duplicate instance_id '1', first at row 1"),
        ([row("Task"), row("task")], "would share a directory"),
        ([row("\u00e9"), row("e\u0301")], "would share a directory"),
        ([row(problem_statement=" ")], "needs a problem_statement, queries or a user_message"),
        ([row(dataset_type="deep-swe")], "row 1: unknown dataset 'deep-swe' .did you mean 'deepswe'"),
        ([row(user_message={"role": "user"})], "task 'a' needs a user_message like"),
        ([row(user_message={"role": "assistant", "content": "Hi."})], "needs a user_message like"),
        ([row(user_message={"content": ["Hi."]})], "needs a user_message like"),
        ([row(user_message={"content": [{"type": "text"}]})], "needs a user_message like"),
        ([row(queries=["First.", " "])], "has an empty turn"),
        ([row(dataset_type=3)], "must be a name"),
        ([row(queries="['a']")], "queries: is a string that does not hold valid JSON"),
        ([row(queries="one")], "row 1: generic task 'a': queries: .*valid list"),
        ([row(notes=nested(64))], "notes: .* limit of 64 levels"),
        ([row(FAIL_TO_PASS=["t"])], "seems to have a verifier .FAIL_TO_PASS"),
        ([row(test_patch="diff")], "seems to have a verifier .test_patch"),
        ([row(test_comand="true")], "seems to have a verifier .test_comand"),
        ([{"extra_info": {"index": 0}}], "no task in extra_info"),
        (
            [{"extra_info": {"instance_json": "{"}}],
            "instance_json: is a string that does not hold valid JSON",
        ),
    ],
)
def test_bad_rows(rows, message):
    with pytest.raises(InputError, match=message):
        load_tasks(rows)


def test_odd_rows_that_are_fine():
    assert ids([row("org/name"), row(".."), row(7.0), row("007", notes=nested(63), latest=1)]) == [
        "org/name",
        "..",
        "7",
        "007",
    ]
    assert ids([{"instance_id": "q", "queries": ["first", "second"]}]) == ["q"]


def test_a_misspelt_field_gets_one_warning(caplog):
    load_tasks([row(name, file={"a": "b"}, repo="r", patches=[], patch="p") for name in "ab"])
    assert caplog.messages == ["The rows' field 'file' is not used (did you mean 'files'?)"]


def test_a_field_of_generic_rows_is_not_passed_over_in_another_type(caplog):
    with pytest.raises(InputError, match="has setup_command, which only generic tasks"):
        load_tasks([row(**DEEPSWE, setup_command="make")])
    load_tasks([row(dataset_type=Quiz, setup_command="make")])
    assert caplog.messages == ["The rows' field 'setup_command' is not one that their type declares"]


def test_only_selected_rows_are_validated_but_all_ids_are():
    assert ids([row("a"), row("b", queries=3)], slice="1") == ["a"]
    with pytest.raises(InputError, match="duplicate"):
        load_tasks([row("a"), row("b"), row("b")], slice="1")


DEEPSWE = {"test_sh": "true", "base_commit": "abcdef1", "docker_image": "image"}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "generic"),
        ({"files": {"a": ""}, "test_command": "true", "test_patch": None, "test_sh": ""}, "generic"),
        ({"dataset_type": "generic", "test_patch": "diff"}, "generic"),
        (DEEPSWE, "deepswe"),
        ({**DEEPSWE, "dataset_type": "mine", "docker_image": "x/swe-bench-202605:1"}, "deepswe"),
        (
            {
                "docker_image": "image",
                "cwd": "/repo",
                "test_patch": "diff --git a/t b/t\nnew file mode 100644\n",
                "test_command": "true",
                "verifier_timeout_sec": 9,
            },
            "opensource-code",
        ),
        (
            {
                "repo": "pallets/flask",
                "version": "2.3",
                "base_commit": "a" * 40,
                "test_patch": "diff --git a/tests/t.py b/tests/t.py\nnew file mode 100644\n",
                "FAIL_TO_PASS": '["t"]',
                "PASS_TO_PASS": "[]",
            },
            "swebench",
        ),
    ],
)
def test_the_type_comes_from_the_field_the_image_or_the_shape(fields, expected):
    assert load_tasks([row(**fields)])[0].dataset_type == expected


@pytest.mark.parametrize(
    "changes",
    [
        {"instance_id": 5},
        {"ANSWERS": '["x", 2]'},
        {"ANSWERS": ("x", 2)},
        {"weights": '{"x": 0.5, "y": null}'},
        {"weights": {"x": "0.5", "padding": None}},
        {"weights": [("x", 0.5)]},
        {"weights": [{"key": "x", "value": 0.5}]},
        {"attempts": "3"},
        {"attempts": 3.0},
        {"note": None, "cwd": float("nan"), "patch": "", "queries": "null", "rubric": " ", "other": None},
    ],
    ids=str,
)
def test_a_plugged_in_type_takes_every_form_of_a_value(changes):
    clean = row("5", dataset_type=Quiz, ANSWERS=["x", "2"], weights={"x": 0.5}, attempts=3)
    [expected], [task] = load_tasks([clean]), load_tasks([{**clean, **changes}])
    assert task.row.model_dump() == expected.row.model_dump()
    assert task.digest() == expected.digest()
    assert (task.row.answers, task.row.weights, task.row.attempts) == (["x", "2"], {"x": 0.5}, 3)


def test_text_that_looks_like_json_stays_text():
    [task] = load_tasks([row(problem_statement="[1]", files={"data.json": '{"a": null}', "empty": ""})])
    assert (task.row.problem_statement, task.row.files) == ("[1]", {"data.json": '{"a": null}', "empty": ""})


@pytest.mark.parametrize(
    "wrapped",
    [
        {"extra_info": {"interaction_kwargs": {"instance": row()}}},
        {"extra_info": {"index": 0, "instance_json": json.dumps(row())}, "reward_model": {"style": "rule"}},
        {"extra_info": {"instance_id": "a", "instance_json": '{"problem_statement": "Fix it."}'}},
        {"instance_id": "a", "extra_info": json.dumps({"instance_json": json.dumps(row())})},
    ],
)
def test_verl_rows(wrapped):
    assert load_tasks([wrapped])[0].digest() == load_tasks([row()])[0].digest()


def test_the_digest_follows_the_content_and_the_rows_are_left_alone():
    rows = [row(dataset_type="generic"), row(problem_statement="Other."), row(extra=b"\xff"), row(cwd="/a")]
    assert len({load_tasks([each])[0].digest() for each in rows}) == 4
    assert rows[0] == row(dataset_type="generic")
