"""Small files that unfold to gigabytes, or that take a parser hours, are refused in bounded memory."""

import gzip
import json
import subprocess
import sys

import pyarrow
import pyarrow.parquet
import pytest

from mimoagent import load_tasks
from tests.support.engines import ROOT

MIB = 1 << 20
ROW = b'{"instance_id": "a", "problem_statement": "p"'
CAPPED = """
import resource, sys
from pathlib import Path
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
from mimoagent import InputError, load_config, load_tasks
for path in map(Path, sys.argv[1:]):
    try:
        if path.suffix == ".txt":
            load_tasks([{"instance_id": "a", "problem_statement": "p"}], ids=path)
        else:
            load_config(path) if path.suffix == ".yaml" else load_tasks(path.parts[0], split="test")
        print("accepted")
    except InputError as error:
        print(repr(str(error)[:400]))
"""


def zipped(start, piece, mebibytes, end=b""):
    return gzip.compress(start) + gzip.compress(piece * (MIB // len(piece))) * mebibytes + gzip.compress(end)


def parquet(column, **options):
    table = pyarrow.table({"instance_id": list(range(len(column))), "problem_statement": column})
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(table, sink, compression="zstd", store_schema=False, **options)
    return sink.getvalue().to_pybytes()


def repeated_value():
    return parquet(pyarrow.DictionaryArray.from_arrays([0] * 64, ["x" * (70 * MIB)]), write_statistics=False)


def long_list():
    items = pyarrow.nulls(2_000_000, pyarrow.int8())
    return parquet(pyarrow.ListArray.from_arrays([0] * 9 + [len(items)], items))


def aliases(value):
    return f"a: &a {value}\nb: [{', '.join(['*a'] * 5000)}]".encode()


BIG, MANY, BLANK = "limit of 64 MiB", "limit of 1,000,000 values", "limit of 1 MiB of blank space"
CASES = {
    "aliased text.yaml": (lambda: aliases("x" * MIB), "limit of 4 MiB, with aliases expanded"),
    "aliased key.yaml": (lambda: aliases("{" + "x" * 1000 + ": 1}"), "limit of 4 MiB, with aliases expanded"),
    "base 60.yaml": (lambda: b"a: 1" + b":1" * 50_000, "too many digits"),
    "blank.yaml": (lambda: zipped(b"", b"\n", 10_240), "limit of 4,194,304 characters"),
    "objects.jsonl": (lambda: zipped(ROW + b', "a": [', b"{},", 60, b"{}]}"), MANY),
    "lists.json": (lambda: zipped(b"[" + ROW + b', "a": [', b"[],", 60, b"[]]}]"), MANY),
    "long.json": (
        lambda: zipped(b"[" + ROW + b"}, " + ROW + b', "a": "', b"x", 10_240),
        f"row 2: the row is larger than the {BIG}",
    ),
    "field.jsonl": (lambda: zipped(ROW + b', "queries": "[', b"{},", 60, b'{}]"}'), MANY),
    "verl.jsonl": (lambda: zipped(b'{"extra_info": "[', b"{},", 60, b'{}]"}'), MANY),
    "blank.jsonl": (lambda: zipped(b"", b"\n", 10_240), BLANK),
    "blank after a row.jsonl": (lambda: zipped(ROW + b"}", b" \r\n", 10_240), BLANK),
    "blank array.json": (lambda: zipped(b"[", b"\n", 10_240), BLANK),
    "repeated.parquet": (repeated_value, f"row 1: the row is larger than the {BIG}"),
    "plain.parquet": (
        lambda: parquet(["x" * (70 * MIB)], use_dictionary=False),
        f"group 1: the row is larger than the {BIG}",
    ),
    "list.parquet": (long_list, f"row 9: the row has more than the {MANY}"),
    "tables/test.parquet": (repeated_value, BIG),
    "lines/test.jsonl.gz": (lambda: zipped(ROW + b', "a": [', b"{},", 60, b"{}]}"), MANY),
    "dotted/task.toml": (lambda: b"a." * 500_000 + b"a = 1", "limit of 64 levels"),
    "inline/task.toml": (lambda: b"a = {" + b'"a".' * 200_000 + b"a = 1}", "limit of 64 levels"),
    "many ids.txt": (lambda: zipped(b"", b"ab\n", 60), "limit of 2,000,000 lines"),
    "long id.txt": (lambda: zipped(b"", b"ab", 60), "has no row with the id 'abab"),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    for name, (make, _) in CASES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(make())
    variables = {"HOME": str(folder), "HF_HUB_OFFLINE": "1", "PYTHONPATH": str(ROOT / "src")}
    output = subprocess.check_output(
        [sys.executable, "-c", CAPPED, *CASES], cwd=folder, env=variables, text=True
    )
    return dict(zip(CASES, output.splitlines(), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_it_is_refused_by_its_limit(refusals, name):
    assert CASES[name][1] in refusals[name]


def test_commas_in_text_are_not_values_and_the_limit_is_for_each_row(tmp_path):
    rows = [{"instance_id": n, "problem_statement": '\\",[' * 600_000, "a": [0] * 600_000} for n in "ab"]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    assert load_tasks(tmp_path / "rows.json", slice="1:")[0].row.a == rows[1]["a"]
