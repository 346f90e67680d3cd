"""The service as a client in another language sees it: its routes, its limits and what it refuses."""

import asyncio
import io
import json
import re
import sys
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import EntryPoint
from pathlib import Path

import aiohttp
import pytest

from mimoagent import InputError, load_config, load_tasks
from mimoagent.rollout.service_config import ServiceConfig
from mimoagent.testing import Call
from mimoagent.trainers.service import admission, server
from mimoagent.trainers.service.admission import Admission
from mimoagent.trainers.service.client import _row_of
from mimoagent.trainers.service.wire import Submission
from tests.runner.test_pool import until
from tests.runner.test_pool_for_training import question
from tests.service.support import TOKEN, questions_config, serving, session_of
from tests.support.runs import config, task
from tests.support.tasks import harbor_task


def routes_of(served):
    return {(route.method.lower(), route.resource.canonical) for route in served.app.router.routes()}


async def test_the_description_has_every_route_and_its_real_answers_fit_it():
    jsonschema = pytest.importorskip("jsonschema")
    async with serving() as served, session_of(served) as session:
        described = await (await served.http.get("/openapi.json")).json()
        paths, called = described["paths"], set()
        assert routes_of(served) == {(method, path) for path in paths for method in paths[path]}

        def check(value, part, media_type="application/json"):
            schema = part["content"][media_type]["schema"]
            jsonschema.validate(value, schema | {"components": described["components"]})

        async def call(method, path, status, body=None):
            real = path.format(session=session.opened["session"], request=0)
            async with served.http.request(method, real, json=body) as answer:
                assert answer.status == status
                if "content" in (part := paths[path][method]["responses"][str(status)]):
                    check(await answer.json(), part)
                else:
                    assert not await answer.read()
            if body and status < 300:
                check(body, paths[path][method]["requestBody"])
            called.add((method, path))

        own = "/v1/sessions/{session}"
        await call("post", f"{own}/requests", 202, {"request": 0, "row": question(), "num_rollouts": 2})
        for event in (session.opened, await session.event()):
            check(event, paths["/v1/sessions"]["post"]["responses"]["200"], "application/x-ndjson")
        assert (event["type"], len(event["group"]["sequences"])) == ("group", 2)
        await call("post", f"{own}/requests", 400, {"request": 0})
        await call("delete", f"{own}/requests/{{request}}", 204)
        await call("post", "/v1/pause", 200)
        await call("post", "/v1/resume", 200, {"policy_version": 1})
        for path in (own, "/v1/stats", "/health", "/openapi.json"):
            await call("get", path, 200)
        await call("delete", own, 204)
        await call("get", own, 404)
        assert called == routes_of(served) - {("post", "/v1/sessions")}
        assert await session.stream.read() == b""


