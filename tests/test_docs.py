"""The docs lead only to files and headings that exist."""

import re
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
