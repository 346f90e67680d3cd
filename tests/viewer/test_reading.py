"""Terminal output, searching, Find, going back and narrow windows, in a real Chromium."""

import re

import pytest
from playwright.sync_api import expect

from mimoagent.testing import Call, ScriptedModel
from mimoagent.trajectory.messages import text_of
from mimoagent.trajectory.storage import Folder, to_json
from tests.analysis.support import result, results, stats, write_run
from tests.support.runs import config, task
from tests.viewer.support import TOO_WIDE, run_in_thread, tab, viewer

PRINTED = (
    "".join(f"\rfetching {done}%" for done in range(101))
    + "\nsrc.py:\x1b[01;31m\x1b[Kneedle\x1b[m\x1b[K here\n"
    + "\x1b[38;5;208morange\x1b[0m 🦀 \x1b]8;;javascript:window.ran=1\x1b\\the manual\x1b]8;;\x1b\\\n"
    + "\x1b[31m== \x1b[1m1 failed\x1b[0m, \x1b[32m1 passed\x1b[0m in 0.02s\n"
)
SHOWN = "fetching 100%\nsrc.py:needle here\norange 🦀 the manual\n== 1 failed, 1 passed in 0.02s"
REPORT = "1..4\nok 1 - adds\nnot ok 2 - divides\nok 3 - rounds # SKIP\nok 4 - unasked\n"
STEPS = 8
NARROW = {"width": 420, "height": 800}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """`task-3` prints for a terminal in its last step. `task-30` does nothing."""

    def script(request):
        if "task-30" in text_of(request.messages[1]) or request.turn == STEPS:
            return "Done."
        return Call("bash", {"command": "cat printed" if request.turn == STEPS - 1 else "seq 16"})

    fields = {
        "files": {"printed": PRINTED, "tap": REPORT},
        "test_command": "cat printed; cp tap report.tap",
        "test_report": "report.tap",
        "required_tests": ["adds", "divides", "rounds", "absent"],
        "partial_credit": True,
    }
    output = tmp_path_factory.mktemp("reading") / "run"
    with ScriptedModel(script) as model:
        settings = config(model) | {"model": model.config(token_capture="vllm")}
        rows = [task(name, **fields) for name in ("task-3", "task-30")]
        run_in_thread(settings, rows, output=output, num_rollouts=2, workers=4).result()
    with viewer(output) as url:
        yield url


def open_rollout(page, url):
    page.goto(f"{url}#/rollout?run=run&unit=task-3/rollout_0")
    expect(page.locator(".step")).to_have_count(STEPS + 1)


def scrolled(page, selector):
    return page.locator(selector).evaluate("scroller => scroller.scrollTop")


def test_output_is_what_a_terminal_shows(page, url):
    open_rollout(page, url)
    for name in ("Conversation", "Grade", "Log"):
        tab(page, name)
        expect(page.locator(".tabs [aria-current]")).to_have_text(name)
        output = page.locator(".terminal")
        expect(output.get_by_text("orange")).to_have_css("color", "rgb(255, 135, 0)")
        expect(output.get_by_text("needle")).to_have_css("color", "rgb(242, 125, 116)")
        text = output.text_content()
        assert SHOWN in text and text.count("fetching") == 1 and "\x1b" not in text
        assert output.locator("a").count() == 0


def test_find_sees_what_is_shown_and_leaves_the_keys_working(page, url):
    open_rollout(page, url)
    box, tally, current = (
        page.get_by_role("searchbox"),
        page.get_by_role("status"),
        page.locator("mark.current"),
    )
    box.fill("31m")
    expect(tally).to_have_text("No match")
    box.fill("1 failed, 1 passed")
    box.press("Enter")
    expect(tally).to_have_text("1 match")
    expect(current).to_have_text(["1 failed", ", ", "1 passed"])
    expect(current.first).to_be_in_viewport()
    page.keyboard.press("Home")
    page.wait_for_function("() => document.querySelector('.panel').scrollTop === 0")

    page.keyboard.press("/")
    page.keyboard.type("seq 16\n")
    for key, number in [("n", 2), ("Enter", 3), ("N", 2), ("N", 1), ("N", STEPS - 1)]:
        expect(tally).to_contain_text("matches")
        page.keyboard.press(key)
        expect(tally).to_have_text(f"{number} of {STEPS - 1} matches")
        expect(page.locator(".step").nth(number - 1).locator("mark.current")).to_be_in_viewport()
    box.press("Escape")
    expect(page.locator("mark")).to_have_count(0)
    expect(box).to_have_value("")

    page.get_by_label("Light or dark").click()
    page.keyboard.press("Home")
    page.wait_for_function("() => document.querySelector('.panel').scrollTop === 0")


def test_the_search_finds_conversations_and_leads_to_the_step(page, url):
    page.goto(f"{url}#/table")
    box, names = page.get_by_role("searchbox"), page.locator("tbody .name")
    box.fill("task-3 #1")
    expect(names).to_have_text(["task-3 #1"])
    box.press("Escape")
    expect(names).to_have_count(4)
    expect(box).to_have_value("")
    box.fill("1 FAILED, 1 passed")
    expect(names).to_have_text(["task-3 #0", "task-3 #1"])
    expect(page.locator(".hit").first).to_have_text(f"Step {STEPS}: == 1 failed, 1 passed in 0.02s")
    box.press("Enter")
    names.last.click()
    expect(page.locator(".selected > header a")).to_have_text(f"Step {STEPS}")
    expect(page.locator(".selected mark.current").first).to_be_in_viewport()
    page.go_back()
    expect(names.last).to_be_focused()


