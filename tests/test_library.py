import json
import os
import re
import subprocess
import sys

import pytest

import mimoagent
from mimoagent.testing import Call, ScriptedModel
from tests.support.engines import ROOT
from tests.support.runs import LOCAL, arguments, cli, config, lines

PRINTED = {
    "compose.py": "Idle - Pass 1.0 5\n",
    "groups.py": "".join(f"{done} of 4\n" for done in range(5)) + "[1.0, 1.0, 1.0, 1.0]\n",
    "rewards.py": "1.75 [('brevity', 1.0), ('fewest_steps', 1.0), ('task', 1.0), ('tidiness', 0.0)]\n",
    "tensorboard_hook.py": "[1.0, 1.0]\n",
    "plugins.py": "Idle - Pass\nIdle - Fail\nIdle - Pass\n",
}


def python(*words, **options):
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", PRINTED)
def test_example(name, tmp_path):
    if name == "plugins.py" and sys.platform != "linux":
        pytest.skip("a backend that gives only a stream needs Linux")
    assert python(ROOT / "examples" / name, cwd=tmp_path) == PRINTED[name]
    if name == "tensorboard_hook.py":
        [events] = (tmp_path / "outputs/tensorboard").iterdir()
        assert events.read_bytes().count(b"parts/exact_match") == 2


def test_the_examples_import_only_public_names():
    imports = re.compile(r"^(?:from|import) (mimoagent\S*)", re.M)
    found = {name for path in ROOT.glob("examples/**/*.py") for name in imports.findall(path.read_text())}
    assert found == {"mimoagent", "mimoagent.testing", "mimoagent.trainers", "mimoagent.trainers.trl"}


def test_plugins_by_dotted_path_and_by_entry_point(tmp_path):
    metadata = tmp_path / "site/mine-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[mimoagent.datasets]\nexact = plugins:ExactAnswer\n")
    row = {"instance_id": "a", "dataset_type": "exact", "problem_statement": "Shout.", "expected": "HI"}
    with ScriptedModel([Call("shout", {"text": "hi"})]) as model:
        flags = arguments(tmp_path, config(model, LOCAL, tools=[{"tool": "plugins.Shout"}]), [row])
        cli(*flags, cwd=ROOT / "examples", env={**os.environ, "PYTHONPATH": str(metadata.parent)})
    assert lines(tmp_path / "out")[0]["reward"] == 1


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("import mimoagent, mimoagent.cli", {"pydantic", "asyncio", "yaml", "aiohttp"}),
        ("from mimoagent import *", {"openai", "anthropic", "pyarrow", "datasets"}),
    ],
)
def test_importing_loads_no_sdk(statement, unwanted):
    loaded = json.loads(python("-c", f"{statement}; import json, sys; print(json.dumps(list(sys.modules)))"))
    assert not unwanted.intersection(loaded)


def test_every_exported_name_is_documented():
    page = (ROOT / "docs/library.md").read_text() + (ROOT / "docs/reference/python.md").read_text()
    assert [name for name in mimoagent.__all__ if f"`{name}" not in page] == []
