"""What the page says of a run whose real process is killed, interrupted, resumed and redone."""

import asyncio
import fcntl
import signal
import threading
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from mimoagent import InputError
from mimoagent.analysis import text
from mimoagent.store import layout, lock
from mimoagent.testing import ScriptedModel
from tests.analysis.support import report_of, stats
from tests.support.runs import arguments, start_cli, wait_until
from tests.viewer.support import QUESTION_CONFIG, question, run_in_thread, viewer

ROWS = [question(f"task-{number}") for number in range(6)]


class Rationed:
    """A script that gives its `replies`, and then keeps every request waiting."""

    def __init__(self):
        self.replies = []

    async def __call__(self, request):
        if not self.replies:
            await asyncio.Event().wait()
        return self.replies.pop()


@pytest.fixture
def script():
    return Rationed()


@pytest.fixture
def model(script):
    with ScriptedModel(script) as model:
        yield model


@contextmanager
def running(folder, model, *flags, until_requests):
    before = len(model.requests)
    words = arguments(folder, QUESTION_CONFIG | {"model": model.config()}, ROWS)
    with start_cli("run", *words, *flags) as process:
        try:
            wait_until(lambda: len(model.requests) >= before + until_requests or process.poll() is not None)
            assert process.poll() is None, process.stdout.read()
            yield process
        finally:
            process.kill()


def test_a_killed_run_is_stopped_and_its_records_do_not_count_after_a_resume(page, model, tmp_path):
    progress, badges = page.locator(".progress"), page.locator("tbody .badge")
    four = ("-w", "4", "--max-sandboxes", "4")
    with running(tmp_path, model, *four, until_requests=4) as first, viewer(tmp_path / "out") as url:
        page.goto(f"{url}#/rollout?run=out&unit=task-3")
        expect(progress).to_have_text("0 of 6 done, 4 in progress")
        expect(page.locator(".waiting")).to_contain_text("In progress")
        first.kill()
        expect(progress).to_have_text("Stopped, 0 of 6 done", timeout=15_000)
        expect(page.locator(".waiting")).to_contain_text("Stopped")
        expect(page.locator(".heading .badge")).to_contain_text("Stopped")

        page.keyboard.press("r")
        with running(tmp_path, model, "-w", "1", until_requests=1) as second:
            expect(progress).to_have_text("0 of 6 done, 1 in progress")
            expect(badges).to_contain_text(["In progress", "Stopped", "Stopped", "Stopped"])
            second.send_signal(signal.SIGINT)
            expect(progress).to_have_text("Stopped, 0 of 6 done", timeout=15_000)
            expect(badges).to_contain_text(["Stopped"] * 4)


def test_a_redo_marks_the_old_results_which_stand_if_it_is_killed(page, model, script, tmp_path):
    output, settings = tmp_path / "out", QUESTION_CONFIG | {"model": model.config()}
    script.replies = ["yes"] * 6
    run_in_thread(settings, ROWS, output=output).result()
    script.replies = ["no"]
    with viewer(output) as url:
        with running(tmp_path, model, "-w", "1", "--redo-existing", until_requests=2):
            page.goto(url)
            expect(page.locator(".progress")).to_have_text("1 of 6 done, 1 in progress")
            expect(page.locator(".tile h2").first).to_have_text("Provisional score")
            expect(page.locator(".cell.outdated")).to_have_count(4)
            page.locator(".cell.running").click()
        expect(page.locator(".progress")).to_have_text("Stopped, 1 of 6 done")
        expect(page.locator(".heading .title")).to_contain_text("✓ PassOld resulttask-1")
        expect(page.locator(".step .prose")).to_have_text("yes")

        page.keyboard.press("r")
        counted = stats(output)
        assert (counted["rollouts"], counted["passed"], counted["outdated"]) == (6, 5, 5)
        outcomes = page.get_by_label("Outcome", exact=True).locator("option")
        expect(outcomes).to_have_text(["Outcome: any", "Fail (1)", "Pass (5)"])
        said = "\n".join(text.lines(report_of(output), None))
        assert "yet to replace 5 old results" in said and "figure to publish" not in said

        run_in_thread(settings, ROWS, output=output).result()  # A plain resume keeps them.
        expect(page.locator(".progress, .chip.warning")).to_have_count(0)
        script.replies = ["no"] * 6
        run_in_thread(settings, ROWS, output=output, redo_existing=True).result()
        assert (stats(output)["outdated"], list(output.glob(".*outdated"))) == (0, [])


def test_looking_at_the_lock_keeps_no_run_from_starting(tmp_path):
    with (tmp_path / layout.LOCK).open("w") as reader:
        fcntl.flock(reader, fcntl.LOCK_SH)
        assert lock.held_since(tmp_path) is None
        threading.Timer(0.05, reader.close).start()
        with lock.holding(tmp_path):
            assert lock.held_since(tmp_path)
            with pytest.raises(InputError, match="another run"), lock.holding(tmp_path):
                pass
