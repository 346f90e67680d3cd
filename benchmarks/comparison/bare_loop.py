"""An agent that costs next to nothing, to run inside a peer's sandbox. It records and limits nothing.

    python3 -S bare_loop.py URL KEY PROMPT [UNIX_SOCKET]

No peer ships one like it. With it, a peer's time is the least that any agent could have there.
"""

import http.client
import json
import socket
import subprocess
import sys
from urllib.parse import urlsplit

url, key, prompt, *unix_socket = sys.argv[1:]
address = urlsplit(url)
connection = http.client.HTTPConnection(address.netloc)
if unix_socket:
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(*unix_socket)
headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
messages = [{"role": "user", "content": prompt}]
while True:
    body = json.dumps({"model": "scripted", "messages": messages}).encode()
    connection.request("POST", f"{address.path}/chat/completions", body, headers)
    messages.append(json.load(connection.getresponse())["choices"][0]["message"])
    if not messages[-1].get("tool_calls"):
        break
    (call,) = messages[-1]["tool_calls"]
    command = json.loads(call["function"]["arguments"])["command"]
    output = subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout
    messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
