import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import browser as chromium
from tests.support.engines import missing
from tests.viewer.support import make_sample_run, viewer

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not chromium.find_chromium():
        missing(chromium.NO_CHROMIUM)
    with sync_playwright() as playwright:
        yield chromium.launch(playwright)


@pytest.fixture
def page(browser):
    """Fails a test whose page throws, breaks its security policy, or asks for anything but the viewer."""
    page, faults = browser.new_page(viewport={"width": 1400, "height": 900}), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
    page.on(
        "request", lambda sent: sent.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(sent.url)
    )
    yield page
    page.close()
    assert faults == []


@pytest.fixture(scope="session")
def sample_run(tmp_path_factory):
    return make_sample_run(tmp_path_factory.mktemp("viewer") / "sample")


@pytest.fixture(scope="module")
def sample_url(sample_run):
    with viewer(sample_run) as url:
        yield url
