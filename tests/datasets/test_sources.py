"""Files, pipes and Hugging Face directories as people save them."""

import gzip
import json
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path
from unittest import mock

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mimoagent.datasets.loading import load_tasks
from mimoagent.datasets.reading import sources
from mimoagent.datasets.reading.json_rows import read_json
from mimoagent.errors import InputError

ROWS = [
    {
        "instance_id": "1",
        "problem_statement": "Café\u2028☕\r\n",
        "files": {"a.py": "x\n"},
        "test_command": "true",
    },
    {"instance_id": "2", "problem_statement": "Two", "files": {"b.py": ""}, "verifier_timeout_sec": 5},
]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]


def content(source, **selection):
    return [(task.dataset_type, task.row.model_dump()) for task in load_tasks(source, **selection)]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("mes données") / "rows.jsonl"


SAVED = {
    "clean.jsonl": ("\n".join(LINES) + "\n").encode(),
    "windows.JSONL": ("\r\n".join(LINES) + "\r\n\x1a").encode("utf-8-sig"),
    "powershell.jsonl": "\r\n".join(LINES).encode("utf-16"),
    "blank lines.jsonl": ("\n \n" + "\n\n".join(LINES) + "\n\n").encode(),
    "joined.jsonl": b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES),
    "joined without a line end.jsonl": "".join(LINES).encode(),
    "zipped.jsonl.gz": gzip.compress("\n".join(LINES).encode()),
    "array.json": json.dumps(ROWS).encode(),
    "array.jsonl": json.dumps(ROWS, indent=2).encode(),
    "lines.json": "\n".join(LINES).encode(),
    "jq.json": "\n".join(json.dumps(row, indent=2) for row in ROWS).encode(),
    "pandas": "\n".join(json.dumps({"test_command": float("nan"), **row}) for row in ROWS).encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_each_form_gives_the_same_tasks(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name])
    assert content(tmp_path / name) == content(ROWS)
    assert content(str(tmp_path / name), slice="1:") == content(ROWS[1:])


TEXT = st.text(st.characters(codec="utf-8"), max_size=8)
VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@given(
    values=st.lists(VALUES, min_size=1, max_size=3),
    indent=st.sampled_from([None, 0, 2]),
    as_array=st.booleans(),
    escaped=st.booleans(),
    block=st.integers(4, 200),
)
def test_any_value_survives_any_layout(file, values, indent, as_array, escaped, block):
    rows = [{"instance_id": index, "problem_statement": "p", "data": v} for index, v in enumerate(values)]
    parts = [json.dumps(part, indent=indent, ensure_ascii=escaped) for part in ([rows] if as_array else rows)]
    file.write_text("\n".join(parts), encoding="utf-8")
    with mock.patch("mimoagent.config.text._BLOCK", block):
        assert [task.row.data for task in load_tasks(file)] == values


ODD_VALUES = ["NaN", "-Infinity", "1e999", "-0", "1E2", str(1 << 70), '"\\ud83d"', '{"a": 1, "a": 2}', "[\n]"]


@given(
    values=st.lists(VALUES.map(json.dumps) | st.sampled_from(ODD_VALUES), min_size=1, max_size=6),
    gap=st.sampled_from(["\n", "\n\n", " \n", "\n\ufeff", " "]),
    block=st.sampled_from([7, 50, 10_000]),
)
def test_each_line_is_read_as_the_standard_library_reads_it(file, values, gap, block):
    text, expected = "", []
    for value in values:
        row, line = f'{{"data": {value}}}', text.count("\n") + 1
        expected.append((json.loads(row), f"{file}:{line}"))
        text += row + gap
    file.write_text(text, encoding="utf-8")
    with mock.patch("mimoagent.config.text._BLOCK", block):
        assert repr(list(read_json(file))) == repr(expected)


