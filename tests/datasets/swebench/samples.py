"""The public samples, read in place, and the official harness that swebench_images.py installs."""

import contextlib
import importlib
import json
import os
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest import mock

import pytest

from mimoagent.datasets.config import GradingConfig
from mimoagent.datasets.swebench import SWEBench
from tests.support import engines
from tests.testbed.swebench_images import BASE_COMMIT_LABEL, DATA, image_of, label_of

TEST_PATCH = "diff --git a/tests/test_a.py b/tests/test_a.py\n"
OWN_SCRIPT = ": '>>>>> Start Test Output'\nrun-tests\n: '>>>>> End Test Output'\n"


def read(name):
    if not DATA.is_dir():
        return []
    records = [json.loads(line) for line in (DATA / name).read_text().splitlines()]
    for record in records:
        record.update(
            {key: json.loads(record[key]) for key in ("FAIL_TO_PASS", "PASS_TO_PASS") if key in record}
        )
    return records


def each(name):
    absent = pytest.param(None, marks=pytest.mark.skip(reason="needs the SWE-bench samples"))
    return [pytest.param(record, id=record["instance_id"]) for record in read(name)] or [absent]


def runnable(instance_id):
    """A sample row, with the base_commit of its look-alike image."""
    rows = {row["instance_id"]: row for row in read("rows.jsonl")} or pytest.skip(
        "needs the SWE-bench samples"
    )
    image = engines.need_image(image_of(instance_id))
    return rows[instance_id] | {"base_commit": label_of(image, BASE_COMMIT_LABEL)}


def make_row(**fields):
    defaults = {"instance_id": "a__b-1", "repo": "pallets/flask", "version": "2.3", "test_patch": TEST_PATCH}
    return SWEBench.Row.model_validate({**defaults, "FAIL_TO_PASS": ["t::new"], **fields})


def plan_of(row):
    return SWEBench(row, GradingConfig()).plan


@contextlib.contextmanager
def official_harness(major):
    """Makes `swebench` importable without its 78 packages, none of which grading calls."""
    directory = os.environ.get(f"MIMOAGENT_TEST_SWEBENCH_{major}")
    if not directory:
        (engines.missing if DATA.is_dir() else pytest.skip)("needs tests/testbed/swebench_images.py")
    modules = {name: mock.Mock() for name in ("datasets", "dotenv", "requests", "tqdm")}
    for name in ("swebench", "swebench.harness"):
        modules[name] = ModuleType(name)
        modules[name].__path__ = [str(Path(directory, *name.split(".")))]
    with mock.patch.dict(sys.modules, modules), mock.patch.object(sys, "path", [directory, *sys.path]):
        names = ["grading", "log_parsers", "constants", "test_spec.python" if major == "4" else "utils"]
        loaded = {name.split(".")[0]: importlib.import_module(f"swebench.harness.{name}") for name in names}
        yield SimpleNamespace(**loaded, specs=sys.modules.get("swebench.harness.test_spec.test_spec"))
