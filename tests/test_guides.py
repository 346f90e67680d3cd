"""The manual's commands work as they are written.

In a guide, a block whose first line is `# NAME.EXT` is a file to save, and an `sh` block is run unless
`<!-- not run -->` precedes it. Each line of a `text` block must be in the output of the block before it.
On every page, commands are parsed, configs are loaded and Python is compiled.
"""

import ast
import os
import re
import shlex
import subprocess
import sys
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import pytest
import typer
import yaml

from mimoagent import Config, InputError, load_config
from mimoagent.cli import app
from mimoagent.testing import Call, ScriptedModel
from tests.support.engines import ROOT, missing
from tests.support.runs import cli, start_cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(<!-- not run -->\n)?```(\w+)\n(.*?)^```", re.S | re.M)


@dataclass
class Block:
    not_run: str
    language: str
    text: str


def blocks(page, *languages):
    found = [Block(*parts) for parts in BLOCK.findall(page.read_text(encoding="utf-8"))]
    return [block for block in found if not languages or block.language in languages]


def run_in_bash(script, folder, variables):
    """The script's output, and the directory in which it ends."""
    done = subprocess.run(
        ["bash", "-ec", f"{script}\necho; pwd"], cwd=folder, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
    return done.stdout + done.stderr, Path(done.stdout.splitlines()[-1])


def open_viewer(command, folder):
    with start_cli(*shlex.split(command)[1:], cwd=folder) as viewer:
        try:
            url = re.search(r"http://\S+", viewer.stdout.readline())[0]
            assert b"<html" in urllib.request.urlopen(url).read()
        finally:
            viewer.terminate()


def follow(page, folder, **variables):
    """Does what a reader would, with `local` in place of Docker. Returns how many blocks it ran."""
    variables = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", **variables}
    output, ran = "", 0
    for block in blocks(ROOT / "docs" / page):
        if name := re.match(r"# (\w+\.\w+)\n", block.text):
            (folder / name[1]).write_text(block.text.replace("_class: docker", "_class: local"))
        elif block.language == "text":
            assert [line for line in block.text.splitlines() if line not in output] == [], output
        elif block.text.startswith("mimoagent view"):
            open_viewer(block.text, folder)
        elif block.language == "sh" and not block.not_run:
            output, folder = run_in_bash(block.text, folder, variables)
            ran += 1
    return ran


@pytest.fixture
def project(tmp_path):
    cli("init", tmp_path)
    return tmp_path


def test_the_tutorial(tmp_path):
    assert follow("tutorial.md", tmp_path)
    assert len((tmp_path / "first/sft.jsonl").read_text().splitlines()) == 2


@pytest.mark.parametrize("page", ["writing-tasks.md", "rewards.md"])
def test_a_guide_that_needs_no_model(project, page):
    assert follow(page, project)


def test_the_guide_to_evaluating(project):
    def script(request):
        """Calls the first tool twice, which is what `doctor` asks for."""
        tool = request.tools[0]["function"]
        arguments = dict.fromkeys(tool["parameters"].get("required", ()), "true")
        return Call(tool["name"], arguments) if request.turn < 2 else "Done."

    with ScriptedModel(script) as model:
        block = model.config()
        variables = {"OPENAI_BASE_URL": block["base_url"], "MIMOAGENT_MODEL_NAME": block["model_name"]}
        assert follow("evaluating.md", project, OPENAI_API_KEY="dummy", **variables)


def test_every_command_parses():
    commands = typer.main.get_command(app).commands
    scripts = "".join(block.text for page in PAGES for block in blocks(page, "sh", "bash"))
    lines = re.findall(r"^(?:srun .*)?mimoagent (.*)", scripts.replace("\\\n", " "), re.M)
    assert len(lines) > 20
    for words in (shlex.split(line, comments=True) for line in lines):
        name, *arguments = ["run", *words] if words[0].startswith("-") else words
        commands[name].make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_configs_load_and_python_compiles(page, project_modules, monkeypatch, caplog):
    for block in blocks(page, "yaml"):
        for name in ["MIMOAGENT_MODEL_NAME", *re.findall(r"\$\{(\w+)\}", block.text)]:
            monkeypatch.setenv(name, "set")
        settings = yaml.safe_load(block.text)
        is_for_a_trainer = block.text.startswith("# agent.yaml")  # The trainer completes its model.
        if isinstance(settings, dict) and settings.keys() <= Config.model_fields.keys():
            try:
                load_config(settings, agent=not is_for_a_trainer)
            except InputError as error:
                if "extra. Install it" not in str(error):
                    raise
                missing(str(error))
    assert caplog.messages == []
    for block in blocks(page, "python"):
        compile(block.text, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


@pytest.fixture
def project_modules(monkeypatch, tmp_path):
    """The modules that the docs' configs name."""
    (tmp_path / "my_project.py").write_text(
        "def brevity(rollout, words): ...\n"
        "class TensorBoard:\n"
        "    def __init__(self, directory): ...\n"
        "    async def on_result(self, result): ...\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "src/mimoagent/demo/project")
    yield
    for name in ("my_project", "stand_in"):
        sys.modules.pop(name, None)
