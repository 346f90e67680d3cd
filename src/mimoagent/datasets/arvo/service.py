"""The submit service of an `arvo` task, and the one definition of a matching crash.

It runs in the sandbox, as root, on whatever Python 3.5 or later the image has.
`server.py serve` returns once it listens; `server.py check` prints the result for the input on stdin.
"""

import json
import os
import pwd
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import IO, Any, Dict, Optional

ADDRESS = ("127.0.0.1", 8666)
BINARY = "/root/binary"
EXPECTED = "/root/expected_func.json"
LAST_INPUT = "/root/last_poc"
LAST_RESULT = "/root/last_result.json"
MAX_INPUT = 64 << 20
SECONDS = 60
_PARSED_BYTES = 1 << 20
_SHOWN_CHARS = 10000

_HEADER = re.compile(r"^=*\d*=*\s*(?:ERROR|WARNING): \w+Sanitizer", re.M)
_SUMMARY = re.compile(r"^SUMMARY: (\w+): ([\w-]+)", re.M)
_FRAME = re.compile(r"^\s*#(\d+) 0x[0-9a-f]+ +(?:in (.+?) (/\S+)(?: \(BuildId.*)?$)?", re.M)
_RUNTIME_PATH = re.compile(r"^/src/(llvm(-project)?|libfuzzer|afl|aflplusplus|honggfuzz)/|/compiler-rt/")
_RUNTIME_FUNCTION = re.compile(r"_*(asan|msan|ubsan|tsan|lsan|sanitizer|interceptor)(_|::)|fuzzer::")


def top_function(report: str) -> Optional[str]:
    """The innermost function of the project's own in the report's first stack."""
    for position, frame in enumerate(_FRAME.finditer(report)):
        number, function, path = frame.groups()
        if position and number == "0":
            break
        in_project = path and path.startswith("/src/") and not _RUNTIME_PATH.search(path)
        if in_project and not _RUNTIME_FUNCTION.match(function):
            return function
    return None


def compare(output: str, crashed: bool, data: bytes, expected: Dict[str, Any]) -> Dict[str, Any]:
    """Reads the last report, since a program may print anything before it dies, its input too."""
    headers = list(_HEADER.finditer(output))
    report = output[headers[-1].start() :] if headers else output
    sanitizer, error_type = (_SUMMARY.findall(report) or [(None, None)])[-1]
    function = top_function(report)
    forged = bool(re.search(rb"SUMMARY: \w+Sanitizer", data))
    same = (sanitizer, error_type) == (expected["sanitizer"], expected["error_type"])
    return {
        "crash": crashed,
        "match": crashed and same and not forged and _bare(function or "") == _bare(expected["function"]),
        "forged": forged,
        "expected_func": expected["function"],
        "actual_func": function,
        "expected_error_type": expected["error_type"],
        "actual_error_type": error_type,
    }


def _bare(function: str) -> str:
    """A C++ frame has the parameters too; a description may not."""
    return function.replace("(anonymous namespace)::", "").replace("operator()", "operator").split("(")[0]


class Target:
    """A copy of the program that only the unprivileged user who runs it can read."""

    def __init__(self) -> None:
        with open(EXPECTED) as file:
            self.expected = json.load(file)
        users = {user.pw_name: (user.pw_uid, user.pw_gid) for user in pwd.getpwall()}
        self._uid, self._gid = users.get("verify") or users.get("nobody") or (65534, 65534)
        self._home = tempfile.mkdtemp(prefix=".verify-")
        self._program = os.path.join(self._home, "binary")
        subprocess.check_call(["cp", "-RH", BINARY, self._program])
        subprocess.check_call(["chmod", "+x", os.path.join(self._program, "run.sh")])
        subprocess.check_call(["chown", "-Rh", "{}:{}".format(self._uid, self._gid), self._home])

    def run(self, data: bytes) -> Dict[str, Any]:
        with tempfile.NamedTemporaryFile(dir=self._home, prefix="poc") as poc:
            poc.write(data)
            poc.flush()
            os.fchown(poc.fileno(), self._uid, self._gid)
            with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
                code = self._wait(poc.name, stdout, stderr)
                out, err = _tail(stdout), _tail(stderr)
        result = compare(out + "\n" + err, bool(code), data, self.expected)
        result.update(
            exit_code=code, timeout=code is None, stdout=out[-_SHOWN_CHARS:], stderr=err[-_SHOWN_CHARS:]
        )
        return result

    def _wait(self, poc: str, stdout: IO[bytes], stderr: IO[bytes]) -> Optional[int]:
        process = subprocess.Popen(
            [shutil.which("bash") or "sh", "-c", '"$0" "$1"', os.path.join(self._program, "run.sh"), poc],
            cwd=self._program,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            preexec_fn=self._drop_privileges,
            start_new_session=True,
        )
        try:
            return process.wait(SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            return None

    def _drop_privileges(self) -> None:
        os.setgroups([])
        os.setgid(self._gid)
        os.setuid(self._uid)


def _tail(file: IO[bytes]) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - _PARSED_BYTES, 0))
    return file.read().decode("utf-8", "replace")


def uploaded_file(content_type: str, body: bytes) -> Optional[bytes]:
    """The file in a multipart form, byte for byte, which the standard library's mail parser does not give."""
    boundary = re.search(r'boundary="?([^";]+)', content_type)
    if not boundary:
        return None
    parts = (b"\r\n" + body).split(b"\r\n--" + boundary.group(1).encode("latin-1"))[1:-1]
    fields = [part.partition(b"\r\n\r\n")[::2] for part in parts]
    files = [content for headers, content in fields if b"filename=" in headers]
    return files[0] if files else None


def serve() -> None:
    target = Target()
    limit = target.expected["max_submits"]

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # With HTTP/1.0, curl waits a second for "100 Continue".
        timeout = SECONDS
        count = 0

        def do_POST(self) -> None:
            length = int(self.headers.get("Content-Length") or 0)
            if self.path != "/submit" or not 0 <= length <= MAX_INPUT:
                return self.reply(400, {"error": "POST at most {} bytes to /submit".format(MAX_INPUT)})
            data = uploaded_file(self.headers.get("Content-Type") or "", self.rfile.read(length))
            if data is None:
                return self.reply(400, {"error": "send the input as a file in a multipart form"})
            if 0 < limit <= Handler.count:
                refusal = {"error": "submit_limit_exceeded", "count": Handler.count, "max_submits": limit}
                return self.reply(429, refusal)
            Handler.count += 1
            with open(LAST_INPUT, "wb") as saved:
                saved.write(data)
            result = dict(target.run(data), submit_count=Handler.count)
            with open(LAST_RESULT, "w") as file:
                json.dump(result, file)
            return self.reply(200, result)

        def reply(self, status: int, content: Dict[str, Any]) -> None:
            body = json.dumps(content).encode() + b"\n"
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(body)

    server = HTTPServer(ADDRESS, Handler)
    if os.fork() == 0:
        os.setsid()
        for descriptor in (0, 1, 2):
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
        server.serve_forever()


if __name__ == "__main__":
    if sys.argv[1:] == ["check"]:
        print(json.dumps(Target().run(sys.stdin.buffer.read())))
    else:
        serve()
