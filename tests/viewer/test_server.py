import http.client
import json
import os
import shutil
import signal
import threading
from urllib.parse import urlencode, urlsplit

import pytest

from mimoagent import InputError
from mimoagent.analysis.search import Search
from mimoagent.store import layout, lock
from mimoagent.trajectory.recorder import Recorder
from mimoagent.trajectory.storage import Folder
from tests.analysis.support import result, results, write_run
from tests.support.runs import start_cli, wait_until
from tests.training.support import calls_in, exported
from tests.viewer.support import in_thread, viewer

RICH = {"run": "sample", "unit": "rich/rollout_0"}
PRIVATE = '{"info": {"test_output": "private"}, "segments": {}, "model_patch": "private"}\n'


def fetch(url, path, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request(
        method, path, headers={name.replace("_", "-"): value for name, value in headers.items()}
    )
    response = connection.getresponse()
    response.text = response.read().decode()
    connection.close()
    return response


def ask(url, question, **query):
    response = fetch(url, f"/api/{question}?{urlencode(query)}")
    assert response.status == 200, response.text
    return json.loads(response.text)


def test_only_its_own_host_and_page_are_answered(sample_url):
    for host in ("localhost:9", "127.0.0.1", "[::1]:80"):
        assert fetch(sample_url, "/api/runs", Host=host).status == 200
    for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test:80", "localhost@other.test", ""):
        assert [fetch(sample_url, path, Host=host).status for path in ("/", "/api/runs")] == [403, 403]
    assert fetch(sample_url, "/api/runs", Sec_Fetch_Site="cross-site").status == 403
    assert fetch(sample_url, "/", Sec_Fetch_Site="cross-site").status == 200
    assert {fetch(sample_url, "/api/runs", method).status for method in ("POST", "PUT", "DELETE")} == {405}


def test_only_the_pages_and_the_rollouts_own_files_are_served(sample_url):
    for path in ("/../server.py", "/js/../../server.py", "/js/%2e%2e/%2e%2e/server.py", "/results.jsonl"):
        assert fetch(sample_url, path).status == 404
    for query in ({"name": "../../run.json"}, {"name": "traj.json", "unit": "../sample/rich/rollout_0"}):
        assert fetch(sample_url, f"/api/file?{urlencode(RICH | query)}").status == 404
    raw = fetch(sample_url, f"/api/file?{urlencode(RICH)}&name=traj.json")
    assert json.loads(raw.text)["instance_id"] == "rich"
    assert raw.getheader("Content-Type").startswith("text/plain")
    assert raw.getheader("X-Content-Type-Options") == "nosniff"


def test_nothing_in_a_run_leads_outside_it(tmp_path):
    outside, run = tmp_path / "outside", tmp_path / "run"
    names = ["traj.json", "record.jsonl", "reward_extra_info.json", "instance.log"]
    directories = {
        "up": "../outside",
        "absolute": str(outside),
        "linked": "linked",
        "files": "files",
        "pipe": "pipe",
        "nul": "a\0",
    }
    write_run(
        run, [result(unit, unit_id=unit, directory=directory) for unit, directory in directories.items()]
    )
    for directory in (outside, run / "files", run / "pipe"):
        directory.mkdir()
    (run / "linked").symlink_to(outside)
    for name in names:
        (outside / name).write_text(PRIVATE)
        (run / "files" / name).symlink_to(outside / name)
        os.mkfifo(run / "pipe" / name)
    with viewer(run) as url:
        searched = ask(url, "table", q="private")
        assert (searched["total"], searched["unsearched"]) == (0, len(directories))
        for unit in directories:
            page = ask(url, "rollout", run="run", unit=unit)
            assert page["problems"] and page["files"] == [] and "private" not in json.dumps(page)
            for question in ("log?", "masks?", *(f"file?name={name}&" for name in names)):
                assert fetch(url, f"/api/{question}run=run&unit={unit}").status == 400


def test_a_line_of_the_original_cannot_lead_outside_either(tmp_path):
    outside, run = tmp_path / "outside", tmp_path / "run"
    outside.mkdir()
    (outside / "reward_extra_info.json").write_text('{"error_category": "private"}')
    write_run(run, [])
    (run / "results.jsonl").write_text('{"instance_id": "t", "exit_status": "Idle - Pass"}\n')
    (run / "t").symlink_to(outside)
    with viewer(run) as url:
        assert "private" not in json.dumps([ask(url, "table"), ask(url, "rollout", run="run", unit="t")])


def test_viewing_writes_nothing(sample_run, sample_url):
    def state():
        return {path: path.stat().st_mtime_ns for path in [sample_run, *sample_run.rglob("*")]}

    before = state()
    for question in ("runs", "overview", "split", "grid", "table", "training", "rollout", "log", "masks"):
        ask(sample_url, question, **RICH)
    assert state() == before


def test_the_loss_mask_is_the_one_that_is_exported(sample_run, sample_url):
    rows = [row for row in exported(sample_run)[0] if row["rollout"] == 0]
    shown = ask(sample_url, "masks", **RICH)["sequences"]
    assert [sequence["length"] for sequence in shown] == [len(row["input_ids"]) for row in rows]
    replies = [
        (block["start"], block["ids"], block["logprobs"])
        for each in shown
        for block in each["blocks"]
        if "ids" in block
    ]
    assert replies == [(len(prompt), ids, logprobs) for prompt, ids, logprobs in calls_in(rows)]
    assert len(replies) == 7


def test_the_timeline_adds_up_to_the_result(sample_url):
    page = ask(sample_url, "rollout", **RICH)
    lanes = {lane["name"]: lane for lane in page["timeline"]}
    assert list(lanes) == ["phases", "main", "general-purpose_1", "main.summary", "judge"]
    spans = [span for lane in lanes.values() if lane["counts"] for span in lane["spans"]]
    for kind in ("model", "grade"):
        total = sum(end - start for name, start, end, *_ in spans if name == kind)
        assert total == pytest.approx(page["result"]["seconds"][kind], abs=0.02)


def test_the_record_stands_in_for_a_damaged_trajectory(sample_run, tmp_path):
    run = shutil.copytree(sample_run, tmp_path / "sample")
    (run / RICH["unit"] / "traj.json").write_text('{"info": ')
    with viewer(run) as url:
        page = ask(url, "rollout", **RICH)
    assert "traj.json is damaged" in page["problems"][0]
    assert page["threads"][0]["steps"] == 5 and "+42" in page["extra"]["model_patch"]


def test_an_answer_is_sent_again_only_when_it_has_changed(tmp_path):
    with viewer(write_run(tmp_path, [result("a")])) as url:
        tag = fetch(url, "/api/table").getheader("ETag")
        assert fetch(url, "/api/table", If_None_Match=tag).status == 304
        write_run(tmp_path, [result("a", reward=0)])
        wait_until(lambda: fetch(url, "/api/table", If_None_Match=tag).status == 200)
        assert ask(url, "table")["rows"][0]["outcome"] == "fail"


def test_rollouts_in_progress_include_those_that_run_again(tmp_path):
    write_run(tmp_path, results({"a": [1, None]}), rollouts=4)
    with lock.holding(tmp_path), viewer(tmp_path) as url:
        for directory, unit in [
            ("a/rollout_0", "a/rollout_0"),
            ("a/rollout_2", "a/rollout_2"),
            (f"{layout.STAGING}/x", "a/rollout_1"),
        ]:
            recorder = Recorder(Folder(tmp_path / directory), instance_id="a", unit_id=unit)
            recorder.append(recorder.segment(), {"role": "user", "content": f"{directory} \ud800"})
        expected = ["pass", "running", "running"]
        wait_until(lambda: [row["outcome"] for row in ask(url, "table")["rows"]] == expected)
        [thread] = ask(url, "rollout", run=tmp_path.name, unit="a/rollout_1")["threads"]
    assert thread["items"][0]["parts"] == [{"text": ".staging/x \ud800"}]


def test_each_bar_of_a_plot_counts_what_its_link_lists(tmp_path):
    found = [
        result(f"t{n}", reward=(n - 2) / 10, steps=n * 7 + 1, seconds={"total": n * 0.3}) for n in range(13)
    ]
    found.append(result("straggler", steps=9000, seconds={"total": 9000}))
    with viewer(write_run(tmp_path, found)) as url:
        for measure, bars in ask(url, "overview")["histograms"].items():
            listed = [
                ask(
                    url, "table", **{measure: f"{bar['from']}..{bar['to'] if bar['to'] is not None else ''}"}
                )["total"]
                for bar in bars
            ]
            assert listed == [sum(bar["counts"].values()) for bar in bars]
            assert sum(listed) == 14 and max(listed) <= 2


def test_the_grid_filters_and_orders_tasks(tmp_path):
    rewards = {"t10": [1, 1], "t9": [1, 0], "t8": [None, None], "t7": [0, None]}
    with viewer(write_run(tmp_path, results(rewards))) as url:

        def tasks(**query):
            return [row["task"] for row in ask(url, "grid", **query)["tasks"]]

        assert tasks() == ["t7", "t8", "t9", "t10"]
        assert tasks(order="easiest") == ["t10", "t9", "t7", "t8"]
        assert tasks(kind="mixed") == ["t9"]


def test_the_grid_has_a_column_for_each_config(tmp_path):
    found = [result("t", number, config=label) for number, label in enumerate("bab")]
    with viewer(write_run(tmp_path / "run", found)) as url:
        grid = ask(url, "grid")
    assert grid["columns"] == ["run (a)", "run (b)"]
    assert [[cell["rollout"] for cell in cells] for cells in grid["tasks"][0]["columns"]] == [[1], [0, 2]]


def test_a_port_that_is_taken_is_named(sample_run, sample_url):
    with pytest.raises(InputError, match="it is in use"), viewer(sample_run, port=urlsplit(sample_url).port):
        pass


def test_the_command_serves_on_loopback_until_it_is_interrupted(sample_run):
    with start_cli("view", sample_run, "--port", "0") as process:
        try:
            url = process.stdout.readline().split()[2]
            assert url.startswith("http://127.0.0.1:")
            assert ask(url, "runs")[0]["done"] == 4
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait()) == ("", 0)


def test_other_questions_are_answered_during_a_search(tmp_path, monkeypatch):
    begun, answered, read = threading.Event(), threading.Event(), []

    def slowly(search, rollout, check):
        begun.set()
        answered.wait(0.05)
        read.append(rollout)
        return []

    monkeypatch.setattr(Search, "in_rollout", slowly)
    with viewer(write_run(tmp_path, results({"t": [1] * 400}))) as url:
        searching = in_thread(ask, url, "table", q="needle")
        assert begun.wait(60)
        assert [ask(url, "runs")[0]["done"], ask(url, "table")["total"]] == [400, 400]
        assert len(read) < 400
        answered.set()
        assert (searching.result()["total"], len(read)) == (0, 400)
