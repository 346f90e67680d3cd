"""`mimoagent serve`, as a process of its own."""

import asyncio
import os
import re
import signal
import sys
from pathlib import Path

import pytest
import yaml

from mimoagent import InputError, RemotePool, load_config
from mimoagent.cli import main
from mimoagent.rollout.config import behaviour
from mimoagent.testing import Call, ScriptedModel
from tests.runner.test_pool import until
from tests.service.support import TOKEN
from tests.support.runs import config, lines, start_cli, task


async def test_it_serves_on_loopback_with_the_configs_rules_and_clears_up_when_it_is_stopped(tmp_path):
    def script(request):
        if "Solve slow" in request.messages[1]["content"]:
            return Call(
                "bash", {"command": f"pwd > {tmp_path}/new; mv {tmp_path}/new {tmp_path}/cwd; sleep 600"}
            )
        return (
            "Done." if request.turn else Call("bash", {"command": "echo 42$MIMOAGENT_SERVICE_TOKEN > answer"})
        )

    with ScriptedModel(script) as model:
        settings = config(model) | {"service": {"allowed_sampling": ["logit_bias"]}}
        assert behaviour(load_config(settings)) == behaviour(load_config(config(model)))
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings))
        flags = ["-c", tmp_path / "config.yaml", "--port", 0, "-o", tmp_path / "out"]
        service = start_cli("serve", *flags, env=os.environ | {"MIMOAGENT_SERVICE_TOKEN": TOKEN})
        try:
            assert "a row can run any command" in await asyncio.to_thread(service.stdout.readline)
            url = re.search(r"http://127\.0\.0\.1:\d+", service.stdout.readline())[0]
            async with RemotePool(url, token=TOKEN) as pool:
                assert (await pool.run(task(), sampling={"logit_bias": {}})).rewards == [1]
                with pytest.raises(InputError, match="allowed_paths"):
                    await pool.run(task(cwd=str(tmp_path)))
                pool.submit(task("slow"))
                await until((tmp_path / "cwd").exists)
                service.send_signal(signal.SIGTERM)
                said = (await asyncio.to_thread(service.communicate))[0]
        finally:
            service.kill()
    assert (service.returncode, "Traceback" in said) == (0, False), said
    assert not Path((tmp_path / "cwd").read_text().strip()).exists()
    assert [line["reward"] for line in lines(tmp_path / "out")] == [1]


@pytest.mark.parametrize(
    ("token", "host", "complaint"),
    [
        ("", "127.0.0.1", "needs a token"),
        ("short", "127.0.0.1", "needs a token"),
        (TOKEN, "", "--host is empty"),
    ],
)
def test_it_does_not_start_without_a_token_or_a_host(token, host, complaint, monkeypatch, capsys):
    monkeypatch.setattr("mimoagent.cli.console.prepare", lambda: None)
    monkeypatch.setenv("MIMOAGENT_SERVICE_TOKEN", token)
    monkeypatch.setattr(sys, "argv", ["mimoagent", "serve", "-c", "absent.yaml", "--host", host])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert complaint in capsys.readouterr().err