@given(name=st.sampled_from(["clean.jsonl", "array.jsonl", "jq.json"]), data=st.data())
def test_a_damaged_file_gives_tasks_or_an_error_that_names_it(file, name, data):
    saved = SAVED[name]
    start = data.draw(st.integers(0, len(saved)))
    end = data.draw(st.sampled_from([start, start + 1, len(saved)]))
    file.write_bytes(
        saved[:start] + data.draw(st.sampled_from([b"", b"]", b"{", b",", b"\xff"])) + saved[end:]
    )
    try:
        assert all(task.digest() for task in load_tasks(file))
    except InputError as error:
        assert str(error).startswith(str(file))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "rows.jsonl: holds no rows"),
        ("[]", "holds no rows"),
        (f"{LINES[0]}\n\n{LINES[1][:-9]}", r"rows.jsonl:3: not valid JSON: Unterminated string .* column"),
        (f"{LINES[0]},\n{LINES[1]}", rf":1: not valid JSON: Expecting value at column {len(LINES[0]) + 1}"),
        (f"{LINES[0]}\n{LINES[0]}", r":2: duplicate instance_id '1', first at .*rows.jsonl:1"),
        (f"\n[\n{LINES[0]},\n{{}}]", ":4, row 2: the row has no instance_id"),
        (f"[\n{LINES[0]}\n{LINES[1]}]", ":3: not valid JSON: Expecting ',' or ']'"),
        (f"[\n{LINES[0]},", ":2: not valid JSON: Expecting value .*the end"),
        (f"[{LINES[0]}]\n[{LINES[1]}]", ":2: not valid JSON: Expecting nothing after the array"),
        ('{"a": ' * 100_000, ":1: lists and objects are nested deeper than the limit"),
        ("[" * 100_000, ":1: lists and objects are nested deeper than the limit"),
        ('{"instance_id": 1, "problem_statement": "\\ud83d"}', ":1: generic task '1': problem_statement"),
    ],
    ids=range(12),
)
def test_errors_give_file_line_and_cause(file, text, message):
    file.write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        load_tasks(file)


def test_a_row_over_the_limit_is_refused_without_reading_on(tmp_path):
    path = tmp_path / "bomb.jsonl.gz"
    path.write_bytes(gzip.compress(b'{"a": "') + gzip.compress(b"x" * (16 << 20)) * 1000)
    with pytest.raises(InputError, match=":1: the row is larger than the limit of 64 MiB"):
        load_tasks(path)


def test_several_sources_are_named_and_selected_from_together(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["easy/rows.jsonl", "hard/rows.jsonl", "more.json"]
    for number, name in enumerate(names):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(json.dumps({**ROWS[1], "instance_id": number}))
    for spelt in (names, [tmp_path / name for name in names]):
        assert [task.dataset for task in load_tasks(spelt)] == names
        assert [(task.id, task.dataset) for task in load_tasks(spelt, slice="1:2")] == [("1", names[1])]
    assert [load_tasks(source)[0].dataset for source in (names[0], ROWS)] == ["rows.jsonl", ""]

    Path("copy.json").write_text(LINES[0])
    Path("empty.json").touch()
    for other, message in [
        ("copy.json", "copy.json:1: duplicate instance_id '1', first at hard/rows.jsonl:1"),
        ("empty.json", "empty.json: holds no rows"),
        ("./more.json", "more.json: is given twice"),
    ]:
        with pytest.raises(InputError, match=message):
            load_tasks([*names, other])


def test_an_option_that_no_source_uses_is_not_passed_over(file, caplog):
    file.write_bytes(SAVED["clean.jsonl"])
    for option in ("subset", "revision"):
        for source in (file, ROWS):
            with pytest.raises(InputError, match=f"the {option} 'x' is not used"):
                load_tasks(source, **{option: "x"})
    load_tasks(file, split="test")
    assert "The split 'test' is not used" in caplog.text


@pytest.mark.parametrize(
    ("listed", "chosen"), [("a \n b\n", ["a ", " b"]), ("a\r\n\r\n c\t\r\n", ["a", "c"])]
)
def test_a_file_of_ids_keeps_the_spaces_that_belong_to_an_id(file, listed, chosen):
    file.write_bytes(listed.encode("utf-8-sig"))
    rows = [{**ROWS[1], "instance_id": name} for name in ("a", "a ", " b", "c")]
    assert [task.id for task in load_tasks(rows, ids=file)] == chosen


def test_rows_that_are_not_selected_are_not_kept(file):
    rows = ({"instance_id": index, "problem_statement": "x" * 20_000} for index in range(1000))
    file.write_text("\n".join(map(json.dumps, rows)))
    load_tasks(ROWS)
    tracemalloc.start()
    try:
        assert len(load_tasks(file, shuffle=True, slice="3")) == 3
        assert tracemalloc.get_traced_memory()[1] < file.stat().st_size / 10
    finally:
        tracemalloc.stop()


def test_a_small_row_takes_little_memory(file):
    rows = ({"instance_id": index, "problem_statement": f"task {index}"} for index in range(2000))
    file.write_text("\n".join(map(json.dumps, rows)))
    load_tasks([{"instance_id": "warm-up", "problem_statement": "p"}])
    tracemalloc.start()
    try:
        tasks = load_tasks(file)
        assert tracemalloc.get_traced_memory()[0] / len(tasks) < 1100
    finally:
        tracemalloc.stop()


def test_a_pipe_is_read_once():
    source, sink = os.pipe()
    os.write(sink, SAVED["clean.jsonl"])
    os.close(sink)
    try:
        assert content(f"/dev/fd/{source}", slice="1:") == content(ROWS[1:])
    finally:
        os.close(source)


@pytest.mark.parametrize("files_type", [None, pyarrow.map_(pyarrow.string(), pyarrow.string())])
def test_parquet_structs_and_maps(tmp_path, files_type):
    columns = {key: [row.get(key) for row in ROWS] for row in ROWS for key in row}
    columns["files"] = pyarrow.array(columns["files"], files_type)
    columns["instance_id"] = [1, 2]
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "rows.PARQUET")
    assert content(tmp_path / "rows.PARQUET") == content(ROWS)
    assert content(tmp_path / "rows.PARQUET", filter="2") == content(ROWS[1:])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("rows.jsnol", "no such file or folder .did you mean 'rows.jsonl'"),
        ("dta/rows.jsonl", "no such file"),
        ("data/taks", "no such file"),
        ("a/b/c", "no such file"),
        ("swebench", "no such file or folder .a Hugging Face name has the form org/name"),
        ("", "is empty"),
        ("rows.parquet", "cannot be read as parquet"),
        ("rows.csv", ".csv files are not read"),
    ],
)
def test_a_wrong_path_never_goes_to_the_hub(tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sources, "open_split", lambda *_: pytest.fail("asked the hub"))
    (tmp_path / "data").mkdir()
    for each in ["rows.jsonl", "rows.parquet", "rows.csv"]:
        (tmp_path / each).write_text(LINES[0])
    with pytest.raises(InputError, match=message):
        load_tasks(name)


