"""An MCP server for sandboxes that have only Python: `mcp_server.py stdio`, or `mcp_server.py http PORT`.

Over HTTP it serves Streamable HTTP at /mcp, the older SSE transport at /sse, and its notes at /notes.
"""

import json
import os
import queue
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
PAGES = {
    None: {
        "tools": [{"name": "note", "description": "Keeps a note.", "inputSchema": TEXT}],
        "nextCursor": "2",
    },
    "2": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("look.around", "crash")]},
}
notes = []


def call(name, arguments):
    if name == "crash":
        os._exit(1)
    if name == "look.around":
        return {
            "content": [{"type": "text", "text": json.dumps({"cwd": os.path.realpath("."), **os.environ})}]
        }
    if "text" not in arguments:
        return {"content": [{"type": "text", "text": "text is missing"}], "isError": True}
    if "times" in arguments:
        return {"content": [{"type": "text", "text": arguments["text"] * arguments["times"]}]}
    notes.append(arguments["text"])
    return {"content": [{"type": "text", "text": f"kept {len(notes)}: {arguments['text']}"}]}


def answer(message):
    method, params = message.get("method"), message.get("params") or {}
    if "id" not in message:
        return None
    if method == "initialize":
        about = {"name": "notes", "version": "1"}
        body = {
            "result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
        }
    elif method == "tools/list":
        body = {"result": PAGES[params.get("cursor")]}
    elif method == "tools/call":
        body = {"result": call(params["name"], params.get("arguments") or {})}
    else:
        body = {"error": {"code": -32601, "message": "Method not found"}}
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], **body})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path != "/sse":
            return self.reply(200, json.dumps(notes)) if self.path == "/notes" else self.reply(405)
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")
        self.wfile.write(b"event: endpoint\ndata: /messages\n\n")
        Handler.events = events = queue.Queue()
        while True:
            self.wfile.write(f"event: message\ndata: {events.get()}\n\n".encode())

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path not in ("/mcp", "/messages"):
            return self.reply(405)
        if self.headers["X-Team"] != "blue":
            return self.reply(403)
        text = answer(request)
        if text and self.path == "/mcp":
            return self.reply(200, text)
        if text:
            Handler.events.put(text)
        return self.reply(202)

    def reply(self, status, text=""):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())


if __name__ == "__main__":
    if sys.argv[1] == "http":
        ThreadingHTTPServer(("", int(sys.argv[2])), Handler).serve_forever()
    for line in sys.stdin:
        if text := answer(json.loads(line)):
            print(text, flush=True)
