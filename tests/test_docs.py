"""The docs lead only to files and headings that exist, and their reference is that of the code."""

import re
import runpy
from urllib.parse import unquote

import pytest

from tests.support.engines import ROOT

PAGES = [ROOT / "README.md", ROOT / "AGENTS.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.S | re.M)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = unquote(link).partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)", prose(page))
    assert [link for link in links if not resolves(page, link)] == []


def test_the_map_names_paths_that_exist():
    paths = re.findall(r"`([^`\s]*(?:/|\.\w+))`", prose(ROOT / "AGENTS.md"))
    assert "rollout/pipeline.py" in paths
    bases = (ROOT, ROOT / "src/mimoagent")
    assert [path for path in paths if not any((base / path).exists() for base in bases)] == []


def test_the_code_names_pages_that_exist():
    """Messages, help texts and comments send users to pages, in forms such as `see docs/ray.md#the-pool`."""
    folders = ("src", "examples", "example_configs", "scripts", "deploy", "benchmarks")
    files = [path for folder in folders for path in (ROOT / folder).rglob("*.*")]
    mention = re.compile(r"(?<!File: )\bdocs/[\w/-]+\.md(?:#[\w-]+)?")  # "File: " is in a sample patch.
    named = {
        (path.name, link)
        for path in files
        if path.suffix in (".py", ".yaml", ".sh", ".md", ".toml", ".js")
        for link in mention.findall(path.read_text(encoding="utf-8"))
    }
    assert ("swe_kubernetes.yaml", "docs/kubernetes.md") in named
    assert [(name, link) for name, link in named if not resolves(ROOT / "README.md", link)] == []


def test_the_reference_is_current(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    pages = runpy.run_path(str(ROOT / "scripts/reference.py"))["pages"]()
    stale = [page.name for page, text in pages.items() if page.read_text(encoding="utf-8") != text]
    assert not stale, "run `uv run python scripts/reference.py`, and commit what it writes"


@pytest.mark.parametrize("page", ["keys.md", "commands.md", "results.md"])
def test_every_key_and_flag_is_described(page):
    rows = (ROOT / "docs/reference" / page).read_text(encoding="utf-8").splitlines()
    assert [row for row in rows if row.endswith("|  |")] == []