@pytest.fixture
def hugging_face(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    return datasets


def test_a_hugging_face_directory(hugging_face, tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/train.jsonl").write_bytes(SAVED["clean.jsonl"])
    (tmp_path / "set/test.jsonl").write_text(LINES[1])
    assert content(tmp_path / "set", split="train") == content(ROWS)
    assert content(tmp_path / "set", split="test") == content(ROWS[1:])
    assert content(tmp_path / "set", split="train[:1]+test") == content(ROWS)
    with pytest.raises(InputError, match="has no split 'dev'; choose from train, test"):
        load_tasks(tmp_path / "set")


def test_a_folder_with_a_readers_name_and_a_broken_other_split(hugging_face, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("json").mkdir()
    Path("json/train.jsonl").write_text("{broken")
    Path("json/test.jsonl").write_text(LINES[1])
    assert content("json", split="test") == content(ROWS[1:])
    with pytest.raises(InputError, match="the revision 'v1' is not used"):
        load_tasks("json", split="test", revision="v1")


def test_a_saved_dataset_one_in_memory_and_a_data_frame(hugging_face, tmp_path):
    dataset = hugging_face.Dataset.from_dict({key: [row.get(key) for row in ROWS] for r in ROWS for key in r})
    dataset.save_to_disk(tmp_path / "saved")
    assert content(tmp_path / "saved") == content(dataset) == content(ROWS)
    assert content(dataset.to_pandas().to_dict("records")) == content(ROWS)


def test_a_hub_name_goes_to_the_library_and_its_failure_is_explained(hugging_face, tmp_path):
    with pytest.raises(InputError, match=r"as a Hugging Face dataset it fails: .*[Oo]ffline"):
        load_tasks("someone/some_set")
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match=r"holds no task\.toml"):
        load_tasks(tmp_path / "empty")


def test_reading_json_loads_no_table_library(file):
    file.write_bytes(SAVED["clean.jsonl"])
    code = (
        "import sys; from mimoagent.datasets.loading import load_tasks; load_tasks(sys.argv[1]);"
        "print(sorted({'datasets', 'pyarrow'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, file], text=True) == "[]\n"
