"""The Hugging Face hub's routes for reading a dataset, with the errors that huggingface_hub looks for."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

_FILE = re.compile(r"/datasets/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)")
_API = re.compile(r"/api/datasets/([^/]+/[^/]+)(?:/(revision|tree|paths-info)/([^/]+)(?:/(.+))?)?")


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.revisions, self.downloads = {}, []

    def commit(self, name, files, branch="main"):
        commit = _hash(repr(files).encode())
        self.revisions.setdefault(name, {}).update(dict.fromkeys([branch, commit], (commit, files)))
        return commit


@contextmanager
def serve_hub():
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()


def _hash(data):
    return hashlib.sha1(data).hexdigest()


def _listing(files):
    folders = {path[:index] for path in files for index, mark in enumerate(path) if mark == "/"}
    return [
        *({"type": "directory", "path": path, "oid": _hash(path.encode())} for path in sorted(folders)),
        *({"type": "file", "path": p, "oid": _hash(data), "size": len(data)} for p, data in files.items()),
    ]


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        url = urlsplit(self.path)
        form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        if not (route := _FILE.fullmatch(url.path) or _API.fullmatch(url.path)):
            return self.send(404, b"")
        name, kind, revision, path = (unquote(part or "") for part in route.groups())
        if name not in self.server.revisions:
            return self.send(401, b"", {"X-Error-Code": "RepoNotFound"})
        if (revision or "main") not in self.server.revisions[name]:
            return self.send(404, b"", {"X-Error-Code": "RevisionNotFound"})
        commit, files = self.server.revisions[name][revision or "main"]
        if kind == "resolve" and path in files:
            if self.command == "GET":
                self.server.downloads.append(path)
            return self.send(200, files[path], {"X-Repo-Commit": commit, "ETag": f'"{_hash(files[path])}"'})
        if kind == "paths-info":
            found = [item for item in _listing(files) if item["path"] in form["paths"]]
        elif kind in ("tree", "resolve"):
            start, deep = f"{path}/".lstrip("/"), "recursive=true" in url.query.lower()
            inside = [item for item in _listing(files) if item["path"].startswith(start)]
            found = [item for item in inside if deep or "/" not in item["path"].removeprefix(start)]
            if not found or kind == "resolve":
                return self.send(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        else:
            found = {"id": name, "sha": commit, "siblings": [{"rfilename": path} for path in files]}
        return self.send(200, json.dumps(found).encode(), {"Content-Type": "application/json"})

    do_GET = do_HEAD = do_POST = answer

    def send(self, status, body, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
