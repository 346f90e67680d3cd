import importlib.metadata
import shlex
import sys
import tomllib

import pytest

from mimoagent.config import extras
from mimoagent.errors import InputError
from tests.support.engines import ROOT

DECLARED = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


@pytest.mark.parametrize("extra", DECLARED)
def test_the_command_installs_the_extras_packages_into_this_python(extra):
    words = shlex.split(extras.install_command(extra))
    assert sys.executable in words
    assert sorted(words[-len(DECLARED[extra]) :]) == sorted(DECLARED[extra])


@pytest.mark.parametrize(
    ("installer", "extra", "command"),
    [
        ("uv", "a", "uv pip install --python '/my env/python' 'one>=1' 'two[x]'"),
        ("pip\n", "a", "'/my env/python' -m pip install 'one>=1' 'two[x]'"),
        ("pip\n", "newer", "'/my env/python' -m pip install -e 'path/to/the/clone[newer]'"),
    ],
)
def test_the_command_suits_the_installer(tmp_path, monkeypatch, installer, extra, command):
    needs = ["base", "one>=1; extra == 'a'", 'two[x] ; extra == "a"', "other; extra == 'ab'"]
    (tmp_path / "METADATA").write_text("".join(f"Requires-Dist: {line}\n" for line in needs))
    (tmp_path / "INSTALLER").write_text(installer)
    monkeypatch.setattr(
        importlib.metadata, "distribution", lambda _: importlib.metadata.Distribution.at(tmp_path)
    )
    monkeypatch.setattr(sys, "executable", "/my env/python")
    assert extras.install_command(extra) == command


def test_a_failed_import_names_the_feature_the_command_and_the_cause():
    with pytest.raises(InputError) as caught, extras.required("ray", "--ray-address"):
        importlib.import_module("no_such_package")
    assert str(caught.value) == (
        f"--ray-address needs the `ray` extra. Install it with: {extras.install_command('ray')}\n"
        "(No module named 'no_such_package')"
    )
