"""The real `datasets` library against a stand-in for the hub."""

import json
import subprocess
import sys

import pytest

from tests.support.engines import ROOT
from tests.support.hub import serve_hub

NAME = "acme/puzzles"
CARD = b"""---
configs:
- config_name: easy
  data_files: [{split: train, path: easy/train.jsonl}, {split: test, path: easy/test.jsonl}]
- config_name: hard
  data_files: [{split: test, path: hard/test.jsonl}]
dataset_info:
- config_name: easy
  features: [{name: instance_id, dtype: string}, {name: problem_statement, dtype: string}]
  splits: [{name: train, num_examples: 1, num_bytes: 9}, {name: test, num_examples: 1, num_bytes: 9}]
- config_name: hard
---
"""
# The library reads its variables when it is imported, so each setting needs a process of its own.
LOAD = """
import json, sys, datasets
from mimoagent import InputError, load_tasks
datasets.config.USE_PARQUET_EXPORT = False  # This would ask a second host.
for options in json.loads(sys.argv[1]):
    if options.pop("by_the_library", False):
        datasets.load_dataset(options["source"])
        print("null")
        continue
    try:
        print(json.dumps([[task.id, task.dataset, task.revision] for task in load_tasks(**options)]))
    except InputError as error:
        print(json.dumps(str(error)))
"""


def rows(name):
    return json.dumps({"instance_id": name, "problem_statement": "Solve it."}).encode()


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with serve_hub() as hub:
        files = {"README.md": CARD, "easy/train.jsonl": rows("t"), "hard/test.jsonl": rows("h")}
        hub.old = hub.commit(NAME, {**files, "easy/test.jsonl": rows("old")}, "v1")
        hub.new = hub.commit(NAME, {**files, "easy/test.jsonl": rows("new")})
        hub.plain = hub.commit("acme/plain", {"test.jsonl": rows("p"), "train.jsonl": rows("q")})
        hub.shared = hub.commit("acme/shared", {"test.jsonl": rows("s")})
        hub.home = tmp_path_factory.mktemp("hub")
        yield hub


def load(hub, calls, **variables):
    variables |= {"HF_ENDPOINT": hub.url, "HOME": str(hub.home), "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
    variables["PYTHONPATH"] = str(ROOT / "src")
    options = json.dumps([{"source": NAME, "split": "test", **call} for call in calls.values()])
    output = subprocess.check_output([sys.executable, "-c", LOAD, options], env=variables, cwd=hub.home)
    return dict(zip(calls, map(json.loads, output.splitlines()), strict=True))


@pytest.fixture(scope="module")
def online(hub):
    (hub.home / "mine.jsonl").write_bytes(rows("m"))
    calls = {
        "newest": {"subset": "easy"},
        "tag": {"subset": "easy", "revision": "v1"},
        "commit": {"subset": "easy", "revision": hub.old},
        "mixed": {"source": [NAME, "mine.jsonl"], "subset": "hard"},
        "plain": {"source": "acme/plain"},
        "other split": {"source": "acme/plain", "split": "train"},
        "another program": {"source": "acme/shared", "by_the_library": True},
        "no subset": {},
        "wrong subset": {"subset": "eas"},
        "needless subset": {"source": "acme/plain", "subset": "easy"},
        "wrong revision": {"subset": "easy", "revision": "v2"},
        "wrong split": {"subset": "hard", "split": "train"},
        "wrong name": {"source": "acme/absent"},
    }
    return load(hub, calls)


def test_a_subset_and_a_revision_are_chosen_and_the_commit_is_recorded(hub, online):
    assert online["newest"] == [["new", NAME, hub.new]]
    assert online["tag"] == online["commit"] == [["old", NAME, hub.old]]
    assert online["mixed"] == [["h", NAME, hub.new], ["m", "mine.jsonl", ""]]


def test_only_the_wanted_split_is_fetched_and_another_can_follow(hub, online):
    assert "easy/test.jsonl" in hub.downloads and "easy/train.jsonl" not in hub.downloads
    assert online["plain"] == [["p", "acme/plain", hub.plain]]
    assert online["other split"] == [["q", "acme/plain", hub.plain]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("no subset", "has several subsets; choose one with --subset: ['easy', 'hard']"),
        ("wrong subset", "'eas' not found. Available: ['easy', 'hard']"),
        ("needless subset", "'easy' not found"),
        ("wrong revision", "Revision 'v2' doesn't exist"),
        ("wrong split", "has no split 'train'; choose from test"),
        ("wrong name", "doesn't exist on the Hub"),
    ],
)
def test_what_the_hub_lacks_is_named(online, call, message):
    assert message in online[call]


def test_offline_the_cache_serves_but_never_for_another_revision(hub, online):
    calls = {
        "cached": {"source": "acme/plain"},
        "shared": {"source": "acme/shared"},
        "pinned": {"source": "acme/plain", "revision": hub.plain},
        "other": {"source": "acme/plain", "revision": "v1"},
    }
    offline = load(hub, calls, HF_HUB_OFFLINE="1")
    assert offline["cached"] == offline["pinned"] == online["plain"]
    assert offline["shared"] == [["s", "acme/shared", hub.shared]]
    assert "cannot be reached to find the revision 'v1'" in offline["other"]
