"""The page in a real Chromium."""

import asyncio
import re
import threading

import pytest
from playwright.sync_api import expect

from mimoagent import run_rollouts
from mimoagent.testing import Call, ScriptedModel
from tests.analysis.support import results, write_original_run, write_run
from tests.support.runs import SOLVE, config, task, wait_until
from tests.viewer.support import HOSTILE_ID, MARKUP, run_in_thread, tab, viewer

PASSED = "#/rollout?run=sample&unit=rich/rollout_0"


def test_from_the_overview_to_a_rollouts_diff_and_grade(page, sample_url):
    page.goto(sample_url)
    expect(page.locator(".tile").first).to_contain_text("25.0%")
    expect(page.locator(".tile").nth(1)).to_contain_text("1 of 2 graded")
    expect(page.locator(".tasks .cell.error")).to_have_count(2)
    page.locator(".tasks .cell.pass").click()
    tab(page, "Patch")
    expect(page.locator(".file summary b")).to_have_text(["answer", "notes.sql", "né <i>.html"])
    expect(page.locator(".diff .removed .code")).to_have_text(["0", "-- a/comment"])
    expect(page.locator(".diff .added .code")).to_have_text(["42", MARKUP])
    expect(page.locator(".file").nth(1).locator("tr").last.locator("td")).to_have_text(["3", "2", "three"])
    tab(page, "Grade")
    expect(page.locator(".verdict .badge")).to_have_text(["✓ Met", "✕ Not met"])
    expect(page.locator(".card", has_text="Test output").locator("pre")).to_have_text("checking the answer")
    page.go_back()
    expect(page.locator(".file")).to_have_count(3)


def test_the_conversation(page, sample_url):
    page.goto(sample_url + PASSED)
    first = page.locator(".step").first
    expect(first.locator(".reasoning")).to_contain_text("First I look.")
    request, result = (first.locator(part).last for part in (".request", ".result"))
    assert request.bounding_box()["y"] == result.bounding_box()["y"]
    expect(result).not_to_contain_text("150")
    result.get_by_role("button").click()
    expect(result).to_contain_text("150")
    page.locator(".picture img").scroll_into_view_if_needed()
    expect(page.locator(".picture img")).to_have_js_property("naturalWidth", 1)
    expect(page.locator(".thread + .rewrite")).to_contain_text("Compaction: the model asked for it")

    expect(page.get_by_text("found by the child")).to_have_count(0)
    page.locator(".lane i.model[data-item^='general-purpose_1']").first.dispatch_event("click")
    child = page.locator(".call > .thread .selected .result")
    expect(child).to_contain_text("found by the child")
    page.reload()
    expect(child).to_be_in_viewport()

    page.get_by_role("searchbox").fill("BY THE CHILD")
    expect(page.get_by_role("status")).to_have_text("1 of 2 matches")
    expect(page.locator("mark")).to_have_text(["by the child"] * 2)


def test_the_loss_mask_leads_to_its_reply(page, sample_url):
    page.goto(f"{sample_url}{PASSED}&tab=mask")
    expect(page.locator(".sequence b")).to_have_text(["main", "main#2", "general-purpose_1"])
    page.locator(".strip button.model").last.click()
    expect(page.locator(".tokens span")).to_have_text([str(byte) for byte in b"It is 42.<end>"])
    page.get_by_role("link", name="Show in the conversation").click()
    expect(page.locator(".selected")).to_contain_text("It is 42.")


def test_markup_stays_text_everywhere(page, sample_url):
    def check(where):
        expect(page.locator(where).first).to_contain_text(MARKUP)
        assert page.locator("body script, body img[src=x]").count() == 0
        assert page.evaluate("window.ran") is None

    page.goto(sample_url + PASSED)
    check(".call .result")
    check(".step > .prose")
    for name, where in [("Patch", ".file:last-child"), ("Grade", ".verdict"), ("Log", "pre.block")]:
        tab(page, name)
        check(where)
    page.get_by_role("link", name="Rollouts", exact=True).click()
    page.locator(".cause").first.hover()
    check("#tip")
    page.get_by_role("link", name=HOSTILE_ID).first.click()
    expect(page.locator("h1")).to_have_text(f"{HOSTILE_ID} #0")
    check(".heading .notice")
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<p>'")


def test_two_rollouts_side_by_side_by_keyboard(page, sample_url):
    page.goto(f"{sample_url}#/table?outcome=fail")
    expect(page.locator("tbody tr")).to_contain_text(["answer_lookup"])
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("rich #1")
    page.keyboard.press("c")
    expect(page.locator("h1")).to_have_text(["rich #1", "rich #0"])
    page.get_by_role("link", name="They part at step 2").click()
    expect(page.locator(".selected > header a")).to_have_text(["Step 2", "Step 2"])
    page.keyboard.press("j")
    expect(page.locator(".selected > header a")).to_have_text(["Step 3", "Step 3"])
    page.keyboard.press("2")
    expect(page.locator(".file:first-of-type .added .code")).to_have_text(["41", "42"])
    page.keyboard.press("c")
    expect(page.locator("h1")).to_have_text(["rich #1"])

    page.keyboard.press("t")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 23)")
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Side by side")