@pytest.mark.parametrize("header", [None, "Bearer", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", "Bearer é"])
async def test_every_route_demands_the_token(header):
    headers = {"Authorization": header} if header else {}
    async with serving() as served, aiohttp.ClientSession(served.url, headers=headers) as http:
        for method, path in routes_of(served):
            async with http.request(method, re.sub(r"\{\w+\}", "0", path), params={"token": TOKEN}) as answer:
                assert answer.status == 401
        assert not served.pool.weights.is_paused


async def test_bad_bodies_are_refused_with_their_cause():
    bodies = {
        b"{": "cannot be used",
        b"\xff\x00{": "cannot be used",
        b"[" * 100_000: "cannot be used",
        b'{"request": 0, "row": "rows.jsonl"}': "Expected `object`",
        b'{"request": 0, "row": {}, "num_rollout": 2}': "unknown field `num_rollout`",
        b'{"request": 0, "row": {}, "deadline": NaN}': "deadline",
        b'{"request": 0, "row": {}, "num_rollouts": 1000000000000}': "--max-queue only 100",
        b'{"request": 0, "row": {}}': "no instance_id",
    }
    async with serving() as served, session_of(served) as session:
        for body, cause in bodies.items():
            async with served.http.post(f"{session.path}/requests", data=body) as answer:
                assert (answer.status, cause in (await answer.json())["message"]) == (400, True), body[:80]


async def test_the_size_of_a_request_the_queue_and_the_sessions_are_limited(monkeypatch):
    async def pieces():
        for _ in range(3):
            yield b" " * 1000

    monkeypatch.setattr(server, "MOST_SESSIONS", 2)
    async with (
        serving(limits={"request_bytes": 2000, "queue": 3}) as served,
        session_of(served) as first,
        session_of(served) as second,
    ):
        for body, compress in ((b" " * 3000, None), (pieces(), None), (io.BytesIO(b" " * 50_000), "deflate")):
            async with served.http.post(f"{first.path}/requests", data=body, compress=compress) as answer:
                assert answer.status == 413
        assert (await served.http.post("/v1/sessions")).status == 429
        assert (await first.submit(question("slow"), num_rollouts=2))[0] == 202
        assert "holds a request 0 already" in (await first.submit(question()))[1]
        assert (await second.submit(question(), num_rollouts=2))[0] == 429
        await served.http.delete(f"{second.path}/requests/0")
        assert (await second.submit(question(), num_rollouts=2))[0] == 429
        await served.http.delete(f"{first.path}/requests/0")
        assert (await second.submit(question(), num_rollouts=2))[0] == 202


async def test_a_client_that_does_not_read_gets_no_more_room():
    row = question() | {"system_prompt": "Answer. " * 20_000}
    async with serving(limits={"queue": 1}) as served, session_of(served) as session:
        for number in range(100):
            if (await session.submit(row, number, metadata={"padding": "x" * 800_000}))[0] == 429:
                break
            await until(lambda: not served.pool.stats()["groups/pending"])
            await asyncio.sleep(0.05)
        await asyncio.sleep(0.5)
        assert (await session.submit(question(), 100))[0] == 429
        while (await session.submit(question(), 100))[0] == 429:
            with suppress(TimeoutError):
                await asyncio.wait_for(session.stream.content.readany(), 0.2)


@pytest.mark.parametrize("how", ["its connection closes", "it falls silent"])
async def test_a_client_that_vanishes_leaves_no_sandbox_and_others_go_on(how, tmp_path):
    def script(request):
        name = re.findall(r"Solve (\w+)", request.messages[1]["content"])[0]
        return Call(
            "bash", {"command": f"pwd > {tmp_path}/{name}.new; mv {tmp_path}/{name}{{.new,}}; sleep 600"}
        )

    async with (
        serving(script, config=config, limits={"lease": 3 if "silent" in how else 600}) as served,
        served.client() as other,
        session_of(served) as session,
    ):
        other.submit(task("stays"))
        await session.submit(task("goes"))
        while len(list(tmp_path.glob("*s"))) < 2:
            assert (await served.http.get(session.path)).status == 200
            await asyncio.sleep(0.1)
        goes, stays = (Path((tmp_path / name).read_text().strip()) for name in ("goes", "stays"))
        assert goes.exists()
        await other.pause()
        if "closes" in how:
            session.stream.close()
        await until(lambda: not goes.exists())
        assert (await served.http.get(session.path)).status == 404
        assert (stays.exists(), served.pool.weights.is_paused) == (True, True)
    assert not stays.exists()


async def test_errors_show_no_traceback_and_no_key(monkeypatch, caplog):
    key = "sk-the-models-secret-key"

    def broken(*_):
        raise RuntimeError(f"with {key}")

    def settings(model):
        return questions_config(model, rewards=[broken]) | {"model": model.config(api_key=key)}

    async with serving(config=settings) as served, session_of(served) as session:
        await session.submit(question())
        [result] = (event := await session.event())["group"]["results"]
        assert (result["reward"], result["error_cause"], result["traceback"]) == (
            None,
            "grader_crashed",
            None,
        )
        monkeypatch.setattr(admission, "make_task", broken)
        status, text = await session.submit(question(), 1)
    assert (status, "RuntimeError" in text) == (500, False)
    assert "A request failed" in caplog.text
    assert key not in json.dumps(event) + text + caplog.records[-1].getMessage()


def admit(row, sampling=(), *, is_isolated=True, digest="", config=None, **allowed):
    submission = Submission(
        0, json.loads(json.dumps(row, default=str)), sampling=dict(sampling), task_digest=digest
    )
    return Admission(ServiceConfig(**allowed), is_isolated=is_isolated, config=config).task_of(submission)


WRAPPINGS = [
    lambda row: row,
    lambda row: {"extra_info": {"instance_json": json.dumps(row)}},
    lambda row: {"extra_info": json.dumps({"interaction_kwargs": {"instance": row}})},
]


@pytest.mark.parametrize("wrap", WRAPPINGS)
@pytest.mark.parametrize("name", ["served_type.Mine", "served_type:Mine", "installed"])
def test_a_plug_in_type_is_not_even_imported_unless_the_config_lists_it(name, wrap, tmp_path, monkeypatch):
    (tmp_path / "served_type.py").write_text("from mimoagent.datasets.generic import Generic as Mine")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "served_type", raising=False)
    points = [EntryPoint("installed", "served_type:Mine", "mimoagent.datasets")]
    for where in ("importlib.metadata", admission.__name__):
        monkeypatch.setattr(f"{where}.entry_points", lambda group: points)
    for row in (wrap(task(dataset_type=name)), wrap(task()) | {"dataset_type": name}):
        with pytest.raises(InputError, match=r"service\.allowed_types"):
            admit(row, allowed_types=["served_type.Other"])
    assert "served_type" not in sys.modules
    assert admit(row, allowed_types=[name]).dataset_type == name


@pytest.mark.parametrize("wrap", WRAPPINGS)
def test_a_task_folder_must_lie_within_an_allowed_path(wrap, tmp_path):
    inside, outside = tmp_path / "tasks", tmp_path / "tasks-private"
    folder, private = harbor_task(inside), harbor_task(outside)
    (inside / "link").symlink_to(private)
    refusals = set()
    for path in (
        private,
        outside / "absent",
        inside / "link",
        inside / ".." / private.relative_to(tmp_path),
        "a",
        "/\0",
        5,
    ):
        with pytest.raises(InputError) as raised:
            admit(
                wrap({"instance_id": "t", "task_dir": str(path) if path != 5 else path}),
                allowed_paths=[inside],
            )
        refusals.add(str(raised.value))
    assert refusals == {"task_dir must be an absolute path within the config's service.allowed_paths"}
    row = wrap({"instance_id": "t", "task_dir": str(folder)})
    with pytest.raises(InputError, match="allowed_paths"):
        admit(row)
    assert admit(row, allowed_paths=[inside]).dataset_type == "harbor"


def test_compose_comes_only_from_a_folder_that_the_config_allows(tmp_path):
    inline = {"services": {"main": {"privileged": True}}}
    row = {"instance_id": "t", "task_dir": str(harbor_task(tmp_path)), "compose": inline}
    with pytest.raises(InputError, match="compose cannot come in a row"):
        admit(row, allowed_paths=[tmp_path])


def test_a_loaded_task_is_refused_if_the_services_folder_differs(tmp_path):
    [loaded] = load_tasks(folder := harbor_task(tmp_path))
    assert admit(_row_of(loaded), digest=loaded.digest(), allowed_paths=[tmp_path]) == replace(
        loaded, dataset=""
    )
    (folder / "tests/test.sh").write_text("#!/bin/sh\n")
    with pytest.raises(InputError, match="differs here"):
        admit(_row_of(loaded), digest=loaded.digest(), allowed_paths=[tmp_path])


def test_an_image_that_is_a_file_of_the_host_needs_the_configs_leave(tmp_path):
    def on_bubblewrap(image, prefix=None, **allowed):
        environment = {"environment_class": "bubblewrap", "image_prefix": prefix}
        config = load_config({"environment": environment}, agent=False)
        return admit(task(docker_image=image), config=config, **allowed)

    for image in (f"oci:{tmp_path}/a:tag", f"docker-archive:{tmp_path}/a", f"{tmp_path}/a.sif"):
        with pytest.raises(InputError, match="an image that is a file"):
            on_bubblewrap(image)
        assert on_bubblewrap(image, allowed_paths=[tmp_path]).id == "t"
    for image, prefix in [("oci:relative", None), ("~/a.sif", None), ("../a", f"oci:{tmp_path}")]:
        with pytest.raises(InputError, match="an image that is a file"):
            on_bubblewrap(image, prefix, allowed_paths=[tmp_path])
    assert on_bubblewrap("registry.example/a:1").id == "t"


def test_other_paths_of_the_host_and_unusual_sampling_need_the_configs_leave(tmp_path):
    routing = {"kubeconfig": str(tmp_path / "config")}
    for row in (task(routing=routing), task(routing=json.dumps(routing)), task(cwd=str(tmp_path))):
        with pytest.raises(InputError, match="allowed_paths"):
            admit(row, is_isolated=False)
        assert admit(row, is_isolated=False, allowed_paths=[tmp_path]).id == "t"
    assert admit(task(cwd="/testbed")).row.cwd == "/testbed"
    for sampling in ({"chat_template": ""}, {"extra_body": {"chat_template": ""}}):
        with pytest.raises(InputError, match=r"'chat_template' is not in .*allowed_sampling"):
            admit(task(), sampling)
        assert admit(task(), sampling, allowed_sampling=["chat_template"]).id == "t"
