"""A llama.cpp server of the test's own, behind a proxy that asks it what it really computed.

After each reply the proxy has the server save its slot. That file lists the tokens in the engine's cache,
which are the prompt and all sampled tokens but the last, and owes nothing to the routes that capture uses.
"""

import json
import socket
import struct
import subprocess
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from tests.support import engines
from tests.support.runs import wait_until

_open = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


def _fetch(url, body=None):
    try:
        with _open(urllib.request.Request(url, body, {"Content-Type": "application/json"})) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()
    except urllib.error.URLError:
        return 502, b""


@contextmanager
def _server(shared_url, folder):
    model = Path(json.loads(_fetch(shared_url.removesuffix("/v1") + "/props")[1])["model_path"])
    if not (program := model.parent / "llama/bin/llama-server").exists():
        engines.missing("needs the llama.cpp that tests/testbed/llama-up.sh installs")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} -c 8192 --parallel 1 --jinja --threads 1 --cache-ram 0".split()
    # By default attention is in half floats, whose rounding could hide a wrong token far back.
    flags += ["--flash-attn", "off", "--cache-type-k", "f32", "--cache-type-v", "f32"]
    with (folder / "server.log").open("wb") as log:
        process = subprocess.Popen([program, "-m", model, "--slot-save-path", folder, *flags], stderr=log)
    try:
        wait_until(lambda: _fetch(f"http://127.0.0.1:{port}/health")[0] == 200)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


def _cached_tokens(url, folder):
    status, said = _fetch(f"{url}/slots/0?action=save", b'{"filename": "slot"}')
    assert status == 200, said
    with (folder / "slot").open("rb") as file:
        _magic, _version, count = struct.unpack("<3I", file.read(12))
        tokens = list(struct.unpack(f"<{count}i", file.read(4 * count)))
    (folder / "slot").unlink()
    return tokens


@contextmanager
def witnessed(shared_url, folder):
    """Gives a base URL, and a list that gets `(cached tokens, reply)` for each call."""
    calls = []

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            status, body = _fetch(url + self.path, self.rfile.read(int(self.headers["Content-Length"])))
            if status == 200 and self.path in ("/v1/chat/completions", "/completion"):
                calls.append((_cached_tokens(url, folder), json.loads(body)))
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with _server(shared_url, folder) as url, HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}/v1", calls
        finally:
            proxy.shutdown()
