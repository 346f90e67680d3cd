"""A CLI of our own, a few lines of Python, for what real ones will not do on request."""

import json
import platform
import sys
from dataclasses import dataclass

from mimoagent.agents.blackbox.agent import CliAgent
from mimoagent.agents.blackbox.config import CliConfig
from mimoagent.agents.blackbox.launch import TASK, Launch
from mimoagent.agents.blackbox.payloads.clients import architecture
from mimoagent.agents.blackbox.payloads.packages import PyPI

_PRELUDE = """
import http.client, json, os, subprocess, sys, time
messages = [{"role": "user", "content": sys.argv[1]}]
def ask():
    gateway = http.client.HTTPConnection(os.environ["GATEWAY"].removeprefix("http://"))
    tools = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]
    body = json.dumps({"model": "any", "messages": messages, "tools": tools})
    gateway.request("POST", "/v1/chat/completions", body, {"Authorization": "Bearer " + os.environ["TOKEN"]})
    reply = json.load(gateway.getresponse())
    if "error" in reply:
        sys.exit(str(reply))
    messages.extend([reply["choices"][0]["message"], {"role": "user", "content": "Go on."}])
def bash(command):
    subprocess.run(["bash", "-lc", command])
"""


@dataclass(frozen=True, kw_only=True)
class Script(PyPI):
    def command(self, root):
        return [f"{root}/python/bin/python3", "-Iu", "-c", "import sys; exec(open(sys.argv.pop()).read())"]


class StandInConfig(CliConfig):
    program: str = "ask()"


class StandIn(CliAgent):
    Config = StandInConfig
    package = Script(name="stand-in", version="1.0", package="stand-in", entry="none:none")

    def launch(self, turn):
        env = {"GATEWAY": turn.url, "TOKEN": turn.token, "XDG_CACHE_HOME": turn.state}
        return Launch([TASK, f"{turn.state}/cli.py"], env, {"cli.py": _PRELUDE + self.config.program})


def make_payload(root, python=sys.executable, **facts):
    """`python` is the interpreter that the sandbox has."""
    (root / "python/bin").mkdir(parents=True)
    (root / "python/bin/python3").write_text(f'#!/bin/sh\nexec {python} "$@"\n')
    (root / "python/bin/python3").chmod(0o755)
    arch = architecture(platform.machine())
    manifest = {"format_version": 1, "name": "stand-in", "version": "1.0", "arch": arch, **facts}
    (root / "payload.json").write_text(json.dumps(manifest))
    return root
