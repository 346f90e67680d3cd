"""Our parsers on what the real runners print. Each test skips unless its runner is on PATH."""

import shutil
import subprocess

import pytest

from mimoagent.datasets.families import runners

JS = "it('good', () => {}); it('bad', () => { throw Error('no') }); it.skip('unrun', () => {})"
GO = """package a
import "testing"
func TestA(t *testing.T) {
    t.Run("good", func(t *testing.T) {})
    t.Run("bad", func(t *testing.T) { t.Fatal("no") })
    t.Run("unrun", func(t *testing.T) { t.Skip() })
}
"""
RUST = "#[test] fn good() {}\n#[test] fn bad() { panic!() }\n#[test] #[ignore] fn unrun() {}\n"
CARGO = '[package]\nname = "a"\nversion = "0.1.0"\n'
NODE_FILES = {"package.json": "{}", "a.test.js": JS}


@pytest.mark.parametrize(
    ("command", "files", "prefix"),
    [
        ("go test -v -vet=off .", {"go.mod": "module a", "a_test.go": GO}, "TestA/"),
        pytest.param(
            "cargo test --offline --lib",
            {"Cargo.toml": CARGO, "src/lib.rs": RUST},
            "",
            marks=pytest.mark.slow,
        ),
        ("jest --verbose", NODE_FILES, ""),
        ("mocha a.test.js", NODE_FILES, ""),
        ("vitest run --globals --reporter=verbose --no-color", NODE_FILES, "a.test.js > "),
    ],
    ids=["go", "cargo", "jest", "mocha", "vitest"],
)
def test_a_pass_and_nothing_else_is_read_as_a_pass(tmp_path, command, files, prefix):
    runner, *arguments = command.split()
    if not shutil.which(runner):
        pytest.skip(f"needs {runner} on PATH")
    (tmp_path / "src").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    done = subprocess.run(
        [runner, *arguments], cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    found = dict(runners.BY_RUNNER[runner](done.stdout))
    assert [test for test in found if found[test] == "PASSED"] == [f"{prefix}good"], done.stdout
    assert found[f"{prefix}bad"] == "FAILED"
