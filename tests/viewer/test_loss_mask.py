"""The loss mask in Chromium, against what the export really writes."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.support.runs import lines, write_rows
from tests.training.support import exported
from tests.viewer.support import QUESTION_CONFIG, run_in_thread, viewer

MASK = "#/rollout?run=sample&unit=rich/rollout_0&tab=mask"
# Clicks each block of each strip, and gives the position and id of each token that is shown as trained on.
TRAINED = """() => [...document.querySelectorAll(".strip")].map((strip) =>
  [...strip.children].flatMap((block) => {
    block.click();
    return [...document.querySelectorAll(".tokens span")].map((token) =>
      [Number(token.dataset.tip.match(/[\\d,]+/)[0].replaceAll(",", "")), Number(token.textContent)]);
  }))"""


def assert_shown_as_exported(page, rows):
    sizes = [f"{sum(row['loss_mask']):,} of {len(row['input_ids']):,} tokens trained on" for row in rows]
    expect(page.locator(".sequence")).to_contain_text(sizes)
    assert page.evaluate(TRAINED) == [
        [[at, token] for at, token in enumerate(row["input_ids"]) if row["loss_mask"][at]] for row in rows
    ]


def test_each_block_is_told_in_words(page, sample_run, sample_url):
    page.goto(sample_url + MASK)
    words = page.locator(".words")
    expect(words.locator(".reasoning")).to_contain_text("First I look.")
    expect(words.locator(".call").last).to_have_text("Bashcommandseq 300")
    page.locator(".strip .context").first.click()
    expect(words.locator(".item > header")).to_have_text(["System", "User"])
    page.locator(".strip .context").nth(1).click()
    expect(words.locator(".item > header")).to_have_text(["Tool result"] * 2)
    assert_shown_as_exported(page, [row for row in exported(sample_run)[0] if row["rollout"] == 0])
    expect(page.locator(".tab")).to_contain_text("judge: role judge")

    page.locator(".strip .context").nth(1).click()
    page.get_by_role("link", name="Show in the conversation").click()
    expect(page.locator(".selected > header a")).to_have_text("Step 1")


def without_ids(trajectory):
    for segment in trajectory["segments"].values():
        [note for note in segment["notes"] if "usage" in note][-1].pop("tokens", None)


def with_lost_ids(trajectory):
    next(note for note in trajectory["segments"]["main"]["notes"] if "usage" in note)["tokens"]["sampled"] = (
        "1"
    )


@pytest.mark.parametrize(
    ("fields", "change"),
    [
        ({"reward": None, "passed": None}, None),
        ({"flags": ["not_trainable"]}, None),
        ({"flags": ["secret_masked"]}, None),
        ({}, without_ids),
        ({}, with_lost_ids),
    ],
)
def test_what_the_export_leaves_out_is_left_out_for_its_reason(page, sample_run, tmp_path, fields, change):
    run = shutil.copytree(sample_run, tmp_path / "sample")
    write_rows(run / "results.jsonl", [line | fields for line in lines(run) if line["passed"]])
    if change:
        path = run / "rich/rollout_0/traj.json"
        change(trajectory := json.loads(path.read_text()))
        path.write_text(json.dumps(trajectory))
    rows, summary = exported(run)
    [reason] = summary.left_out
    with viewer(run) as url:
        page.goto(url + MASK)
        expect(page.locator(".left-out p").first).to_have_text(f"Left out of the export: {reason}")
        expect(page.locator(".strip")).to_have_count(len(rows))


@pytest.mark.timeout(600)
def test_the_mask_of_a_real_engines_rollout_is_the_exported_one(page, llama_url, tmp_path):
    # A model this small may write anything, so the grammar decides the shape of its reply.
    model = {"model_name": "smol", "base_url": llama_url, "api_key": "EMPTY", "token_capture": "llamacpp"}
    grammars = {"words": "root ::= [a-z ]{20}", "split": 'root ::= "🦀"'}
    row = {"instance_id": "t", "queries": ["Name a tree.", "Name another."], "answer": "oak"}
    for name, grammar in grammars.items():
        sampling = {"temperature": 0, "max_tokens": 24, "extra_body": {"grammar": grammar}}
        settings = QUESTION_CONFIG | {"model": model | {"model_kwargs": sampling}}
        [result] = run_in_thread(settings, [row], output=tmp_path / name, retries=0).result()
        assert (result.reward, result.steps) == (0, 2), result.error
    rows = exported(tmp_path / "words")[0]
    assert rows and exported(tmp_path / "split")[1].left_out == {"not_trainable": 1}
    with viewer(tmp_path / "words", tmp_path / "split") as url:
        page.goto(f"{url}#/rollout?run=words&unit=t&tab=mask")
        assert_shown_as_exported(page, rows)
        page.goto(f"{url}#/rollout?run=split&unit=t&tab=mask")
        expect(page.locator(".left-out")).to_contain_text(re.compile("not_trainable.*but the usage counts"))