def test_the_tables_state_is_in_the_url(page, tmp_path):
    rewards = {f"task-{n}": [n % 2, n / 200] for n in range(120)}
    with viewer(write_run(tmp_path / "a", results(rewards))) as url:
        page.goto(f"{url}#/table")
        names = page.locator("tbody .name")
        page.get_by_role("link", name="Next").click()
        expect(names.first).to_have_text("task-50 #0")
        page.get_by_role("searchbox").fill("task-11")
        expect(names).to_have_count(22)
        page.get_by_label("Outcome").select_option("fail")
        expect(names).to_have_count(16)
        page.get_by_role("link", name="Reward").click()
        expect(page).to_have_url(f"{url}#/table?q=task-11&outcome=fail&sort=-reward")
        page.reload()
        expect(names.first).to_have_text("task-119 #1")
        expect(page.get_by_role("searchbox")).to_have_value("task-11")
        page.get_by_role("searchbox").fill("absent")
        expect(page.get_by_text("No rollout matches")).to_be_visible()

        page.get_by_role("link", name="Overview").click()
        page.get_by_role("link", name="Reward 0.5 to under 0.6").click()
        expect(names).to_have_count(20)


def test_runs_are_compared(page, tmp_path):
    a, b = (
        write_run(tmp_path / name, results({f"t{n}": [int(n < passes)] for n in range(30)}))
        for name, passes in [("a", 5), ("b", 20)]
    )
    with viewer(a, b, write_original_run(tmp_path / "original")) as url:
        page.goto(url)
        expect(page.locator(".differences .badge").first).to_have_text("Better")
        expect(page.locator(".comparison").last).to_contain_text("Within noise")
        page.get_by_text("15 tasks gained").click()
        page.locator(".chips a").first.click()
        expect(page.locator("tbody .badge")).to_have_text(["✕ Fail", "✓ Pass"])

        page.goto(f"{url}#/rollout?run=original&unit=good")
        expect(page.locator(".facts")).to_contain_text("Reward0.5")
        expect(page.locator(".step + .thread + .step")).to_contain_text("Fixed.")


def test_a_running_run_is_followed(page, tmp_path):
    gates = [threading.Event() for _ in range(2)]
    steps = [
        Call("bash", {"command": "seq 100"}),
        Call("bash", {"command": "seq 18; echo second"}),
        SOLVE,
        "Done.",
    ]

    async def script(request):
        if request.turn in (1, 2):
            await asyncio.to_thread(gates[request.turn - 1].wait, 200)
        return steps[request.turn]

    with ScriptedModel(script) as model:
        running = run_in_thread(config(model), [task("first"), task("later")], output=tmp_path)
        try:
            wait_until(lambda: model.requests)
            with viewer(tmp_path) as url:
                page.goto(url)
                expect(page.get_by_text("No rollout has finished yet")).to_be_visible()
                expect(page.locator(".progress")).to_have_text("0 of 2 done, 1 in progress")
                page.locator(".cell.running").click()
                page.locator(".result .fold").click()
                page.locator(".waiting").scroll_into_view_if_needed()
                page.locator(".panel").evaluate("panel => panel.scrollTop = panel.scrollHeight")
                gates[0].set()
                expect(page.locator(".result").last).to_contain_text("second")
                expect(page.locator(".waiting")).to_be_in_viewport()
                page.keyboard.press("g")
                gates[1].set()
                expect(page.locator(".heading .badge")).to_have_text("✓ Pass")
                expect(page.locator(".step")).to_have_count(4)
                expect(page.locator(".message").first).to_be_in_viewport()
                expect(page.locator(".result .fold").first).to_have_text("Fold")
                page.keyboard.press("o")
                expect(page.locator(".tile").first).to_contain_text("2 of all 2")
                expect(page.locator(".progress")).to_have_count(0)
        finally:
            for gate in gates:
                gate.set()
            running.result()


def test_what_is_missing_or_broken_is_said(page, tmp_path):
    write_run(tmp_path / "a", results({"t": [1]}, steps=3))
    with viewer(tmp_path / "a") as url:
        for route, message in [
            ("rollout?run=a&unit=nobody", "has no rollout 'nobody'"),
            ("overview?run=b", "No run named 'b'"),
            ("table?steps=many", "must be a range"),
            ("elsewhere", "no view named"),
            ("rollout?run=a&unit=t/rollout_0", re.compile(r"traj\.json is missing.*No conversation")),
        ]:
            page.goto(f"{url}#/{route}")
            expect(page.locator("main")).to_contain_text(message)
    expect(page.locator("#offline")).to_be_visible()


def test_the_parts_of_a_reward_are_shown(page, tmp_path):
    rewards = ["task", {"function": "regex", "name": "polite", "config": {"pattern": "please"}}]
    with ScriptedModel([SOLVE]) as model:
        run_rollouts({**config(model), "rewards": rewards}, [task()], output=tmp_path / "run")
    with viewer(tmp_path / "run") as url:
        page.goto(url)
        expect(page.locator(".tiles")).to_contain_text(re.compile(r"polite 0\.0+, task 1\.0+"))
        page.goto(f"{url}#/rollout?run=run&unit=t&tab=grade")
        expect(page.locator(".card", has_text="Parts of the reward")).to_contain_text("polite0")
