"""The curves of a training run, and its tasks that give no signal."""

import asyncio
import itertools
import threading

from playwright.sync_api import expect

from mimoagent import RolloutPool
from mimoagent.testing import ScriptedModel
from mimoagent.trajectory.messages import text_of
from tests.analysis.support import result, write_run
from tests.viewer.support import QUESTION_CONFIG, TOO_WIDE, in_thread, question, viewer
from tests.viewer.test_server import ask


def tips(page, title):
    card = page.locator(".curves .card").filter(has=page.locator("h2", has_text=title))
    return card.locator("a.column").evaluate_all("links => links.map((link) => link.dataset.tip)")


def test_a_pools_run_is_followed_and_plotted(page, tmp_path):
    replies = {"easy": itertools.repeat("yes"), "hard": itertools.repeat("no")}
    replies["learned"] = iter(["no", "no", "yes", "no", "yes", "yes"])
    asked, gate = threading.Event(), threading.Event()

    async def script(request):
        asked.set()
        await asyncio.to_thread(gate.wait, 200)
        return next(replies[text_of(request.messages[0])])

    async def train():
        short = {"function": "regex", "name": "short", "weight": 0, "config": {"pattern": "^no$"}}
        settings = QUESTION_CONFIG | {"model": model.config(), "rewards": ["exact_match", short]}
        async with RolloutPool(settings, workers=2, output=tmp_path / "run") as pool:
            for step, name in itertools.product(range(3), replies):
                await pool.resume(policy_version=step + 7)
                await pool.run(question(name), num_rollouts=2, metadata={"step": step * 10})

    with ScriptedModel(script) as model:
        training = in_thread(asyncio.run, train())
        try:
            assert asked.wait(60), training.result(0)
            with viewer(tmp_path / "run") as url:
                page.goto(f"{url}#/training")
                expect(page.locator(".progress")).to_have_text("0 of 2 done, 2 in progress")
                gate.set()
                training.result()
                expect(page.locator(".progress")).to_have_count(0)
                page.reload()
                check_the_plots(page)
        finally:
            gate.set()


def check_the_plots(page):
    expect(page.locator("tbody tr")).to_contain_text(["easyAlways passes136", "hardAlways fails036"])
    assert tips(page, "Pass rate") == [
        f"metadata.step {step}: 6 rollouts\nPass rate: {rate}"
        for step, rate in [(0, "33.3%"), (10, "50.0%"), (20, "66.7%")]
    ]
    assert tips(page, "Parts")[0].endswith("exact_match: 0.333\nshort: 0.667")
    assert [tip.rpartition(" ")[2] for tip in tips(page, "no signal")] == ["100.0%", "66.7%", "100.0%"]
    page.set_viewport_size({"width": 420, "height": 800})
    assert page.evaluate(TOO_WIDE) == []
    page.get_by_label("Against").select_option("policy_version")
    page.get_by_role("link", name="policy_version 8: 6 rollouts finished: 6").click()
    expect(page.locator("tbody .name")).to_have_text(
        ["easy #3.0", "easy #3.1", "hard #4.0", "hard #4.1", "learned #5.0", "learned #5.1"]
    )


def test_many_steps_share_points_and_what_has_no_step_or_reward_is_set_apart(tmp_path):
    found = [
        result(f"t{step}", number, reward, metadata={"step": step, "split": split})
        for step in range(1000)
        for number, (reward, split) in enumerate([(step / 1000, "train"), (None, "train"), (1, "eval")])
    ]
    found += [
        result(f"odd{n}", metadata={"step": odd, "split": "train"}) for n, odd in enumerate(["3", True, [1]])
    ]
    with viewer(write_run(tmp_path, found)) as url:
        shown = ask(url, "training", **{"metadata.split": "train"})
    first = shown["points"][0]
    assert (len(shown["points"]), shown["unplaced"], first["first"], first["last"]) == (100, 3, 0, 9)
    assert (round(first["reward"], 6), first["stops"]) == (0.0045, {"finished": 10, "error": 10})