def test_a_partial_reward_and_each_tests_result_are_shown(page, url):
    page.goto(url)
    expect(page.locator(".tasks .cell")).to_have_text(["0.25"] * 4)
    page.locator(".tasks .cell").first.click()
    expect(page.locator(".heading .badge")).to_have_text("✕ Fail · 0.25")
    tab(page, "Grade")
    tests = ["faileddivides", "missingabsent", "skippedrounds", "passedadds", "passedunasked"]
    expect(page.locator(".test")).to_have_text(tests)


def test_long_lists_of_tests_show_their_failures_and_no_reward_is_rounded_to_a_whole(page, tmp_path):
    run = write_run(tmp_path / "run", [result("t", reward=0.99996)])
    lists = {"PASS_TO_PASS": {"success": [f"test_{n}" for n in range(2000)], "failure": ["test_bad"]}}
    Folder(run / "t/rollout_0").write("reward_extra_info.json", to_json({"tests_status": lists, "tests": 7}))
    with viewer(run) as url:
        page.goto(f"{url}#/rollout?run=run&unit=t/rollout_0&tab=grade")
        expect(page.locator(".heading .badge")).to_have_text("✕ Fail · 0.99996")
        expect(page.locator(".test")).to_have_text(["failedtest_bad"])
        expect(page.locator(".tab")).to_contain_text(re.compile("1 failed, 2,000 passed.*tests7"))


def test_each_count_of_a_filter_is_what_choosing_it_gives(page, tmp_path):
    found = [
        result(f"{'ab'[n % 5 == 0]}-task-{n}", reward=n % 2, row={"level": ["easy", "hard", None][n % 3]})
        for n in range(60)
    ]
    with viewer(write_run(tmp_path / "run", found)) as url:
        page.goto(f"{url}#/table?q=b-task")
        for name, label, rows in [
            ("Outcome", "Fail (6)", 6),
            ("row.level", "hard (2)", 2),
            ("Outcome", "Pass (2)", 2),
        ]:
            page.get_by_label(name, exact=True).select_option(label=label)
            expect(page.locator(".found")).to_have_text(f"{rows} of 60 rollouts")

        page.get_by_role("link", name="Overview").click()
        page.get_by_label("Split by").select_option("row.level")
        sides = stats(tmp_path / "run", by="row.level")["by"]
        expect(page.locator(".split tbody tr")).to_contain_text(
            [f"{s['name']}{s['score']:.1%}" for s in sides]
        )
        page.get_by_role("link", name="(none)").click()
        expect(page.locator(".found")).to_have_text("20 of 60 rollouts")


def test_back_returns_to_the_same_place(page, tmp_path):
    with viewer(write_run(tmp_path / "run", results({f"t{n}": [1] for n in range(120)}))) as url:
        for view, links, click in [("table", "tbody .name", "tbody .badge"), ("overview", ".cell", ".cell")]:
            page.set_viewport_size({"width": 1000, "height": 500})
            page.goto(f"{url}#/{view}")
            page.locator(click).nth(69).scroll_into_view_if_needed()
            top = scrolled(page, "main")
            page.locator(click).nth(69).click()
            expect(page.locator(".heading h1")).to_have_text("t69 #0")
            page.go_back()
            expect(page.locator(links).nth(69)).to_be_focused()
            assert scrolled(page, "main") == top > 0

            page.keyboard.press("j")
            page.keyboard.press("Enter")
            expect(page.locator(".heading h1")).to_have_text("t70 #0")
            page.keyboard.press("b")
            expect(page.locator(links).nth(70)).to_be_focused()
            expect(page.locator(links).nth(70)).to_be_in_viewport()


def test_back_returns_to_the_same_step(page, url):
    open_rollout(page, url)
    step = page.locator(".step").nth(3)
    step.evaluate("step => step.scrollIntoView()")
    before = step.bounding_box()["y"]
    page.keyboard.press("o")
    expect(page.locator(".tile").first).to_be_visible()
    page.go_back()
    expect(step).to_be_in_viewport()
    assert step.bounding_box()["y"] == pytest.approx(before, abs=2)


def test_nothing_is_covered_or_clipped_in_a_narrow_window(page, url):
    page.set_viewport_size(NARROW)
    open_rollout(page, url)
    for _ in range(4):
        page.keyboard.press("j")
        tabs, step = page.locator(".tabbar").bounding_box(), page.locator(".selected").bounding_box()
        assert step["y"] >= tabs["y"] + tabs["height"]
    rollout = "rollout?run=run&unit=task-3/rollout_0"
    for route, drawn in [
        ("overview", ".tiles"),
        ("table?q=needle", ".hit"),
        ("training", "tbody"),
        (f"{rollout}&find=seq", "mark"),
        (f"{rollout}&tab=grade", ".test"),
        (f"{rollout}&tab=mask", ".tokens"),
        (f"{rollout}&run2=run&unit2=task-3/rollout_1", ".panel + .panel .step"),
    ]:
        page.goto(f"{url}#/{route}")
        page.locator(drawn).first.wait_for()
        assert page.evaluate(TOO_WIDE) == [], route
